"""The errors and problems that users see."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


class MedquorumError(Exception):
    """Something the user can fix. The message is one line that names the file and the fix."""


class RefusedModelError(MedquorumError):
    """A model file that must not run. `why` is what a panel says if it goes on without it."""

    why = "its file is damaged, or its signer unknown"


class DistrustedError(RefusedModelError):
    """Its signer was trusted once."""

    def __init__(self, path: Path, signer: str) -> None:
        self.why = f"you no longer trust its signer, {signer}"
        super().__init__(f"Refused {path}: {self.why}. To undo that, use: medquorum trust add")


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
