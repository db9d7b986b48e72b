"""Scoring classifiers, for each image and for each patient, beside what colour alone achieves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from medquorum.base.progress import Progress
from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, patients_in
from medquorum.datasets.folds import folds_of
from medquorum.metrics.classes import Answers, class_scores
from medquorum.panels.panel import Panel
from medquorum.panels.verdict import Verdict, standing
from medquorum.reports.evaluation import Example, Illustrations, Scores
from medquorum.reports.page import thumbnail
from medquorum.scans.grid import Array
from medquorum.workflows.scoring import Scoring, each_scored

_MISTAKES, _MAPPED = 8, 1000


@dataclass(frozen=True)
class _Scored:
    """`votes` has the answer and probabilities of the panel, each member, and each first few."""

    case: Case
    votes: list[tuple[int, Array]]
    cutoffs: Array
    features: Array | None
    row: dict[str, Any]
    unlike: bool


def score_classes(
    dataset: Dataset, cases: Sequence[Case], panel: Panel, positive: int | None, progress: Progress
) -> Scoring:
    count, mapped = len(panel.members), {case.name for case in some(cases, _MAPPED)}

    def score(case: Case) -> _Scored:
        verdict = panel.classify(case.entry.scan(), force=True)
        opinions = verdict.opinions
        parts = [[each] for each in opinions] + [opinions[:n] for n in range(1, count + 1)]
        verdicts = [verdict, *(Verdict(verdict.scan, panel.labels, p, panel.fusion) for p in parts)]
        row = {
            "scan": case.name,
            "group": case.group,
            "class": case.entry.facts.label,
            "label": verdict.label,
            "status": verdict.status,
            "agreement": verdict.agreement,
            **{f"probability {name}": share for name, share in verdict.probabilities.items()},
        }
        features = opinions[0].features if case.name in mapped else None
        votes = [(each.winner, each.shares) for each in verdicts]
        return _Scored(case, votes, verdict.cutoffs, features, row, bool(verdict.unlike))

    scored, failures = each_scored(score, cases, progress)
    cases = [each.case for each in scored]
    truth, groups = dataset.class_numbers(cases), [case.group for case in cases]

    def answers(place: int) -> Answers:
        predicted, shares = zip(*(each.votes[place] for each in scored), strict=True)
        return Answers(truth, np.array(predicted), np.array(shares))

    whole, colour = answers(0), _by_colour(dataset, cases)
    scores = class_scores(whole, positive, groups)
    parts = [
        scores if count == 1 else class_scores(answers(n + 1), positive, groups)
        for n in range(2 * count)
    ]

    def illustrate() -> Illustrations:
        from medquorum.reports import class_figures

        own = whole.probabilities[np.arange(len(truth)), truth]
        wrong = [n for n in np.argsort(own) if whole.predicted[n] != truth[n]][:_MISTAKES]
        examples = []
        for each in (scored[n] for n in wrong):
            overlay = panel.classify(each.case.entry.scan(), force=True).overlay()
            examples.append(Example(each.row, [thumbnail(overlay, [], 300)], wide=False))
        shown = [n for n, each in enumerate(scored) if each.features is not None]
        features = np.array([scored[n].features for n in shown])
        charts = {
            "ROC and calibration": class_figures.roc_and_calibration(
                whole, colour, panel.labels, positive
            ),
            "Confusion, and the first member's features": class_figures.confusion_and_map(
                whole, features, truth[shown], panel.labels
            ),
        }
        return Illustrations({"Worst mistakes": examples}, charts)

    more = {
        "positive": None if positive is None else panel.labels[positive],
        "per_patient": _per_patient(cases, whole, scored[0].cutoffs, positive),
        "colour_baseline": colour and class_scores(colour, positive, groups),
        "confusion": whole.confusion().tolist(),
    }
    rows, unlike = [each.row for each in scored], sum(each.unlike for each in scored)
    return Scoring(
        cases, scores, parts[:count], parts[count:], rows, failures, unlike, illustrate, more
    )


def _per_patient(
    cases: Sequence[Case], answers: Answers, cutoffs: Array, positive: int | None
) -> Scores | None:
    """A patient's images of one class make one case, with their mean probabilities."""
    if not patients_in(cases):
        return None
    places = defaultdict(list)
    for place, case in enumerate(cases):
        places[case.entry.facts.patient, answers.truth[place]].append(place)
    shares = np.array([answers.probabilities[own].mean(axis=0) for own in places.values()])
    first = [own[0] for own in places.values()]
    together = Answers(answers.truth[first], standing(shares, cutoffs).argmax(axis=1), shares)
    return class_scores(together, positive, [cases[place].group for place in first])


def _by_colour(dataset: Dataset, cases: Sequence[Case]) -> Answers | None:
    """Logistic regression on each colour's mean and spread.

    It learns from the folder's other patients or, if they are too few, by folds from these.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    truth, groups = dataset.class_numbers(cases), {case.group for case in cases}
    others = [case for case in dataset.cases if case.group not in groups]
    if len(others) >= len(cases) / 2 and set(dataset.class_numbers(others)) >= set(truth):
        plans = [(others, np.arange(len(cases)))]
    elif len(groups) >= 4 and np.bincount(truth).max() > 1:
        plans = [([cases[n] for n in own], held) for own, held in folds_of(cases, 5)]
    else:
        return None
    balanced = np.zeros((len(cases), len(dataset.classes)))
    shares = balanced.copy()
    for known, held in plans:
        classes = dataset.class_numbers(known)
        if len(set(classes)) < 2:
            return None
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        model.fit([case.survey.colours for case in known], classes)
        cells = np.ix_(held, model.classes_)
        balanced[cells] = model.predict_proba([cases[n].survey.colours for n in held.tolist()])
        shares[cells] = balanced[cells] * np.bincount(classes)[model.classes_]
    return Answers(truth, balanced.argmax(axis=1), shares / shares.sum(axis=1, keepdims=True))
