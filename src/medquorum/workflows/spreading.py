"""Where a batch's cases run: on this computer's threads, or on Ray."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel

Item = TypeVar("Item")
Result = TypeVar("Result")

# A cluster's address, True for a Ray of our own on this computer, or nothing for no Ray.
Ray = str | bool | None
OWN = "local"

# What one item takes: a moment, a volume's memory, or a whole machine.
Size = Literal["small", "large", "whole"]


class Spread(Protocol):
    def __call__(
        self, work: Callable[[Item], Result], items: Iterable[Item], count: int, size: Size
    ) -> Iterator[Result]:
        """Map in order over `count` items, with only a few under way. `work` may be repeated."""


def locally(
    work: Callable[[Item], Result], items: Iterable[Item], count: int, size: Size
) -> Iterator[Result]:
    if size == "whole":
        return map(work, items)
    return in_parallel(work, items, large=size == "large", waits=True)


def ray_address(ray: Ray) -> str | None:
    """Checked, so that a mistake shows before any long work."""
    if not ray:
        return None
    address = OWN if ray is True else str(ray)
    port = re.fullmatch(r"[^/\s]+:(\d{1,5})", address)
    if address not in (OWN, "auto") and not (port and int(port[1]) < 2**16):
        raise MedquorumError(
            f"--ray takes the head's HOST:PORT, such as 10.0.0.5:6379, or auto, not {address!r}. "
            "With no address, it starts a Ray on this computer."
        )
    if not find_spec("ray"):
        raise MedquorumError("--ray needs its extra: pip install 'medquorum[ray]'")
    return address


def spreading(address: str | None, shared: Iterable[Path]) -> AbstractContextManager[Spread]:
    """Ray's workers must see the `shared` paths."""
    if address is None:
        return nullcontext(locally)
    from medquorum.workflows.cluster import on_ray

    return on_ray(address, list(shared))
