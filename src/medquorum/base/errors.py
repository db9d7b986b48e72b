"""The errors and problems that users see."""

from dataclasses import dataclass


class MedquorumError(Exception):
    """Something the user can fix. The message is one line that names the file and the fix."""


class RefusedModelError(MedquorumError):
    """A model file that must not run."""


@dataclass(frozen=True)
class Problem:
    """An input that was left out while the rest went on."""

    file: str
    kind: str
    message: str


def explain(error: Exception) -> str:
    """One line for an error, whether ours or the operating system's."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return " ".join(text.split()) or type(error).__name__
