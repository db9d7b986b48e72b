"""Filling in a new model's card, and signing the file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, check_writable, replacing
from medquorum.base.progress import Progress
from medquorum.datasets import ledger
from medquorum.datasets.dataset import Case, Dataset, patients_in
from medquorum.datasets.labels import ONE_LABEL
from medquorum.models import archive
from medquorum.models.card import Card, Count, HeldOut, as_name, printable
from medquorum.models.model import Model, admit
from medquorum.panels.folder import set_aside
from medquorum.panels.panel import Panel
from medquorum.workflows.class_contenders import ClassVoting
from medquorum.workflows.class_scoring import score_classes
from medquorum.workflows.contenders import Voting, matched
from medquorum.workflows.outline_scoring import score_outlines


@dataclass(frozen=True)
class Made:
    """A model that was written, and the inputs that were left out."""

    path: Path
    id: str
    card: Card
    problems: list[Problem]

    def __fspath__(self) -> str:
        return str(self.path)


class Forebear(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def card(self) -> Card: ...


def check_output(output: Path, sources: Iterable[PathLike] = ()) -> None:
    if output.suffix != archive.SUFFIX or output.is_dir():
        raise MedquorumError(f"{output} is no name for a model. Give a file ending in .mqm.")
    if any(output.resolve() == Path(source).resolve() for source in sources):
        raise MedquorumError(f"{output} is a model to start from. Give the new one another name.")
    check_writable(output)


def inherited(forebears: Sequence[Forebear], credits: Iterable[str] = ()) -> dict[str, Any]:
    """The fields that pass from models to whatever is made of them."""
    cards = [each.card for each in forebears]
    fields = {
        "ancestors": [n for each in forebears for n in (*each.card.ancestors, each.id)],
        "public_sets": [name for card in cards for name in card.public_sets],
        "credits": [*map(printable, credits), *(text for card in cards for text in card.credits)],
    }
    return {name: list(dict.fromkeys(filter(None, own))) for name, own in fields.items()}


def modality_of(dataset: Dataset) -> str | None:
    """As the files say, or else as the user does."""
    found = next(filter(None, (case.survey.modality for case in dataset.cases)), None)
    return found or stated_modality(dataset)


def stated_modality(dataset: Dataset) -> str | None:
    return as_name(dataset.choices.reading.modality or "").upper() or None


def about_scans(dataset: Dataset, cases: Sequence[Case]) -> dict[str, Any]:
    """The fields that say what a model trained on these cases is for."""
    first = cases[0].survey
    names = dataset.classes or dataset.outlined_labels().names
    surveys = [case.survey for case in dataset.cases if dataset.classes]
    sides = [math.sqrt(math.prod(s.shape) * math.prod(s.spacing)) for s in surveys if s.spacing]
    return {
        "task": dataset.task,
        "modality": modality_of(dataset),
        "units": first.units,
        "sequences": [as_name(name) for name in first.sequences],
        "labels": [as_name(name) or ONE_LABEL for name in names],
        "picture_mm": float(f"{np.median(sides):.4g}") if sides else None,
    }


def count_of(cases: Sequence[Case]) -> Count:
    normal = sum(case.normal for case in cases)
    return Count(cases=len(cases), normal=normal, patients=patients_in(cases))


def unsigned(card: Card, graphs: Mapping[str, bytes]) -> Panel:
    """A model of our own making, as `predict` will run it."""
    return Panel([Model(archive.Archive("", "", _parts(card, graphs)), Path("new"), threads=1)])


def held_out(
    panel: Panel, dataset: Dataset, cases: Sequence[Case], progress: Progress, *, known: bool
) -> HeldOut | None:
    """`known` says that this computer knows the cases to be new to the model."""
    if not cases:
        return None
    dataset, panel = matched(dataset, panel)
    if dataset.classes:
        about = panel.labels.index(panel.positive) if panel.positive else None
        scoring = score_classes(dataset, cases, ClassVoting(panel), about, progress)
    else:
        scoring = score_outlines(dataset, cases, Voting(panel), progress)
    if scoring.failures:
        raise MedquorumError(scoring.failures[0].message)
    return HeldOut.model_validate(
        {
            "scores": scoring.scores,
            "colour_baseline": scoring.more.get("colour_baseline"),
            "distance_unit": scoring.more.get("distance_unit"),
            "split_by": "patient" if patients_in(cases) else "picture",
            "overlap": "none" if known else "unknown",
        }
    )


def write_model(
    output: Path,
    card: Card,
    graphs: Mapping[str, bytes],
    progress: Progress,
    used: ledger.Use | None,
) -> str:
    """Sign the model, and return its id. `used` is None if what it learnt from is unknown."""
    data = signed(card, graphs)
    model_id = admit(data, output).id
    if used:
        ledger.record_use(model_id, used)
    with replacing(output) as partial:
        partial.write_bytes(data)
        if output.exists():
            progress.say(f"The earlier {output.name} is kept as {set_aside(output)}.")
    return model_id


def signed(card: Card, graphs: Mapping[str, bytes]) -> bytes:
    return archive.pack(_parts(card, graphs))


def _parts(card: Card, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    return {archive.CARD: card.model_dump_json(indent=1).encode(), **graphs}
