"""What scoring some cases gives, whichever the task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Case, each_case
from medquorum.reports.evaluation import Illustrations, Scores

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Scoring:
    """`members` and `growth` hold each member's scores, and those of the first 1, 2, ... of them.

    `more` has the fields of an evaluation that only this task has.
    """

    cases: list[Case]
    scores: Scores
    members: list[Scores]
    growth: list[Scores]
    rows: list[dict[str, Any]]
    failures: list[Problem]
    unlike: int
    illustrate: Callable[[], Illustrations]
    more: dict[str, Any] = field(default_factory=dict)
    slice_rows: list[dict[str, Any]] = field(default_factory=list)


def each_scored(
    score: Callable[[Case], Outcome], cases: Sequence[Case], progress: Progress
) -> tuple[list[Outcome], list[Problem]]:
    def attempt(case: Case) -> Outcome | Problem:
        try:
            return score(case)
        except MedquorumError as error:
            return Problem(case.name, "not scored", explain(error))

    outcomes = list(progress.over("Scoring", each_case(attempt, cases), len(cases)))
    failures = [each for each in outcomes if isinstance(each, Problem)]
    if len(failures) == len(cases):
        raise MedquorumError(f"No case could be scored. {failures[0].message}")
    return [each for each in outcomes if not isinstance(each, Problem)], failures
