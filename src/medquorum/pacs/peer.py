"""What is asked of an archive, whichever way it is reached."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from pydicom.dataset import Dataset

from medquorum.base.errors import MedquorumError
from medquorum.scans.dicom.results.origin import left_out
from medquorum.scans.names import DICOM_RESULTS

CLASS_NOT_SUPPORTED = 0x0122


class UnreachableError(MedquorumError):
    """The archive is down, or does not let us in."""


class RefusedError(MedquorumError):
    """The archive answered, but did not do all that was asked."""


class Peer(Protocol):
    def store(self, objects: Iterable[Dataset]) -> bool:
        """Objects of one class, which are made as needed. False if it takes none of that class."""

    def count(self, study: str, series: str) -> int | None:
        """How many instances of a series the archive has, if it says so soon."""


def deliver(
    peer: Peer, kinds: Sequence[str], make: Callable[[str, Sequence[str]], Iterable[Dataset]]
) -> str:
    """Send every kind that it will take, and say which it never does.

    `make` gets a kind, and those that the archive has or will have beside it.
    """
    taken, refusals = sorted(kinds, key=DICOM_RESULTS.index), []
    for kind in list(taken):
        try:
            if not peer.store(make(kind, taken)):
                taken.remove(kind)
        except RefusedError as error:
            refusals.append(error)
    if refusals or (kinds and not taken):
        raise refusals[0] if refusals else RefusedError("The archive takes none of its formats.")
    return left_out({kind: "the archive takes none" for kind in kinds if kind not in taken}, kinds)
