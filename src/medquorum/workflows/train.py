"""`train`: a folder in, one signed model file out."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medquorum import starters
from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, check_writable, replacing
from medquorum.base.machine import peak_memory_mb
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, duration, listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import Case, Dataset, open_dataset, patients_in
from medquorum.datasets.labels import ONE_LABEL
from medquorum.datasets.lungs import with_sides
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.splits import Split, training_split
from medquorum.models import archive
from medquorum.models.card import Card, Cost, Count, HeldOut, as_name, printable
from medquorum.models.model import Model, admit, read_card
from medquorum.models.suitability import check_suits
from medquorum.panels.folder import set_aside
from medquorum.panels.panel import Panel
from medquorum.reports.wording import SPLIT_BY_PICTURE, in_brief
from medquorum.scans.sides import SIDES
from medquorum.training.hardware import choose_hardware
from medquorum.training.job import GRAPH, Job, Parent
from medquorum.training.lungs import LUNG_RECIPES
from medquorum.training.methods import find_method, recipe_for, task_of
from medquorum.workflows.class_contenders import ClassVoting
from medquorum.workflows.class_scoring import score_classes
from medquorum.workflows.contenders import Voting, matched
from medquorum.workflows.outline_scoring import score_outlines


@dataclass(frozen=True)
class Training:
    """The model that was written, and the inputs that were left out, and a search's table."""

    path: Path
    id: str
    card: Card
    problems: list[Problem]
    ranking: list[dict[str, Any]]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    data: PathLike,
    output: PathLike,
    *,
    recipe: str | None = None,
    start_from: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    settings: Mapping[str, object] | Sequence[str] = (),
    positive: str | None = None,
    sensitivity: float | None = None,
    where: Where = (),
    split: PathLike | None = None,
    seed: int = 0,
    encoder: PathLike | None = None,
    device: str | None = None,
    credits: str | Sequence[str] = (),
    progress: Progress = SILENT,
    started: float | None = None,
    **options: Unpack[Options],
) -> Training:
    """Train on a folder and write a signed model file. The same call resumes a stopped run.

    `minutes` counts from `started`, a `time.monotonic()` reading, or else from this call.
    """
    started = started or time.monotonic()
    output = Path(output)
    _check_settings(output, start_from, seed, minutes=minutes, steps=steps, epochs=epochs)
    hardware = choose_hardware(device)
    parent = _parent(starters.located(start_from)) if start_from else None
    earlier = parent.card if parent else None
    chosen = _pairs(settings)
    if earlier and earlier.run and not recipe:
        recipe, chosen = earlier.run.recipe, earlier.run.settings | chosen
    choices = Choices.of(options)
    choices = replace(choices, task=choices.task or task_of(recipe))
    if earlier:
        choices = choices.for_model(earlier.task, earlier.labels, earlier.sequences)

    dataset = open_dataset(Path(data), where, choices, progress)
    dataset.check_label_map()
    problems = examine(dataset, split)
    stop_on_worst(dataset, problems)
    task = dataset.task or ""
    recipe = recipe_for(dataset, recipe)
    method, of_lungs = find_method(task, recipe, chosen), recipe in LUNG_RECIPES
    if of_lungs:
        dataset = with_sides(dataset)
    elif parent:
        dataset = dataset.for_labels(parent.card.labels)
    if parent:
        check_suits(parent.card, dataset.cases[0].entry.scan(), parent.path.stem)
    parts = training_split(dataset, split)
    if earlier and sensitivity is None:
        sensitivity = earlier.sensitivity
    about = _positive(dataset, positive or (earlier.positive if earlier else None), sensitivity)
    for line in _findings(dataset, parts, problems, about):
        progress.say(line)

    trained = method(
        Job(
            dataset,
            parts,
            hardware,
            progress,
            parent,
            Path(encoder) if encoder else None,
            seed,
            started,
            minutes,
            steps,
            epochs,
            chosen,
            about,
            sensitivity,
        )
    )
    all_credits = [
        *dataset.credits,
        *([credits] if isinstance(credits, str) else credits),
        *trained.credits,
        *(earlier.credits if earlier else []),
    ]
    first = parts.train[0].survey
    found = next(filter(None, (case.survey.modality for case in dataset.cases)), None)
    modality = found or as_name(choices.reading.modality or "").upper()
    labels = [as_name(n) or ONE_LABEL for n in dataset.classes or dataset.outlined_labels().names]
    card = Card(
        task=task,
        modality=modality or (earlier.modality if earlier else None),
        units=first.units,
        sequences=[as_name(name) for name in first.sequences],
        looks=trained.looks,
        labels=SIDES if of_lungs else labels,
        positive=None if about is None else labels[about],
        sensitivity=sensitivity,
        picture_mm=_picture_mm(dataset),
        steps=trained.steps,
        ancestors=[*parent.card.ancestors, parent.id] if parent else [],
        counts={
            "train": _count(parts.train),
            "validation": _count(parts.validation),
            "test": _count(parts.test),
        },
        run=trained.run,
        credits=list(dict.fromkeys(filter(None, map(printable, all_credits)))),
    )
    held_out = _held_out(card, trained.graphs, dataset, parts.test, progress)
    cost = Cost(
        seconds=round(trained.earlier_seconds + time.monotonic() - started, 1),
        peak_memory_mb=peak_memory_mb(),
        device=hardware.device.type,
        precision=hardware.precision,
        threads=hardware.threads,
    )
    card = card.model_copy(update={"held_out": held_out, "cost": cost})

    signed = archive.pack(_parts(card, trained.graphs))
    model_id = admit(signed, output).id
    ledger.record_use(model_id, parts.train + parts.validation)
    with replacing(output) as partial:
        partial.write_bytes(signed)
        if output.exists():
            progress.say(f"The earlier {output.name} is kept as {set_aside(output)}.")
    trained.finish()
    if minutes and (spent := time.monotonic() - started) > 60 * minutes:
        progress.say(f"This took {duration(spent)}: the budget was too short for this computer.")
    return Training(output, model_id, card, dataset.left_out, trained.ranking)


def _check_settings(
    output: Path, start_from: PathLike | None, seed: int, **budgets: float | None
) -> None:
    given = {name: value for name, value in budgets.items() if value is not None}
    if len(given) > 1:
        raise MedquorumError("Give only one of --minutes, --steps and --epochs.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise MedquorumError(f"--{name} must be above 0, not {value}.")
    if not 0 <= seed < 2**32:
        raise MedquorumError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    if output.suffix != archive.SUFFIX or output.is_dir():
        raise MedquorumError(f"{output} is no name for a model. Give a file ending in .mqm.")
    if start_from and output.resolve() == Path(start_from).resolve():
        raise MedquorumError(f"{output} is the model to start from. Give the new one another name.")
    check_writable(output)


def _parent(path: Path) -> Parent:
    contents = admit(archive.read_file(path), path)
    return Parent(path, contents.id, read_card(contents, path), contents.parts.get(GRAPH, b""))


def _findings(
    dataset: Dataset, parts: Split, problems: Sequence[Problem], about: int | None
) -> list[str]:
    lines = in_brief(problems)
    normal = sum(case.normal for case in dataset.cases)
    patients = patients_in(dataset.cases)
    sizes = Counter(case.entry.facts.label for case in dataset.cases)
    kinds = (
        listed(f"{name}: {n:,}" for name, n in sizes.items())
        if dataset.classes
        else f"{normal} normal"
    )
    lines.append(
        f"{counted(len(dataset.cases), 'case')} ({kinds}"
        + (f", {counted(patients, 'patient')}" if patients else "")
        + f"): {len(parts.train)} to train, {len(parts.validation)} to validate, "
        f"{len(parts.test)} to test."
    )
    if about is not None:
        lines.append(f"Sensitivity is about {dataset.classes[about]}.")
    if dataset.labels and list(uses := dataset.label_uses()) != [ONE_LABEL]:
        lines.append(
            "Labels: " + listed(f"{name} in {counted(n, 'case')}" for name, n in uses.items()) + "."
        )
    return lines + ([] if patients else [SPLIT_BY_PICTURE]) + parts.notes


def _count(cases: Sequence[Case]) -> Count:
    normal = sum(case.normal for case in cases)
    return Count(cases=len(cases), normal=normal, patients=patients_in(cases))


def _parts(card: Card, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    return {archive.CARD: card.model_dump_json(indent=1).encode(), **graphs}


def _held_out(
    card: Card, graphs: Mapping[str, bytes], dataset: Dataset, test: list[Case], progress: Progress
) -> HeldOut | None:
    """Score the exported model as `predict` will run it, on cases that no ancestor used."""
    used = ledger.groups_used(card.ancestors, test)
    cases = [case for case in test if case.group not in used]
    if not cases:
        return None
    panel = Panel([Model(archive.Archive("", "", _parts(card, graphs)), Path("new"), threads=1)])
    dataset, panel = matched(dataset, panel)
    if dataset.classes:
        about = card.labels.index(card.positive) if card.positive else None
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
            "overlap": "unknown" if ledger.unrecorded(card.ancestors) else "none",
        }
    )


def _pairs(given: Mapping[str, object] | Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {key: str(value) for key, value in given.items()}
    if odd := [text for text in given if "=" not in text]:
        raise MedquorumError(f"--set takes NAME=VALUE, not {odd[0]!r}.")
    return dict(text.split("=", 1) for text in given)


def _positive(dataset: Dataset, given: str | None, sensitivity: float | None) -> int | None:
    if not dataset.classes:
        if given or sensitivity is not None:
            raise MedquorumError(
                "--positive and --sensitivity are for classes. Add --task classify."
            )
        return None
    about = dataset.positive(given)
    if sensitivity is not None and (about is None or not 0 < sensitivity <= 1):
        raise MedquorumError("--sensitivity takes a share such as 0.95, and needs --positive.")
    return about


def _picture_mm(dataset: Dataset) -> float | None:
    surveys = [case.survey for case in dataset.cases if dataset.classes]
    sides = [math.sqrt(math.prod(s.shape) * math.prod(s.spacing)) for s in surveys if s.spacing]
    return float(f"{np.median(sides):.4g}") if sides else None
