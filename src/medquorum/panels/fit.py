"""What `panel fit` keeps in a panel folder."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_json
from medquorum.datasets.label_map import label_key
from medquorum.models.card import ModelId
from medquorum.models.part import Part
from medquorum.scans.grid import Array

FILE = "fit.json"

_FORMAT = 1


class Thresholds(Part):
    """`lean` is added to the log-odds of a lesion, and `cut` is where outlines end.

    `cutoffs` multiply those of the classes that they name.
    """

    lean: float = Field(default=0.0, ge=-20, le=20)
    cut: float = Field(default=0.5, gt=0, lt=1)
    cutoffs: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)

    def factors(self, labels: Sequence[str]) -> Array:
        return np.array([self.cutoffs.get(label_key(name), 1) for name in labels])


class Fit(Part):
    """The thresholds hold only while exactly the `voters` vote. `cases` hashes what was used."""

    format: int = _FORMAT
    weights: dict[ModelId, Annotated[float, Field(ge=0, le=1)]]
    voters: list[ModelId]
    thresholds: Thresholds
    cases: ModelId

    @property
    def id(self) -> str:
        """Under which the ledger has the cases."""
        return hashlib.sha256(f"fit {self.cases}".encode()).hexdigest()


def fitted_weights(fits: Sequence[Fit]) -> dict[str, float]:
    return {member: weight for fit in fits for member, weight in fit.weights.items()}


def stored_fit(folder: Path) -> Fit | None:
    file = folder / FILE
    if not file.exists():
        return None
    try:
        document = json.loads(file.read_bytes())
        if document["format"] > _FORMAT:
            raise MedquorumError(f"{file} is from a newer medquorum. Upgrade to use it.")
        return Fit.model_validate(document)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise MedquorumError(f"{file} is damaged. Remove it, or run panel fit again.") from error


def store_fit(folder: Path, fit: Fit) -> None:
    write_json(folder / FILE, fit.model_dump())
