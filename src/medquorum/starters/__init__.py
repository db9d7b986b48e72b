"""Models that ship in the package, trusted by the ids that are pinned here."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from medquorum.base.files import PathLike

FOLDER = Path(__file__).parent
PINS = FOLDER / "pins.json"


class Pin(NamedTuple):
    """Hashes of the scans that a starter and its ancestors used: exact ones, and of their looks."""

    scans: list[str]
    looks: list[str]
    ancestors: list[str]


@cache
def pinned() -> dict[str, Pin]:
    """By each id that was ever shipped."""
    return {model: Pin(**pin) for model, pin in json.loads(PINS.read_bytes()).items()}


def located(model: PathLike) -> Path:
    """A starter's file for its name, unless the user has a model or a panel of that name."""
    path = Path(model)
    starter = FOLDER / f"{path.name.lower()}.mqm"
    is_own = path.is_file() or any(path.glob("*.mqm"))
    return starter if len(path.parts) == 1 and starter.is_file() and not is_own else path
