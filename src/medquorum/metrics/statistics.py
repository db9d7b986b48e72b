"""Means with 95% intervals that treat each patient, not each picture, as one draw."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

from medquorum.scans.grid import Array

RATES = ("dismissed", "false_alarms", "lesions_missed")
# Of surface Dice.
TOLERANCE_MM = 2

_RESAMPLES, _SLOW_RESAMPLES = 2000, 500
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
    return wilson(float(np.mean(events)), len(set(groups)), len(events))


def wilson(share: float, draws: float, count: int) -> Estimate:
    centre = share + _Z**2 / (2 * draws)
    half = _Z * (max(0, share * (1 - share)) / draws + _Z**2 / (4 * draws**2)) ** 0.5
    scale = 1 + _Z**2 / draws
    low, high = max(0.0, (centre - half) / scale), min(1.0, (centre + half) / scale)
    return Estimate(mean=share, low=low, high=high, n=count)


def resampled(
    scores: Callable[[Array], dict[str, float]], groups: Sequence[int]
) -> dict[str, Estimate]:
    """A bootstrap over groups of any `scores` of the cases' weights. NaN scores are left out."""
    _, which = np.unique(groups, return_inverse=True)
    count, random = int(which.max()) + 1, np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(_SLOW_RESAMPLES * (count > 1)))
    others = [scores(np.bincount(drawn, minlength=count)[which]) for drawn in draws]
    found = {}
    for metric, value in scores(np.ones(len(which))).items():
        values = [each[metric] for each in others if np.isfinite(each[metric])]
        low, high = np.percentile(values, [2.5, 97.5]).tolist() if values else (None, None)
        if np.isfinite(value):
            found[metric] = Estimate(mean=value, low=low, high=high, n=len(which))
    return found


def combined(estimates: Sequence[Estimate], sizes: Sequence[int]) -> Estimate:
    """The weighted mean of independent estimates. Each side of its interval is from theirs."""
    shares = np.array(sizes) / sum(sizes)
    means, lows, highs = np.array([[e["mean"], e["low"], e["high"]] for e in estimates], float).T
    mean = float(shares @ means)
    below, above = (float(np.linalg.norm(shares * (ends - means))) for ends in (lows, highs))
    if np.isnan(below + above):
        return Estimate(mean=mean, low=None, high=None, n=sum(sizes))
    return Estimate(mean=mean, low=mean - below, high=mean + above, n=sum(sizes))
