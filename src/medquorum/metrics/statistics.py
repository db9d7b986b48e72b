"""Means with 95% intervals that treat each patient, not each picture, as one draw."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

RATES = ("dismissed", "false_alarms", "lesions_missed")
# Of surface Dice.
TOLERANCE_MM = 2

_RESAMPLES = 2000
_Z = 1.959964


class Estimate(TypedDict):
    mean: float
    low: float | None
    high: float | None
    n: int


def mean_of(values: Sequence[float], groups: Sequence[int]) -> Estimate:
    """The mean over cases, with a percentile bootstrap over groups."""
    _, which = np.unique(groups, return_inverse=True)
    sums, sizes = np.bincount(which, values), np.bincount(which)
    mean = float(sums.sum() / sizes.sum())
    if len(sums) < 2:
        return Estimate(mean=mean, low=None, high=None, n=len(values))
    random = np.random.default_rng(0)
    chunk = max(1, min(_RESAMPLES, 1_000_000 // len(sums)))
    draws = (
        random.integers(len(sums), size=(chunk, len(sums))) for _ in range(_RESAMPLES // chunk)
    )
    means = np.concatenate([sums[draw].sum(axis=1) / sizes[draw].sum(axis=1) for draw in draws])
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return Estimate(mean=mean, low=low, high=high, n=len(values))


def rate_of(events: Sequence[float], groups: Sequence[int]) -> Estimate:
    """A share with Wilson's interval, which unlike a bootstrap stays wide at 0 of 4."""
    share, draws = float(np.mean(events)), len(set(groups))
    centre = share + _Z**2 / (2 * draws)
    half = _Z * (share * (1 - share) / draws + _Z**2 / (4 * draws**2)) ** 0.5
    scale = 1 + _Z**2 / draws
    low, high = max(0.0, (centre - half) / scale), min(1.0, (centre + half) / scale)
    return Estimate(mean=share, low=low, high=high, n=len(events))
