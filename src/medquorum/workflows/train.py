"""`train`: a folder in, one signed model file out."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, check_writable, replacing
from medquorum.base.machine import peak_memory_mb
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, duration, listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import Case, Dataset, each_case, open_dataset, patients_in
from medquorum.datasets.labels import ONE_LABEL
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.splits import Split, training_split
from medquorum.metrics.scoring import CaseScore, score_case, summarise
from medquorum.models import archive
from medquorum.models.card import Card, Cost, Count, HeldOut, as_name, printable
from medquorum.models.model import TASK, Model, admit, read_card
from medquorum.models.suitability import check_suits
from medquorum.panels.folder import set_aside
from medquorum.panels.panel import Panel
from medquorum.reports.wording import SPLIT_BY_PICTURE, in_brief
from medquorum.training.hardware import choose_hardware
from medquorum.training.recipes import find_recipe
from medquorum.training.trainer import GRAPH, Parent, Trainer


@dataclass(frozen=True)
class Training:
    """The model that was written, and the inputs that were left out of it."""

    path: Path
    id: str
    card: Card
    problems: list[Problem]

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
    parent = _parent(Path(start_from)) if start_from else None
    earlier = parent.card if parent else None
    method = find_recipe(recipe or (earlier.run.recipe if earlier and earlier.run else None))
    choices = Choices.of(options)
    if earlier:
        choices = choices.for_model(earlier.labels, earlier.sequences)

    dataset = open_dataset(Path(data), where, choices, progress)
    dataset.check_label_map()
    problems = examine(dataset, split)
    stop_on_worst(dataset, problems)
    if parent:
        dataset = dataset.for_labels(parent.card.labels)
        check_suits(parent.card, dataset.cases[0].entry.scan(), parent.path.stem)
    parts = training_split(dataset, split)
    trainer = Trainer(method, parent, Path(encoder) if encoder else None, progress)
    for line in _findings(dataset, parts, problems):
        progress.say(line)

    trained = trainer.fit(
        dataset,
        parts,
        hardware,
        seed=seed,
        started=started,
        minutes=minutes,
        steps=steps,
        epochs=epochs,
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
    card = Card(
        task=TASK,
        modality=modality or (earlier.modality if earlier else None),
        units=first.units,
        sequences=[as_name(name) for name in first.sequences],
        looks=trained.looks,
        labels=[as_name(name) or ONE_LABEL for name in dataset.outlined_labels().names],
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
    held_out = _held_out(card, trained.graph, dataset, parts.test, progress)
    cost = Cost(
        seconds=round(trained.earlier_seconds + time.monotonic() - started, 1),
        peak_memory_mb=peak_memory_mb(),
        device=hardware.device.type,
        precision=hardware.precision,
        threads=hardware.threads,
    )
    card = card.model_copy(update={"held_out": held_out, "cost": cost})

    signed = archive.pack(_parts(card, trained.graph))
    model_id = admit(signed, output).id
    ledger.record_use(model_id, parts.train + parts.validation)
    with replacing(output) as partial:
        partial.write_bytes(signed)
        if output.exists():
            progress.say(f"The earlier {output.name} is kept as {set_aside(output)}.")
    trained.checkpoint.discard()
    if minutes and (spent := time.monotonic() - started) > 60 * minutes:
        progress.say(f"This took {duration(spent)}: the budget was too short for this computer.")
    return Training(output, model_id, card, dataset.left_out)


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


def _findings(dataset: Dataset, parts: Split, problems: Sequence[Problem]) -> list[str]:
    lines = in_brief(problems)
    normal = sum(case.normal for case in dataset.cases)
    patients = patients_in(dataset.cases)
    lines.append(
        f"{counted(len(dataset.cases), 'case')} ({normal} normal"
        + (f", {counted(patients, 'patient')}" if patients else "")
        + f"): {len(parts.train)} to train, {len(parts.validation)} to validate, "
        f"{len(parts.test)} to test."
    )
    uses = dataset.label_uses()
    if list(uses) != [ONE_LABEL]:
        lines.append(
            "Labels: " + listed(f"{name} in {counted(n, 'case')}" for name, n in uses.items()) + "."
        )
    return lines + ([] if patients else [SPLIT_BY_PICTURE]) + parts.notes


def _count(cases: Sequence[Case]) -> Count:
    normal = sum(case.normal for case in cases)
    return Count(cases=len(cases), normal=normal, patients=patients_in(cases))


def _parts(card: Card, graph: bytes) -> dict[str, bytes]:
    return {archive.CARD: card.model_dump_json(indent=1).encode(), GRAPH: graph}


def _held_out(
    card: Card, graph: bytes, dataset: Dataset, test: list[Case], progress: Progress
) -> HeldOut | None:
    """Score the exported model as `predict` will run it, on cases that no ancestor used."""
    used = ledger.groups_used(card.ancestors, test)
    cases = [case for case in test if case.group not in used]
    if not cases:
        return None
    panel = Panel([Model(archive.Archive("", "", _parts(card, graph)), Path("new"), threads=1)])
    in_mm = all(case.survey.spacing for case in cases)

    def score(case: Case) -> CaseScore:
        scan, truth = dataset.load(case)
        return score_case(truth, panel.predict(scan, force=True).mask, card.labels, in_mm)

    scores = list(progress.over("Scoring", each_case(score, cases), len(cases)))
    return HeldOut.model_validate(
        {
            "scores": summarise(scores, [case.group for case in cases]),
            "distance_unit": "mm" if in_mm else "px",
            "split_by": "patient" if patients_in(cases) else "picture",
            "overlap": "unknown" if ledger.unrecorded(card.ancestors) else "none",
        }
    )
