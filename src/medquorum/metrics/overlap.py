"""Scores from counting pixels."""

import math

import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.scan import UNLABELLED


def overlap_scores(truth: Array, predicted: Array) -> dict[str, float]:
    """Scores of one label. A ratio with nothing to count is 0, so a miss never looks good."""
    hit = int(np.count_nonzero(truth & predicted))
    missed = int(np.count_nonzero(truth)) - hit
    extra = int(np.count_nonzero(predicted)) - hit
    clear = truth.size - hit - missed - extra
    recall, specificity = _ratio(hit, hit + missed), _ratio(clear, clear + extra)
    overlap = _ratio(2 * hit, 2 * hit + missed + extra)
    spread = math.sqrt((hit + extra) * (hit + missed) * (clear + extra) * (clear + missed))
    return {
        "dice": overlap,
        "iou": _ratio(hit, hit + missed + extra),
        "precision": _ratio(hit, hit + extra),
        "recall": recall,
        "f1": overlap,
        "pixel_accuracy": (hit + clear) / truth.size,
        "specificity": specificity,
        "balanced_accuracy": (recall + specificity) / 2,
        "mae": (missed + extra) / truth.size,
        "mcc": _ratio(hit * clear - missed * extra, spread),
    }


def mean_dice(truth: Array, predicted: Array) -> float:
    """Over the labels that either holds. Unlabelled pixels do not count."""
    known = truth != UNLABELLED
    truth, predicted = truth * known, predicted * known
    dices = []
    for label in range(1, int(max(truth.max(), predicted.max())) + 1):
        true, found = truth == label, predicted == label
        if sizes := np.count_nonzero(true) + np.count_nonzero(found):
            dices.append(2 * np.count_nonzero(true & found) / sizes)
    return float(_ratio(sum(dices), len(dices)))


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
