"""Scoring outlines, each on its scan's own grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Case, Dataset
from medquorum.metrics.scoring import CaseScore, score_case, score_slices, summarise
from medquorum.reports.evaluation import Example, Illustrations, Scores
from medquorum.workflows.contenders import Contender
from medquorum.workflows.scoring import HERE, Scorer, Scoring, each_scored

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

    @classmethod
    def of(cls, case: Case, plain: dict[str, Any]) -> "_Scored":
        members, growth = ([CaseScore(**each) for each in plain[n]] for n in ("members", "growth"))
        slices = {index: CaseScore(**each) for index, each in plain["slices"]}
        return cls(
            case, CaseScore(**plain["score"]), members, growth, slices=slices, **plain["about"]
        )


def score_outlines(
    dataset: Dataset,
    cases: Sequence[Case],
    contender: Contender,
    progress: Progress,
    scorer: Scorer = HERE,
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

    # The other cases need not travel with each one.
    reader = replace(dataset, cases=[], everything=[], problems=[])

    def score(case: Case) -> dict[str, Any]:
        scan, truth = reader.load(case)
        answers = contender.answers(case, scan)
        distinct = {answers.mask, *answers.members, *answers.growth}
        scores = {mask: vars(score_case(truth, mask, labels, in_mm)) for mask in distinct}
        slices = score_slices(truth, answers.mask, labels) if by_slice and scan.is_volume else {}
        return {
            "score": scores[answers.mask],
            "members": [scores[mask] for mask in answers.members],
            "growth": [scores[mask] for mask in answers.growth],
            "about": {name: getattr(answers, name) for name in ("agreement", "status", "unlike")},
            "slices": [(index, vars(own)) for index, own in slices.items()],
        }

    def example(each: _Scored) -> Example:
        scan, truth = dataset.load(each.case)
        answers = contender.answers(each.case, scan)
        return Example.of(_row(each), scan, truth, [answers.mask, *answers.members])

    def illustrate() -> Illustrations:
        chosen = _telling(scored).items()
        return Illustrations(
            {title: list(in_parallel(example, own, large=True)) for title, own in chosen}, {}
        )

    terms = (dataset.labels, dataset.choices.undrawn, in_mm, by_slice)
    outcomes, failures = each_scored(score, cases, progress, scorer, lambda case: terms)
    scored = [_Scored.of(*each) for each in outcomes]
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
