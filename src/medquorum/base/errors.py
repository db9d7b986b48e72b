"""The errors and problems that users see."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


class MedquorumError(Exception):
    """Something the user can fix. The message is one line that names the file and the fix."""


class RefusedModelError(MedquorumError):
    """A model file that must not run."""


class DistrustedError(RefusedModelError):
    """Its signer was trusted once. `absence` is what a panel says as it goes on without it."""

    def __init__(self, path: Path, signer: str) -> None:
        self.absence = f"{path.stem} has no vote: you no longer trust its signer, {signer}."
        super().__init__(
            f"Refused {path}: you no longer trust its signer, {signer}. "
            "To undo that, use: medquorum trust add"
        )


@dataclass(frozen=True)
class Problem:
    """Something amiss with an input: it is left out, stops training, or is only worth a note."""

    file: str
    kind: str
    message: str
    effect: Literal["left out", "stops", "note"] = "left out"


def explain(error: Exception) -> str:
    """One line for an error, whether ours or the operating system's."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return " ".join(text.split()) or type(error).__name__
