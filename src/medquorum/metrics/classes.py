"""Scores of classes and their probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from medquorum.metrics.statistics import Estimate, resampled, wilson
from medquorum.scans.grid import Array

BINS = 10


@dataclass(frozen=True)
class Answers:
    """For each case, the number of its class and of the answer, and each class's probability."""

    truth: Array
    predicted: Array
    probabilities: Array

    def confusion(self, weights: Array | None = None) -> Array:
        """True classes × answers."""
        count = self.probabilities.shape[1]
        cells = np.bincount(self.truth * count + self.predicted, weights, count**2)
        return cells.reshape(count, count)


def class_scores(
    answers: Answers, positive: int | None, groups: Sequence[int]
) -> dict[str, Estimate]:
    """With a bootstrap over groups. Rates are of `positive` against the rest, or else averaged.

    A score that these cases cannot give, such as sensitivity with no positive case, is left out.
    """
    found = resampled(_scorer(answers, positive), groups)
    # A bootstrap cannot doubt a share of 0 or 1. The rarest class says how much to.
    draws = min(len(set(np.array(groups)[answers.truth == n])) for n in np.unique(answers.truth))
    for metric, own in found.items():
        if own["low"] == own["high"] is not None and metric not in ("mcc", "calibration_error"):
            found[metric] = wilson(own["mean"], draws, own["n"])
    return found


def class_differences(
    ours: Answers, theirs: Answers, positive: int | None, groups: Sequence[int]
) -> dict[str, Estimate]:
    """Our scores less theirs, with both taken on the same resampled groups."""
    one, other = _scorer(ours, positive), _scorer(theirs, positive)

    def gaps(weights: Array) -> dict[str, float]:
        rival = other(weights)
        return {metric: value - rival[metric] for metric, value in one(weights).items()}

    return resampled(gaps, groups)


def lead_at(odds: Array, positive: int, sensitivity: float) -> float:
    """The lead in log-odds over the other classes that this share of positive cases exceed."""
    leads = np.sort(odds[:, positive] - np.delete(odds, positive, axis=1).max(axis=1))
    return float(np.clip(leads[int((1 - sensitivity) * len(leads) + 1e-9)] - 1e-3, -12, 12))


def _scorer(answers: Answers, positive: int | None) -> Callable[[Array], dict[str, float]]:
    ranks = [np.unique(column, return_inverse=True)[1] for column in answers.probabilities.T]
    return partial(_scores, answers, ranks, positive)


@np.errstate(invalid="ignore", divide="ignore")
def _scores(
    answers: Answers, ranks: list[Array], positive: int | None, weights: Array
) -> dict[str, float]:
    table = answers.confusion(weights)
    total, true, called, hit = table.sum(), table.sum(axis=1), table.sum(axis=0), table.diagonal()
    clear = total - true - called + hit
    about = [positive] if positive is not None else np.flatnonzero(true).tolist()
    rates = {
        "sensitivity": hit / true,
        "specificity": clear / (total - true),
        "precision": hit / called,
        "f1": 2 * hit / (true + called),
        "npv": clear / (total - called),
    }
    scores = {
        name: np.nan_to_num(r[about]).mean() if len(about) > 1 else r[about[0]]
        for name, r in rates.items()
    }
    spread = np.sqrt((total**2 - called @ called) * (total**2 - true @ true))
    several = np.count_nonzero(true) > 1
    scores |= {
        "accuracy": hit.sum() / total,
        "balanced_accuracy": np.nanmean(hit / true) if several else np.nan,
        "mcc": ((hit.sum() * total - true @ called) / spread if spread else 0)
        if several
        else np.nan,
        "fpr": 1 - scores["specificity"],
        "fnr": 1 - scores["sensitivity"],
        "fdr": 1 - scores["precision"],
        "auc": np.mean([auc(ranks[n], answers.truth == n, weights) for n in about]),
        "calibration_error": np.mean([_miscalibration(answers, n, weights) for n in about]),
    }
    return {name: float(value) for name, value in scores.items()}


def auc(ranks: Array, true: Array, weights: Array) -> float:
    ill, well = np.bincount(ranks, weights * true), np.bincount(ranks, weights * ~true)
    return float(ill @ (well.cumsum() - well / 2) / (ill.sum() * well.sum()))


def _miscalibration(answers: Answers, label: int, weights: Array) -> float:
    stated = answers.probabilities[:, label]
    bins = np.minimum(stated * BINS, BINS - 1).astype(int)
    gaps = np.bincount(bins, weights * (stated - (answers.truth == label)))
    return float(np.abs(gaps).sum() / weights.sum())
