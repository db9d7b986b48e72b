"""What is asked of an archive, whichever way it is reached."""

from collections.abc import Iterable
from typing import Protocol

from pydicom.dataset import Dataset

from medquorum.base.errors import MedquorumError


class UnreachableError(MedquorumError):
    """The archive is down, or does not let us in."""


class RefusedError(MedquorumError):
    """The archive answered, but did not do all that was asked."""


class Peer(Protocol):
    def store(self, objects: Iterable[Dataset]) -> list[str]:
        """It gives the kinds of object that the archive never takes. They are made as needed."""

    def count(self, study: str, series: str) -> int | None:
        """How many instances of a series the archive has, if it says so soon."""
