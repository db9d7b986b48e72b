"""Whether several methods differ over the same folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Ranking:
    """Rank 1 is best. `pairs` holds two names and the p-value of their difference."""

    test: str
    p: float
    mean_ranks: dict[str, float]
    pairs: list[tuple[str, str, float]]


def rank(scores: Mapping[str, Sequence[float]]) -> Ranking:
    """Friedman's test and Nemenyi's follow-up or, for two methods, Wilcoxon's."""
    names, table = list(scores), np.array(list(scores.values()))
    count, folds = table.shape
    ranks = stats.rankdata(-table, axis=0).mean(axis=1)
    test, statistic = (
        ("Friedman", stats.friedmanchisquare) if count > 2 else ("Wilcoxon", stats.wilcoxon)
    )
    p = float(statistic(*table).pvalue) if np.ptp(table, axis=0).any() else 1.0
    error = np.sqrt(count * (count + 1) / (12 * folds))
    pairs = [
        (
            names[a],
            names[b],
            float(stats.studentized_range.sf(abs(ranks[a] - ranks[b]) / error, count, np.inf)),
        )
        for a, b in combinations(range(count), 2)
        if count > 2
    ]
    return Ranking(test, p, dict(zip(names, ranks.tolist(), strict=True)), pairs)
