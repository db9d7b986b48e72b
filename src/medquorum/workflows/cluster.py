"""Work as Ray tasks. Ray places them, and repeats those whose worker died."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.base.machine import limit_cores, reuse_freed_memory
from medquorum.workflows.ray_link import connected
from medquorum.workflows.spreading import Item, Result, Size, Spread, locally

# Pictures to a task: enough to hide Ray's own cost, and few to lose with a worker.
_TOGETHER = 32
_TASKS_PER_WORKER = 4
_RETRIES = 5
_VOLUME_BYTES = 2 * 10**9


@dataclass(frozen=True)
class _Setting:
    """What a worker takes over from the driver, so that the work means the same there."""

    version: str
    folder: Path
    umask: int
    shared: Sequence[Path]
    cores: int
    gpu: bool

    def adopt(self) -> None:
        here = os.uname().nodename if hasattr(os, "uname") else "a worker"
        if medquorum.__version__ != self.version:
            raise MedquorumError(
                f"{here} has medquorum {medquorum.__version__}. Install {self.version} on every "
                "machine of the cluster."
            )
        os.chdir(self.folder if self.folder.is_dir() else self.folder.anchor)
        if unseen := [path for path in self.shared if not path.exists()]:
            raise MedquorumError(
                f"{here} cannot see {self.folder / unseen[0]}. With --ray, inputs and outputs "
                "must be on a file system that every machine has at the same path."
            )
        os.umask(self.umask)
        cv2.setNumThreads(1)
        if not self.gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        limit_cores(self.cores)
        reuse_freed_memory()


@contextmanager
def on_ray(address: str, shared: Sequence[Path]) -> Iterator[Spread]:
    # Leaving ends any tasks. ray.cancel can abort this process, if one is just finishing.
    with connected(address) as ray:
        yield _Cluster(ray, shared).spread


@dataclass(frozen=True)
class _Cluster:
    ray: Any
    shared: Sequence[Path]

    def spread(
        self, work: Callable[[Item], Result], items: Iterable[Item], count: int, size: Size
    ) -> Iterator[Result]:
        if not count:
            return
        ray = self.ray
        needs, umask = _needs(ray, size), os.umask(0o077)
        os.umask(umask)
        setting = _Setting(
            medquorum.__version__,
            Path.cwd(),
            umask,
            [path for path in self.shared if path.exists()],
            needs["num_cpus"],
            "num_gpus" in needs,
        )
        # In a list, so that Ray leaves it to the worker to fetch it, once.
        stored = [ray.put(ray.cloudpickle.dumps(work))]
        task = ray.remote(max_retries=_RETRIES, max_calls=0, **needs)(_task)
        pending: deque[Any] = deque()
        source, workers, asked = iter(items), 1, -math.inf
        while count or pending:
            if time.monotonic() > asked + 5:
                # Machines may come and go.
                workers = max(1, int(ray.cluster_resources().get("CPU", 0)) // needs["num_cpus"])
                asked = time.monotonic()
            while count and len(pending) < _TASKS_PER_WORKER * workers:
                # Towards the end they shrink, so that the workers finish together.
                most = min(_TOGETHER, count // (2 * workers)) if size == "small" else 1
                part = [next(source) for _ in range(max(1, most))]
                pending.append(task.remote(setting, stored, part, size))
                count -= len(part)
            yield from _fetched(ray, pending.popleft())


def _needs(ray: Any, size: Size) -> dict[str, int]:
    """What each task reserves. Timed runs all get the same: the smallest machine's worth."""
    nodes = [
        n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU", 0) >= 1
    ]
    if size == "small" or not nodes:
        return {"num_cpus": 1}
    if size == "large":
        return {"num_cpus": 1, "memory": int(min(_VOLUME_BYTES, *(n["memory"] for n in nodes)))}
    gpu = {"num_gpus": 1} if all(node.get("GPU") for node in nodes) else {}
    return {"num_cpus": int(min(node["CPU"] for node in nodes)), **gpu}


def _fetched(ray: Any, pending: Any) -> list[Any]:
    try:
        return list(ray.get(pending))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise MedquorumError(
            f"Ray gave up ({explain(error)[:200]}). Check the cluster, and run this again."
        ) from error


# In a worker: the work that it last fetched, with its panel checked and loaded.
_loaded: dict[Any, Callable[[Any], Any]] = {}


def _task(setting: _Setting, stored: list[Any], items: list[Any], size: Size) -> list[Any]:
    import ray

    if (key := stored[0].hex()) not in _loaded:
        _loaded.clear()
        setting.adopt()
        _loaded[key] = ray.cloudpickle.loads(ray.get(stored[0]))
    return list(locally(_loaded[key], items, len(items), size))
