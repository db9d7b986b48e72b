"""Repeatable ways to cut cases into training and test sides, with classes shared out evenly."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from medquorum.datasets.dataset import Case
from medquorum.scans.grid import Array


def stratum(case: Case) -> str:
    return "" if case.normal else case.entry.facts.label or "outlined"


def folds_of(cases: Sequence[Case], count: int, seed: int = 0) -> list[tuple[Array, Array]]:
    """Each fold's places to train and to test on. A group is never cut."""
    from sklearn.model_selection import StratifiedGroupKFold

    strata, groups = list(map(stratum, cases)), [case.group for case in cases]
    count = min(count, len(set(groups)), max(Counter(strata).values()))
    with warnings.catch_warnings(action="ignore"):
        folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
        return [fold for fold in folds.split(strata, strata, groups) if len(fold[1])]


def share_of(cases: Sequence[Case], share: float, seed: int) -> set[int]:
    """Groups that make up about this share of each class, and never all of one."""
    members = defaultdict(list)
    for case in cases:
        members[case.group].append(case)
    by_class = defaultdict(list)
    for group, own in members.items():
        by_class[Counter(map(stratum, own)).most_common(1)[0][0]].append(group)
    random, chosen = np.random.default_rng(seed), set()
    for _, groups in sorted(by_class.items()):
        count = min(max(1, round(share * len(groups))), len(groups) - 1)
        chosen |= set(random.permutation(groups)[:count].tolist())
    return chosen
