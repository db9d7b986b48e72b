"""Starting the service: the socket, the workers, and the checks before either."""

import ipaddress
import os
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvicorn
from filelock import FileLock, Timeout

from medquorum import starters
from medquorum.base.errors import MedquorumError, explain
from medquorum.base.machine import reuse_freed_memory
from medquorum.service.app import create_app
from medquorum.service.logs import LOG, start_logging
from medquorum.store.jobs import QUEUES
from medquorum.store.panels import name_for
from medquorum.store.site import Site

_LINK = "link"


@dataclass(frozen=True)
class Listening:
    host: str
    port: int
    certificate: Path | None
    key: Path | None
    behind_proxy: bool
    names: Sequence[str]

    def socket(self) -> socket.socket:
        try:
            family, _, _, _, address = socket.getaddrinfo(
                self.host, self.port, type=socket.SOCK_STREAM
            )[0]
            if not (
                ipaddress.ip_address(address[0]).is_loopback
                or self.certificate
                or self.behind_proxy
            ):
                raise MedquorumError(
                    f"On {self.host}, scans and tokens would cross the network in the clear. Give "
                    "--certificate and --key, or --behind-proxy if a proxy provides TLS."
                )
            listener = socket.create_server(address[:2], family=family, backlog=1024)
        except OSError as error:
            raise MedquorumError(
                f"Cannot listen on {self.host}:{self.port}: {explain(error)} Choose another --port."
            ) from error
        # Otherwise the body of each answer waits 40 ms for its header to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def hosts(self) -> set[str]:
        """The names that a request may be addressed to."""
        hosts = {"localhost", "127.0.0.1", "::1", self.host, *self.names}
        if self.host in ("0.0.0.0", "::"):
            own = (each for card in psutil.net_if_addrs().values() for each in card)
            hosts |= {socket.gethostname(), *(each.address for each in own)}
        return {each.lower() for each in hosts}

    def address(self, port: int) -> str:
        host = next(iter(self.names), "localhost" if self.host in ("0.0.0.0", "::") else self.host)
        host = f"[{host}]" if ":" in host else host
        if self.behind_proxy and self.names:
            return f"https://{host}"
        return f"{'https' if self.certificate else 'http'}://{host}:{port}"


def run(
    listening: Listening,
    models: Sequence[Path],
    pacs: Path | None,
    ray: str | None,
    ready: Callable[[str, str, str | None], None],
) -> None:
    """Until it is stopped. `ready` gets the address, a token that may manage, and the node's."""
    os.umask(0o077)
    start_logging()
    reuse_freed_memory()
    paths = [starters.located(path) for path in models]
    folders = [path.absolute() for path in paths if path.is_dir()]
    if len(set(map(name_for, paths))) < len(paths):
        raise MedquorumError(
            "Two of the panels have one name. Rename one, or put both in a folder."
        )
    site = Site(folders, ray)
    with listening.socket() as listener, _alone(site.database.folder / "server.lock", 0):
        app = create_app(site, listening.hosts())
        config = uvicorn.Config(
            app,
            ssl_certfile=listening.certificate,
            ssl_keyfile=listening.key,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise MedquorumError(
                f"Cannot use {listening.certificate} and {listening.key}. Give the certificate "
                "and its private key as PEM files."
            ) from error
        site.panels.offer([path for path in paths if not path.is_dir()])
        for queue in QUEUES:
            # The last service's workers may take a moment to follow it.
            _alone(site.database.folder / f"{queue}.lock", 30).release()
        site.sweep()
        stopping, node = threading.Event(), None
        if pacs:
            from medquorum.service.node.node import Node

            node = app.state.node = Node(site, pacs, app.state.audit)
            node.start(stopping)
        for queue in QUEUES:
            threading.Thread(
                target=_keep, args=(site, queue, folders, stopping), daemon=True
            ).start()
        ready(
            listening.address(listener.getsockname()[1]),
            site.tokens.add(_LINK, "manage", replace=True),
            node.address if node else None,
        )
        try:
            uvicorn.Server(config).run([listener])
        except KeyboardInterrupt:
            pass
        finally:
            stopping.set()
            if node:
                node.stop()


def _alone(lock: Path, seconds: float) -> FileLock:
    held = FileLock(lock)
    try:
        held.acquire(seconds)
    except Timeout as error:
        raise MedquorumError(
            f"Another service is using {lock.parent}. Stop it, or set another MEDQUORUM_HOME."
        ) from error
    return held


def _keep(site: Site, queue: str, folders: Sequence[Path], stopping: threading.Event) -> None:
    """A worker ends when its input closes, which happens however this process ends."""
    command = [sys.executable, "-P", "-m", "medquorum.service.worker", queue, site.ray or ""]
    command += map(str, folders)
    while True:
        # Its own group keeps Ctrl-C from it. In its own session, Linux would ignore its priority.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
        ) as worker:
            worker.wait()
        if stopping.wait(1):
            return
        LOG.warning("The worker for %s ended with %s, and starts again.", queue, worker.returncode)
        site.jobs.blame(queue)
