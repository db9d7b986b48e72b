"""`merge --images`: a panel labels local scans, and one small model learns from that."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from medquorum import starters
from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.progress import Progress
from medquorum.base.text import counted, listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine
from medquorum.datasets.dataset import Case, open_dataset
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.splits import MIN_GROUPS, Split, split_of
from medquorum.models.card import Card
from medquorum.models.looks import Looks
from medquorum.models.model import Weighted, open_weights
from medquorum.panels.panel import Panel, load
from medquorum.reports.wording import in_brief
from medquorum.scans.sides import SIDES
from medquorum.training.hardware import choose_hardware
from medquorum.training.job import Job, check_budget
from medquorum.training.lungs import LUNG_RECIPES
from medquorum.training.methods import find_method
from medquorum.training.teaching import Taught, head_start, taught
from medquorum.workflows import cards
from medquorum.workflows.cards import Made


def distil(
    models: PathLike | Iterable[PathLike],
    output: Path,
    images: Path,
    *,
    recipe: str | None,
    start_from: PathLike | None,
    minutes: float | None,
    steps: int | None,
    where: Where,
    split: PathLike | None,
    seed: int,
    encoder: PathLike | None,
    device: str | None,
    progress: Progress,
    started: float,
    options: Options,
) -> Made:
    check_budget(seed, minutes=minutes, steps=steps)
    panel = load(models, threads=1, label_map=options.get("label_map"), progress=progress)
    cards.check_output(output, [*(m.path for m in panel.members), *filter(None, [start_from])])
    recipe = recipe or ("lungs" if panel.of_lungs else "quick")
    if recipe in LUNG_RECIPES and not panel.of_lungs:
        raise MedquorumError(f"The recipe {recipe} is for lungs. Leave out --recipe.")
    method, hardware = find_method(panel.task, recipe, {}), choose_hardware(device)
    parent = None if encoder and not start_from else _start(panel, recipe, start_from)

    choices = Choices.of(options).for_model(panel.task, (), panel.sequences or ())
    unlabelled = open_dataset(images, where, choices, progress, unlabelled=True)
    for line in in_brief(p for p in examine(unlabelled) if p.effect == "left out"):
        progress.say(line)
    sides = split_of(unlabelled, split)
    dataset = taught(unlabelled, panel, sides.train + sides.validation + sides.test, progress)
    parts = _parts(dataset, {case.name for case in sides.test})
    progress.say(
        f"Learning from {counted(len(panel.members), 'teacher')} on "
        f"{counted(len(parts.train), 'scan')}; {len(parts.test)} more are kept to test on."
    )
    # However long a large panel took, the pupil gets half of the budget.
    begun = max(started, time.monotonic() - 30 * (minutes or 5))
    job = Job(
        dataset,
        parts,
        hardware,
        progress,
        parent,
        Path(encoder) if encoder else None,
        seed,
        begun,
        minutes,
        steps,
    )
    trained = method(job)

    forebears: list[cards.Forebear] = [*panel.members, *filter(None, [parent])]
    heritage = cards.inherited(forebears, [*dataset.credits, *trained.credits])
    heritage["ancestors"] += [fit.id for fit in panel.fits]
    about = cards.about_scans(dataset, parts.train)
    teachers = [member.card for member in panel.members]
    for name in ("modality", "picture_mm"):
        about[name] = about[name] or next(filter(None, (getattr(c, name) for c in teachers)), None)
    if recipe in LUNG_RECIPES:
        about["labels"] = SIDES
    looks = [card.looks for card in teachers if card.looks]
    card = Card(
        **about,
        **heritage,
        positive=panel.positive,
        looks=trained.looks and Looks.spanning([trained.looks, *looks]),
        steps=trained.steps,
        origin=parent.origin if parent else None,
        teachers=[member.id for member in panel.members],
        counts={"train": cards.count_of(parts.train), "test": cards.count_of(parts.test)},
        run=trained.run,
    )
    pupil = cards.unsigned(card, trained.graphs)
    likeness = cards.held_out(pupil, dataset, parts.test, progress, known=True)
    cost = replace(job, started=started).cost(trained)
    card = card.model_copy(update={"against_teachers": likeness and likeness.scores, "cost": cost})
    model_id = cards.write_model(output, card, trained.graphs, progress, ledger.Use(parts.train))
    trained.finish()
    return Made(output, model_id, card, dataset.left_out)


def _start(panel: Panel, recipe: str, given: PathLike | None) -> Weighted | None:
    """A teacher of the pupil's own kind is a head start, and needs no download."""
    if given:
        parent = open_weights(starters.located(given))
        if parent.card.labels != panel.labels:
            raise MedquorumError(
                f"{given} has the labels {listed(parent.card.labels)}, but the panel has "
                f"{listed(panel.labels)}. Leave out --from."
            )
        return parent
    member = head_start(panel, recipe)
    return open_weights(member.path) if member else None


def _parts(dataset: Taught, tested: set[str]) -> Split:
    """The folder's test cases stay unseen, so that `evaluate` can still use them."""
    train: list[Case] = [case for case in dataset.cases if case.name not in tested]
    if len({case.group for case in train}) < MIN_GROUPS - 1:
        why = dataset.left_out[-1].message if dataset.left_out else "Add more."
        raise MedquorumError(
            f"{dataset.root} has only {counted(len(train), 'scan')} to learn from. {why}"
        )
    found = {name for case in train for name in dataset.answers[case.name].found}
    if missing := [name for name in dataset.panel.labels if name not in found]:
        raise MedquorumError(
            f"The panel finds {missing[0]} in none of the scans in {dataset.root}, so a merged "
            "model could not learn it. Add scans that show it."
        )
    return Split(train, [], [case for case in dataset.cases if case.name in tested])
