"""From the rows of scored cases to subgroups, and to paired differences with a rival."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import natural_order
from medquorum.base.text import listed
from medquorum.datasets.dataset import Case, Dataset
from medquorum.datasets.label_map import label_key
from medquorum.datasets.tables import has_value
from medquorum.metrics.classes import Answers, class_differences, class_scores
from medquorum.metrics.scoring import CaseScore, summarise
from medquorum.metrics.statistics import mean_of
from medquorum.reports.evaluation import Scores, Subgroup
from medquorum.workflows.scoring import Scoring

Row = Mapping[str, Any]

_MOST_GROUPS, _FEW_NUMBERS = 30, 8
_NOT_STATED = "not stated"


def groups_by(dataset: Dataset, cases: Sequence[Case], column: str) -> dict[str, str]:
    """Each case's subgroup. A column of many numbers, such as age, is cut into bands."""
    if all(case.entry.cell(column) is None for case in cases):
        columns = dict.fromkeys(name for case in cases for name in case.entry.facts.cells)
        known = f"Its columns are {listed(columns, 30)}" if columns else "It has no table"
        raise MedquorumError(f"{dataset.root} has no column {column!r}. {known}.")
    cells = {case.name: " ".join((case.entry.cell(column) or "").split()) for case in cases}
    stated = {name: cell for name, cell in cells.items() if cell and has_value(cell)}
    numbers = {name: n for name, cell in stated.items() if (n := _number(cell)) is not None}
    if len(set(numbers.values())) > _FEW_NUMBERS and len(numbers) > 0.8 * len(stated):
        # Round edges are the same at other sites, and are no patient's own value.
        span = np.ptp(np.quantile([*numbers.values()], [0.05, 0.95])) or 1
        step = 10.0 ** np.floor(np.log10(span))
        step /= 2 if span < 3 * step else 1
        lows = {name: np.floor(number / step + 1e-9) * step for name, number in numbers.items()}
        stated = {name: f"{low:.12g} to under {low + step:.12g}" for name, low in lows.items()}
    spelling = {cell.casefold(): cell for cell in reversed(stated.values())}
    if len(spelling) > _MOST_GROUPS:
        raise MedquorumError(
            f"The column {column} has {len(spelling)} values, and --by takes at most "
            f"{_MOST_GROUPS}. Choose a column that many cases share a value in."
        )
    return {name: spelling.get(stated.get(name, "").casefold(), _NOT_STATED) for name in cells}


def _number(cell: str) -> float | None:
    try:
        # DICOM writes an age as 045Y.
        number = float(cell.replace(",", ".").removesuffix("Y"))
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def subgroups(
    scoring: Scoring,
    column: str,
    names: Mapping[str, str],
    classes: Sequence[str],
    about: int | None,
) -> list[Subgroup]:
    members = defaultdict(list)
    for row in scoring.rows:
        members[names[row["scan"]]].append(row)

    def scores(rows: Sequence[Row]) -> Scores:
        groups = [row["group"] for row in rows]
        if classes:
            found = class_scores(_answers(rows, classes), about, groups)
        else:
            found = summarise([_case_score(row, scoring.scores) for row in rows], groups)
        return {metric: own for metric, own in found.items() if metric in scoring.scores}

    def place(value: str) -> tuple[bool, float, str]:
        return value == _NOT_STATED, _number(value.split()[0]) or 0, natural_order(value)

    return [
        Subgroup(column, value, len(rows), len({row["group"] for row in rows}), scores(rows))
        for value, rows in sorted(members.items(), key=lambda pair: place(pair[0]))
    ]


def differences(
    own: Scoring, rival: Scoring, classes: Sequence[str], about: int | None
) -> tuple[int, Scores]:
    """How many cases both answered, and on those each of our scores less the rival's."""
    theirs = {row["scan"]: row for row in rival.rows}
    pairs = [(row, theirs[row["scan"]]) for row in own.rows if row["scan"] in theirs]
    if not pairs:
        raise MedquorumError("No case could be scored for both sides. Check --against.")
    metrics = [metric for metric in own.scores if metric in rival.scores]
    if classes:
        names = [*classes, *(row["label"] for row in rival.rows)]
        names = list({label_key(name): name for name in names}.values())
        ours, others = (_answers(rows, names) for rows in zip(*pairs, strict=True))
        found = class_differences(ours, others, about, [row["group"] for row, _ in pairs])
        return len(pairs), {metric: found[metric] for metric in metrics if metric in found}
    found = {}
    for metric in metrics:
        both = [(a, b) for a, b in pairs if metric in a and metric in b]
        if metric == "lesions_missed":
            lesions = [(a, b) for a, b in both for _ in range(a["lesions"])]
            gaps = [((a[metric] - b[metric]) / a["lesions"], a["group"]) for a, b in lesions]
        else:
            gaps = [(a[metric] - b[metric], a["group"]) for a, b in both]
        if gaps:
            found[metric] = mean_of([gap for gap, _ in gaps], [group for _, group in gaps])
    return len(pairs), found


def _case_score(row: Row, metrics: Scores) -> CaseScore:
    values = {name: row[name] for name in metrics if name in row and name != "lesions_missed"}
    return CaseScore(values, row.get("lesions", 0), row.get("lesions_missed", 0))


def _answers(rows: Sequence[Row], classes: Sequence[str]) -> Answers:
    places = {label_key(name): place for place, name in enumerate(classes)}
    truth, predicted = (
        np.array([places[label_key(row[column])] for row in rows]) for column in ("class", "label")
    )
    shares = np.zeros((len(rows), len(classes)))
    for column in rows[0]:
        name = column.removeprefix("probability ")
        if name != column and label_key(name) in places:
            shares[:, places[label_key(name)]] = [row[column] for row in rows]
    return Answers(truth, predicted, shares)
