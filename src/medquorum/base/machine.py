"""The cores that this process really has, and work spread over them."""

import ctypes
import math
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# `map`, or something that does as much elsewhere.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

# Work is spread over whole pictures; further pools inside the libraries would only fight it.
ONE_THREAD_EACH = {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}

_CORES = "MEDQUORUM_CORES"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def cores() -> int:
    """Cores left to us by CPU affinity and by a container's quota, unless Ray has allotted them."""
    if allotted := os.environ.get(_CORES):
        return int(allotted)
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = Path("/sys/fs/cgroup/cpu.max")
    if limit.exists():
        quota, period = limit.read_text().split()
        if quota != "max":
            return min(count or 1, math.ceil(int(quota) / int(period)))
    return count or 1


def limit_cores(count: int) -> None:
    """For this process and its children."""
    os.environ[_CORES] = str(count)
    cores.cache_clear()


def available_memory() -> int:
    """Bytes, within a container's limit too."""
    import psutil

    limit = Path("/sys/fs/cgroup/memory.max")
    stated = limit.read_text().strip() if limit.exists() else "max"
    available = int(psutil.virtual_memory().available)
    return available if stated == "max" else min(available, int(stated))


def in_parallel(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    large: bool = False,
    waits: bool = False,
) -> Iterator[Result]:
    """Map over threads in order, holding only a few items at a time, and two if they are large.

    If the work `waits` for files, spare threads keep the cores busy meanwhile.
    """
    threads = min(2, cores()) if large else cores() + waits * math.ceil(cores() / 4)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def reuse_freed_memory() -> None:
    """Stop glibc returning large arrays to the kernel only to fault them in again next step."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_freed_memory() -> None:
    """What one thread has freed is of no use to the others."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def peak_memory_mb() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset) // 10**6
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) // 10**6
