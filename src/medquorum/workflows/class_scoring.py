"""Scoring classifiers, for each image and for each patient, beside what colour alone achieves."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from medquorum.base.progress import Progress
from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, patients_in
from medquorum.datasets.folds import folds_of
from medquorum.metrics.classes import Answers, class_scores
from medquorum.panels.verdict import standing
from medquorum.reports.evaluation import Example, Illustrations, Scores
from medquorum.reports.page import thumbnail
from medquorum.scans.grid import Array
from medquorum.workflows.class_contenders import Call, ClassTable, ClassVoting, Vote
from medquorum.workflows.scoring import HERE, Scorer, Scoring, each_scored

_MISTAKES, _MAPPED = 8, 1000


def score_classes(
    dataset: Dataset,
    cases: Sequence[Case],
    contender: ClassVoting | ClassTable,
    positive: int | None,
    progress: Progress,
    scorer: Scorer = HERE,
) -> Scoring:
    labels, mapped = dataset.classes, {case.name for case in some(cases, _MAPPED)}

    def score(case: Case) -> dict[str, Any]:
        call = contender.call(case)
        return (call if case.name in mapped else replace(call, features=None)).plain()

    outcomes, failures = each_scored(score, cases, progress, scorer, lambda c: c.name in mapped)
    scored = [(case, Call.of(plain)) for case, plain in outcomes]
    cases, calls = [case for case, _ in scored], [call for _, call in scored]
    truth, groups = dataset.class_numbers(cases), [case.group for case in cases]
    rows = [_row(case, call, labels) for case, call in scored]

    def answers(votes: Iterable[Vote]) -> Answers:
        predicted, shares = zip(*votes, strict=True)
        return Answers(truth, np.array(predicted), np.array(shares))

    def supported(scores: Scores) -> Scores:
        lacking = () if contender.has_probabilities else ("auc", "calibration_error")
        return {name: each for name, each in scores.items() if name not in lacking}

    whole, colour = answers(call.vote for call in calls), _by_colour(dataset, cases)
    parts = {
        places: class_scores(answers(call.parts[places] for call in calls), positive, groups)
        for places in calls[0].parts
    }
    scores = parts[contender.growth[-1]] if parts else class_scores(whole, positive, groups)

    def illustrate() -> Illustrations:
        from medquorum.reports import class_figures

        own = whole.probabilities[np.arange(len(truth)), truth]
        wrong = [n for n in np.argsort(own) if whole.predicted[n] != truth[n]][:_MISTAKES]
        examples = [
            Example(rows[n], [thumbnail(contender.picture(cases[n]), [], 300)], wide=False)
            for n in wrong
        ]
        shown = [n for n, call in enumerate(calls) if call.features is not None]
        features = np.array([calls[n].features for n in shown])
        charts = {}
        if contender.has_probabilities:
            charts["ROC and calibration"] = class_figures.roc_and_calibration(
                whole, colour, labels, positive
            )
        title = "Confusion, and the first member's features" if shown else "Confusion"
        charts[title] = class_figures.confusion_and_map(whole, features, truth[shown], labels)
        return Illustrations({"Worst mistakes": examples}, charts)

    per_patient = _per_patient(cases, whole, calls[0].cutoffs, positive)
    more = {
        "positive": None if positive is None else labels[positive],
        "per_patient": per_patient and supported(per_patient),
        "colour_baseline": colour and class_scores(colour, positive, groups),
        "confusion": whole.confusion().tolist(),
    }
    members, growth = ([parts[p] for p in own] for own in (contender.members, contender.growth))
    unlike = sum(call.unlike for call in calls)
    return Scoring(
        cases, supported(scores), members, growth, rows, failures, unlike, illustrate, more
    )


def _row(case: Case, call: Call, labels: Sequence[str]) -> dict[str, Any]:
    winner, shares = call.vote
    return {
        "scan": case.name,
        "group": case.group,
        "class": case.entry.facts.label,
        "label": labels[winner],
        "status": call.status,
        "agreement": call.agreement,
        **{f"probability {n}": own for n, own in zip(labels, shares.tolist(), strict=True)},
    }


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
