"""What scoring some cases gives, whichever the task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.progress import Progress
from medquorum.base.text import counted
from medquorum.datasets.dataset import Case
from medquorum.reports.evaluation import Illustrations, Scores
from medquorum.workflows.score_cache import ScoreCache
from medquorum.workflows.spreading import Size, Spread, locally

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


@dataclass(frozen=True)
class Scorer:
    """Where cases are scored, and where their outcomes are remembered, if anywhere."""

    spread: Spread = locally
    cache: ScoreCache | None = None


HERE = Scorer()


def each_scored(
    score: Callable[[Case], Outcome],
    cases: Sequence[Case],
    progress: Progress,
    scorer: Scorer = HERE,
    terms: Callable[[Case], object] = lambda case: None,
) -> tuple[list[tuple[Case, Outcome]], list[Problem]]:
    """To be cached, an outcome must be JSON, and `terms` must change whenever `score` could."""

    def attempt(case: Case) -> Outcome | Problem:
        try:
            return score(case)
        except MedquorumError as error:
            return Problem(case.name, "not scored", explain(error))

    cache = scorer.cache
    stamps = [cache.stamp(case, terms(case)) if cache else "" for case in cases]
    outcomes: list[Any] = [cache and cache.find(*own) for own in zip(cases, stamps, strict=True)]
    waiting = [place for place, outcome in enumerate(outcomes) if outcome is None]
    if resumed := len(cases) - len(waiting):
        progress.say(f"{resumed:,} of {counted(len(cases), 'case')} had their scores already.")
    size: Size = "large" if any(case.survey.is_volume for case in cases) else "small"
    made = scorer.spread(attempt, (cases[place] for place in waiting), len(waiting), size)
    for place, outcome in progress.over("Scoring", zip(waiting, made, strict=True), len(waiting)):
        outcomes[place] = outcome
        if cache and not isinstance(outcome, Problem):
            cache.note(cases[place], stamps[place], outcome)
    failures = [each for each in outcomes if isinstance(each, Problem)]
    if len(failures) == len(cases):
        raise MedquorumError(f"No case could be scored. {failures[0].message}")
    pairs = zip(cases, outcomes, strict=True)
    return [(case, own) for case, own in pairs if not isinstance(own, Problem)], failures
