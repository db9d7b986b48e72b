"""Scoring outlines, each on its scan's own grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Case, Dataset
from medquorum.metrics.scoring import CaseScore, score_case, score_slices, summarise
from medquorum.reports.evaluation import Example, Illustrations, Scores
from medquorum.workflows.contenders import Contender
from medquorum.workflows.scoring import Scoring, each_scored

_EXAMPLES = 4


@dataclass(frozen=True)
class _Scored:
    case: Case
    score: CaseScore
    members: list[CaseScore]
    growth: list[CaseScore]
    agreement: float | None
    status: str | None
    unlike: bool
    slices: dict[int, CaseScore]


def score_outlines(
    dataset: Dataset,
    cases: Sequence[Case],
    contender: Contender,
    progress: Progress,
    *,
    by_slice: bool = False,
) -> Scoring:
    labels = dataset.outlined_labels().names
    in_mm = all(case.survey.spacing for case in cases)

    def apt(figures: dict[str, Any]) -> dict[str, Any]:
        # A speck in the reference of a lung is no lesion.
        unwanted = ("lesions", "lesions_missed", "dismissed") if contender.of_lungs else ()
        return {name: own for name, own in figures.items() if name not in unwanted}

    def summed(scores: Sequence[CaseScore], groups: Sequence[int]) -> Scores:
        return apt(summarise(scores, groups))

    def score(case: Case) -> _Scored:
        scan, truth = dataset.load(case)
        answers = contender.answers(case, scan)
        distinct = {answers.mask, *answers.members, *answers.growth}
        scores = {mask: score_case(truth, mask, labels, in_mm) for mask in distinct}
        members, growth = (
            [scores[m] for m in masks] for masks in (answers.members, answers.growth)
        )
        return _Scored(
            case,
            scores[answers.mask],
            members,
            growth,
            answers.agreement,
            answers.status,
            answers.unlike,
            score_slices(truth, answers.mask, labels) if by_slice and scan.is_volume else {},
        )

    def example(each: _Scored) -> Example:
        scan, truth = dataset.load(each.case)
        answers = contender.answers(each.case, scan)
        return Example.of(_row(each), scan, truth, [answers.mask, *answers.members])

    def illustrate() -> Illustrations:
        chosen = _telling(scored).items()
        return Illustrations(
            {title: list(in_parallel(example, own, large=True)) for title, own in chosen}, {}
        )

    scored, failures = each_scored(score, cases, progress)
    groups = [each.case.group for each in scored]
    slices = [(each.case, *pair) for each in scored for pair in each.slices.items()]
    per_slice = summed([own for *_, own in slices], [case.group for case, *_ in slices])
    return Scoring(
        [each.case for each in scored],
        summed([each.score for each in scored], groups),
        [summed(own, groups) for own in zip(*(each.members for each in scored), strict=True)],
        [summed(own, groups) for own in zip(*(each.growth for each in scored), strict=True)],
        [apt(_row(each)) for each in scored],
        failures,
        sum(each.unlike for each in scored),
        illustrate,
        {"distance_unit": "mm" if in_mm else "px", "per_slice": per_slice or None},
        [{"scan": case.name, "slice": index, **apt(own.values)} for case, index, own in slices],
    )


def _row(each: _Scored) -> dict[str, object]:
    return {
        "scan": each.case.name,
        "group": each.case.group,
        "normal": each.case.normal,
        "status": each.status,
        "agreement": each.agreement,
        "lesions": each.score.lesions,
        "lesions_missed": each.score.lesions_missed,
        **each.score.values,
    }


def _telling(scored: Sequence[_Scored]) -> dict[str, list[_Scored]]:
    ranked = sorted((s for s in scored if not s.case.normal), key=lambda s: s.score.values["dice"])
    shown = min(_EXAMPLES, (len(ranked) + 1) // 2)
    return {
        "Worst cases": ranked[:shown],
        "Best cases": ranked[shown:][::-1][:shown],
        "False alarms": [s for s in scored if s.score.values.get("false_alarms")][:_EXAMPLES],
    }
