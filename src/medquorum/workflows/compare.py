"""`compare`: recipes on the same folds and budget."""

import hashlib
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, stamp, write_csv, write_json
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import Case, open_dataset, patients_in
from medquorum.datasets.folds import folds_of, share_of
from medquorum.datasets.options import Choices, Options, names_in
from medquorum.datasets.own_files import COMPARISON
from medquorum.datasets.splits import AUTOMATIC
from medquorum.metrics.ranking import Ranking, rank
from medquorum.reports.comparison import Comparison, write_comparison
from medquorum.reports.page import check_replaceable
from medquorum.workflows.measured import measured_training
from medquorum.workflows.spreading import Ray, ray_address, spreading

COLOUR = "colour only"
_SHARE = "share"


@dataclass(frozen=True)
class _Run:
    """One training. Its scores are kept in `record`."""

    recipe: str
    setting: str
    fold: int
    arguments: dict[str, Any]
    sides: dict[str, str]
    record: Path


def compare(
    data: PathLike,
    recipes: str | Sequence[str],
    output: PathLike,
    *,
    folds: int = 5,
    share: int | None = None,
    sweep: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    positive: str | None = None,
    where: Where = (),
    seed: int = 0,
    ray: Ray = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Comparison:
    """Train and score each recipe on each fold. The same call resumes a stopped comparison."""
    from medquorum.training.methods import find_method, recipe_for, task_of

    folder, names = Path(output), list(dict.fromkeys(names_in(recipes)))
    check_replaceable(*(folder / name for name in COMPARISON))
    (swept, values), address = _sweep(sweep), ray_address(ray)
    if not names or folds < (1 if swept == _SHARE or share else 2):
        raise MedquorumError("Give at least one --recipe, and at least 2 --folds.")
    choices = Choices.of(options)
    choices = replace(choices, task=choices.task or next(filter(None, map(task_of, names)), None))
    dataset = open_dataset(Path(data), where, choices, progress)
    stop_on_worst(dataset, examine(dataset, AUTOMATIC))
    task, cases = dataset.task or "", dataset.cases
    if dataset.classes:
        dataset.positive(positive)
    settings = {value: {swept: value} if swept not in ("", _SHARE) else {} for value in values}
    for recipe, value in product([recipe_for(dataset, name) for name in names], values):
        find_method(task, recipe, settings[value])
    shared = {"data": Path(data).absolute(), "minutes": minutes, "steps": steps, "epochs": epochs}
    shared |= {"positive": positive, "where": where, "seed": seed, **options, "task": task}  # type: ignore[dict-item]
    contents = [
        stamp(file for case in cases for file in case.entry.files),
        [case.entry.facts.label for case in cases],
    ]

    plans = [
        (value, fold, sides)
        for value in values
        for fold, sides in enumerate(
            _splits(cases, folds, value if swept == _SHARE else str(share or ""), seed), 1
        )
    ]
    runs = []
    for (value, fold, sides), name in product(plans, names):
        arguments = shared | {"recipe": name, "settings": settings[value]}
        key = json.dumps([arguments, sides, contents], default=str).encode()
        record = folder / ".runs" / f"{hashlib.sha256(key).hexdigest()[:32]}.json"
        runs.append(_Run(name, f"{swept}={value}" if swept else "", fold, arguments, sides, record))
    waiting = [run for run in runs if not run.record.exists()]
    problems = list(dataset.left_out)
    with spreading(address, [Path(data)]) as spread:
        outcomes = spread(_trained, _announced(waiting, progress), len(waiting), "whole")
        for run, outcome in progress.over(
            "Comparing", zip(waiting, outcomes, strict=True), len(waiting)
        ):
            if isinstance(outcome, Problem):
                problems.append(outcome)
            else:
                write_json(run.record, outcome)

    rows: dict[tuple[str, str, int], dict[str, Any]] = {}
    for run in (run for run in runs if run.record.exists()):
        found = json.loads(run.record.read_bytes())
        scores, colour = found.pop("scores"), found.pop("colour")
        place = {"setting": run.setting, "fold": run.fold}
        rows[run.recipe, run.setting, run.fold] = {"recipe": run.recipe, **place, **scores, **found}
        if colour:
            rows[COLOUR, run.setting, run.fold] = {"recipe": COLOUR, **place, **colour}
    if not rows:
        raise MedquorumError(f"No recipe could be trained. {problems[-1].message}")

    table = sorted(rows.values(), key=lambda row: [*names, COLOUR].index(row["recipe"]))
    metric = "dice" if task == "segment" else "balanced_accuracy"
    tracked = any(row.get("energy_wh") is not None for row in table)
    comparison = Comparison(
        data=dataset.root.resolve().name,
        task=task,
        metric=metric,
        split_by="patient" if patients_in(cases) else "picture",
        energy="CodeCarbon's estimate" if tracked else "not given: install 'medquorum[energy]'",
        rows=table,
        ranking=_ranking(table, metric),
        resumed=len(runs) - len(waiting),
        problems=problems,
    )
    write_comparison(folder, comparison)
    return comparison


def _sweep(given: str | None) -> tuple[str, Sequence[str]]:
    name, _, values = (given or "").partition("=")
    if given and not names_in(values):
        raise MedquorumError(f"--sweep takes NAME=A,B,…, such as share=35,55,75, not {given!r}.")
    return name.strip(), names_in(values) or [""]


def _splits(cases: Sequence[Case], folds: int, share: str, seed: int) -> list[dict[str, str]]:
    """Sides by case. With a percentage to train on, each fold is a new draw of that many."""
    percent = share.removesuffix("%").strip()
    if share and not (percent.isdecimal() and 0 < int(percent) < 100):
        raise MedquorumError(f"A training share is a percentage from 1 to 99, not {share!r}.")
    if share:
        learnt = [share_of(cases, int(percent) / 100, seed + fold) for fold in range(folds)]
    else:
        learnt = [{cases[n].group for n in own} for own, _ in folds_of(cases, folds, seed)]
    splits = []
    for groups in learnt:
        watched = share_of([case for case in cases if case.group in groups], 0.1, seed)
        sides = dict.fromkeys(groups, "train") | dict.fromkeys(watched, "validation")
        splits.append({case.name: sides.get(case.group, "test") for case in cases})
    return splits


def _announced(runs: Sequence[_Run], progress: Progress) -> Iterator[_Run]:
    for run in runs:
        words = ["Training", run.recipe, run.setting, f"on fold {run.fold}."]
        progress.say(" ".join(filter(None, words)))
        yield run


def _trained(run: _Run) -> dict[str, Any] | Problem:
    with tempfile.TemporaryDirectory() as scratch:
        table, model = Path(scratch, "split.csv"), Path(scratch, "model.mqm")
        rows = ({"image": f"./{name}", "split": side} for name, side in run.sides.items())
        try:
            write_csv(table, ["image", "split"], rows)
            return measured_training(run.arguments | {"split": table, "output": model})
        except MedquorumError as error:
            message = f"{run.recipe} {run.setting} on fold {run.fold}: {error}"
            return Problem("", "not trained", message)


def _ranking(rows: Sequence[dict[str, Any]], metric: str) -> Ranking | None:
    """Over the folds and settings that all recipes have. With one recipe, of its settings."""
    several = len({row["recipe"] for row in rows} - {COLOUR}) > 1 or not rows[0]["setting"]
    scores: dict[str, dict[object, float]] = defaultdict(dict)
    for row in (row for row in rows if metric in row):
        if several:
            scores[row["recipe"]][row["setting"], row["fold"]] = row[metric]
        elif row["recipe"] != COLOUR:
            scores[row["setting"]][row["fold"]] = row[metric]
    blocks = [
        b for b in next(iter(scores.values()), ()) if all(b in own for own in scores.values())
    ]
    if len(scores) < 2 or len(blocks) < 2:
        return None
    return rank({name: [own[block] for block in blocks] for name, own in scores.items()})
