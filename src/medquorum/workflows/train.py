"""`train`: a folder in, one signed model file out."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from medquorum import starters
from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, duration, listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.classes import positive_class
from medquorum.datasets.dataset import Dataset, open_dataset, patients_in
from medquorum.datasets.labels import ONE_LABEL
from medquorum.datasets.lungs import with_sides
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.splits import SHARES, Split, training_split
from medquorum.models.card import IMPORTED, Card, HeldOut
from medquorum.models.model import open_weights
from medquorum.models.suitability import check_suits
from medquorum.reports.wording import SPLIT_BY_PICTURE, in_brief
from medquorum.scans.sides import SIDES
from medquorum.training.hardware import choose_hardware
from medquorum.training.job import Job, check_budget
from medquorum.training.lungs import LUNG_RECIPES
from medquorum.training.methods import find_method, recipe_for, task_of
from medquorum.training.privacy.budget import PrivacyBudget
from medquorum.workflows import cards
from medquorum.workflows.audit import attacked, quick_sample
from medquorum.workflows.cards import Made


@dataclass(frozen=True)
class Training(Made):
    """With a search's table, and the test scores, which a private model's card does not hold."""

    ranking: list[dict[str, Any]]
    held_out: HeldOut | None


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
    epsilon: float | None = None,
    delta: float | None = None,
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
    check_budget(seed, minutes=minutes, steps=steps, epochs=epochs)
    cards.check_output(output, filter(None, [start_from]))
    budget = PrivacyBudget.of(epsilon, delta, minutes=minutes, sensitivity=sensitivity)
    hardware = choose_hardware(device)
    parent = open_weights(starters.located(start_from)) if start_from else None
    earlier = parent.card if parent else None
    if earlier and earlier.run and earlier.run.recipe == IMPORTED:
        raise MedquorumError(
            f"{start_from} was imported, and cannot be trained further. Leave out --from, or let "
            "it teach a new model with merge --images."
        )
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
    chose, recipe = recipe or budget, recipe_for(dataset, recipe)
    if hardware.device.type != "cpu" and (task, recipe) == ("segment", "quick") and not chose:
        # The default stays as it is, or sites with other computers could not average with it.
        progress.say("This computer has a GPU, which also affords the larger --recipe thorough.")
    method, of_lungs = find_method(task, recipe, chosen, budget), recipe in LUNG_RECIPES
    if of_lungs:
        dataset = with_sides(dataset)
    elif parent:
        dataset = dataset.for_labels(parent.card.labels)
    if parent:
        check_suits(parent.card, dataset.cases[0].entry.scan(), parent.path.stem)
    parts = training_split(dataset, split)
    if earlier and sensitivity is None and not budget:
        sensitivity = earlier.sensitivity
    about = _positive(dataset, positive or (earlier.positive if earlier else None), sensitivity)
    if budget and about is not None and not (positive or earlier):
        # By default it may follow from which class is rarer.
        about = positive_class(dataset.classes, None, [1] * len(dataset.classes))
    for line in _findings(dataset, parts, problems, about):
        progress.say(line)

    lineage = [*parent.card.ancestors, parent.id] if parent else []
    used = ledger.groups_used(lineage, dataset.cases) if parent else set()
    test = [case for case in parts.test if case.group not in used]
    if budget and any(case.group in used for case in parts.train + parts.validation):
        raise MedquorumError(
            f"{start_from} has already learnt from cases in {data}, which no --epsilon would "
            "cover. Start from a model that never saw them."
        )
    inside, outside = ([], []) if budget else quick_sample(parts.train, test)
    job = Job(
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
        inside + outside,
    )
    trained = method(job)

    given = [credits] if isinstance(credits, str) else credits
    fields = cards.about_scans(dataset, parts.train)
    fields["modality"] = fields["modality"] or (earlier.modality if earlier else None)
    if of_lungs:
        fields["labels"] = SIDES
    if budget:
        stated = cards.stated_modality(dataset)
        fields |= {"modality": stated or (earlier and earlier.modality), "picture_mm": None}
    card = Card(
        **fields,
        **cards.inherited([parent] if parent else [], [*dataset.credits, *given, *trained.credits]),
        looks=trained.looks,
        positive=None if about is None else fields["labels"][about],
        sensitivity=sensitivity,
        steps=trained.steps,
        origin=parent.origin if parent else None,
        run=trained.run,
        privacy=trained.privacy,
    )
    model = cards.unsigned(card, trained.graphs)
    held_out = cards.held_out(model, dataset, test, progress, known=not ledger.unrecorded(lineage))
    if held_out and (fault := held_out.fault()):
        progress.say(f"On the test cases, the model {fault}. Do not share it as it is.")
    if not budget:
        measured = {
            "counts": {side: cards.count_of(getattr(parts, side)) for side in SHARES},
            "held_out": held_out,
            "audit": attacked(model, dataset, inside, outside, progress) if inside else None,
        }
        card = card.model_copy(update=measured | {"cost": job.cost(trained)})

    watched = parts.validation if trained.watched_only else []
    use = ledger.Use(parts.train + ([] if watched else parts.validation), watched)
    model_id = cards.write_model(output, card, trained.graphs, progress, use)
    trained.finish()
    if minutes and (spent := time.monotonic() - started) > 60 * minutes:
        progress.say(f"This took {duration(spent)}: the budget was too short for this computer.")
    return Training(output, model_id, card, dataset.left_out, trained.ranking, held_out)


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
