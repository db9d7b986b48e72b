"""Models that ship in the package, trusted by the ids that are pinned here."""

import json
from functools import cache
from pathlib import Path

from medquorum.base.files import PathLike

FOLDER = Path(__file__).parent
PINS = FOLDER / "pins.json"


@cache
def pinned() -> dict[str, list[str]]:
    """By each id that was ever shipped, the hashes of the scans that it was trained on."""
    return dict(json.loads(PINS.read_bytes()))


def located(model: PathLike) -> Path:
    """A starter's file for its name, unless the user has a model or a panel of that name."""
    path = Path(model)
    starter = FOLDER / f"{path.name.lower()}.mqm"
    is_own = path.is_file() or any(path.glob("*.mqm"))
    return starter if len(path.parts) == 1 and starter.is_file() and not is_own else path
