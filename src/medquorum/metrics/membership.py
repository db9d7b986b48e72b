"""How well a score tells the cases that a model learnt from those that it did not."""

from collections.abc import Sequence

import numpy as np

from medquorum.metrics.classes import auc
from medquorum.metrics.statistics import Estimate, rate_of, resampled
from medquorum.scans.grid import Array

FALSE_POSITIVES = 0.01


def leakage(
    closeness: Array, inside: Array, kinds: Sequence[str], groups: Sequence[int]
) -> tuple[Estimate, Estimate]:
    """The AUC, and the hit rate at 1% false positives. Cases are ranked among their own kind."""
    standing = np.zeros(len(closeness))
    for kind in set(kinds):
        own = np.array(kinds) == kind
        ordered = np.sort(closeness[own])
        places = (np.searchsorted(ordered, closeness[own], side) for side in ("left", "right"))
        standing[own] = sum(places) / (2 * len(ordered))
    ranks = np.unique(standing, return_inverse=True)[1]

    @np.errstate(invalid="ignore", divide="ignore")
    def scores(weights: Array) -> dict[str, float]:
        hits, alarms = (
            np.bincount(ranks, weights * side)[::-1].cumsum() / (weights @ side)
            for side in (inside, ~inside)
        )
        found = hits[alarms <= FALSE_POSITIVES].max(initial=0)
        return {"auc": auc(ranks, inside, weights), "hit_rate": float(found)}

    found = resampled(scores, groups)
    # A bootstrap cannot doubt a rate of 0 or 1.
    count, hit_rate = int(inside.sum()), found["hit_rate"]
    counted = rate_of([hit_rate["mean"]] * count, np.array(groups)[inside].tolist())
    low = min(hit_rate["low"] or 0, counted["low"] or 0)
    high = max(hit_rate["high"] or 0, counted["high"] or 0)
    return found["auc"], Estimate(mean=hit_rate["mean"], low=low, high=high, n=count)
