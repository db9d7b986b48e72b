"""Putting a starter into the package."""

import json
from collections.abc import Sequence

from medquorum import starters
from medquorum.base.files import PathLike, write_bytes
from medquorum.datasets.dataset import Case
from medquorum.models.archive import read_file
from medquorum.models.model import describe


def ship(model: PathLike, name: str, used: Sequence[Case]) -> None:
    """`used` are the cases of the model and of all its ancestors."""
    info = describe(model)
    write_bytes(starters.FOLDER / f"{name}.mqm", read_file(info.path))
    pictures = [case for case in used if not case.survey.is_volume]
    pin = starters.Pin(
        scans=sorted({case.survey.digest for case in used}),
        looks=sorted({case.survey.fingerprint.look() for case in pictures}),
        ancestors=info.card.ancestors,
    )
    # Earlier ids stay, since users' panels hold copies of those files.
    pins = json.loads(starters.PINS.read_bytes()) | {info.id: pin._asdict()}
    write_bytes(starters.PINS, json.dumps(pins, separators=(",", ":")).encode() + b"\n")
