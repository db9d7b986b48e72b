"""`merge`: one model from several, by teaching it their answers or by averaging their weights."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.options import Options
from medquorum.models.card import Count
from medquorum.models.looks import Looks
from medquorum.models.model import GRAPH, open_weights
from medquorum.panels.alignment import check_kinds
from medquorum.panels.fit import fitted_weights
from medquorum.panels.membership import admitted, seated
from medquorum.workflows.cards import Made, check_output, inherited, write_model


def merge(
    models: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    images: PathLike | None = None,
    average: bool = False,
    recipe: str | None = None,
    start_from: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    where: Where = (),
    split: PathLike | None = None,
    seed: int = 0,
    encoder: PathLike | None = None,
    device: str | None = None,
    progress: Progress = SILENT,
    started: float | None = None,
    **options: Unpack[Options],
) -> Made:
    """Write one signed model. Everything after `average` is for `images`, and as in `train`."""
    if bool(images) == average:
        raise MedquorumError("Give either --images with a folder of scans, or --average.")
    if images is None:
        given = (recipe, start_from, minutes, steps, where, split, encoder, *options.values())
        if any(given):
            raise MedquorumError("--average trains nothing and reads no scans. Give it only -o.")
        return _average(models, Path(output), progress)

    from medquorum.workflows.distil import distil

    return distil(
        models,
        Path(output),
        Path(images),
        recipe=recipe,
        start_from=start_from,
        minutes=minutes,
        steps=steps,
        where=where,
        split=split,
        seed=seed,
        encoder=encoder,
        device=device,
        progress=progress,
        started=started or time.monotonic(),
        options=options,
    )


def _average(models: PathLike | Iterable[PathLike], output: Path, progress: Progress) -> Made:
    from medquorum.models.averaging import averaged

    given, fits, refused = admitted(models, open_weights)
    check_output(output, (member.path for member in given))
    members, absent = seated(given, fitted_weights(fits))
    for line in refused + absent:
        progress.say(line)
    if len(members) < 2:
        raise MedquorumError("Averaging takes at least two models that were trained side by side.")
    check_kinds(members)
    graph, steps = averaged(members)
    cards = [member.card for member in members]
    if len(positives := {card.positive or "none" for card in cards}) > 1:
        raise MedquorumError(
            f"The members disagree on the positive class: {listed(sorted(positives))}. "
            "Train them with the same --positive."
        )
    counts = [card.trained_on for card in cards if card.trained_on]
    looks = [card.looks for card in cards if card.looks]
    runs = [card.run for card in cards if card.run]
    card = cards[0].model_copy(
        update=inherited(members)
        | dict.fromkeys(["held_out", "cost", "audit", "privacy", "against_teachers", "sensitivity"])
        | {
            "steps": steps,
            "modality": next(filter(None, (card.modality for card in cards)), None),
            "origin": members[0].origin,
            "teachers": [],
            "averaged": [member.id for member in members],
            "looks": Looks.spanning(looks) if len(looks) == len(cards) else None,
            "counts": {"train": _total(counts)} if len(counts) == len(cards) else None,
            "run": runs[0].model_copy(
                update={"steps": sum(run.steps for run in runs), "curves": []}
                | dict.fromkeys(["seed", "epochs", "minutes"])
            ),
        }
    )
    return Made(output, write_model(output, card, {GRAPH: graph}, progress, ledger.Use()), card, [])


def _total(counts: list[Count]) -> Count:
    return Count(cases=sum(c.cases for c in counts), normal=sum(c.normal for c in counts))
