"""Reaching a Ray cluster, or starting a Ray of our own that nobody else can reach."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.machine import ONE_THREAD_EACH, cores
from medquorum.workflows.spreading import OWN

_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module `ray`. A program that has called `ray.init` itself keeps that connection."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        try:
            if address == OWN:
                options = stack.enter_context(_private())
            else:
                options = {}
                _knock(address)
            stack.callback(ray.shutdown, wait_for_processes=True)
            ray.init(address, **_QUIET, **options)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            fix = (
                "Leave out --ray"
                if address == OWN
                else "Check the address, and run this on a machine that has joined the cluster"
            )
            raise MedquorumError(
                f"Cannot use Ray at {address}: {explain(error)[:300]} {fix}."
            ) from error
        yield ray


def _knock(address: str) -> None:
    """Ray itself would try for minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


@contextmanager
def kept_home() -> Iterator[None]:
    """Nodes that are started within this listen on loopback alone, and call nobody."""
    from ray._private import node, ray_constants

    settings = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, ONE_THREAD_EACH | settings),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no statistics, that process asks the clouds' metadata
        # addresses where it is. No option leaves it out.
        patch.object(node.Node, "start_api_server"),
        # There is nothing to scale and no log to pass on, and each process slows the start.
        patch.object(node.Node, "start_monitor"),
        patch.object(node.Node, "start_log_monitor"),
    ):
        yield


@contextmanager
def _private() -> Iterator[dict[str, Any]]:
    # The paths of Ray's sockets would be too long in macOS's own folder.
    above = "/tmp" if sys.platform == "darwin" else None
    with (
        kept_home(),
        tempfile.TemporaryDirectory(prefix="ray", dir=above, ignore_cleanup_errors=True) as logs,
    ):
        yield {
            "num_cpus": cores(),
            "include_dashboard": False,
            "_temp_dir": logs,
            "_system_config": {"enable_metrics_collection": False},
        }
