"""Scoring one case, and summing up many with lesion cases and normal cases kept apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from medquorum.metrics.lesions import untouched
from medquorum.metrics.overlap import overlap_scores
from medquorum.metrics.statistics import RATES, Estimate, mean_of, rate_of
from medquorum.metrics.surface import surface_scores
from medquorum.scans.grid import Array, Grid
from medquorum.scans.scan import UNLABELLED, Mask

FALSE_ALARM_SHARE = 0.001


@dataclass
class CaseScore:
    """`values` holds `false_alarms` for a normal case, and everything else for a lesion case."""

    values: dict[str, float] = field(default_factory=dict)
    lesions: int = 0
    lesions_missed: int = 0


def score_case(truth: Mask, predicted: Mask, labels: Sequence[str], in_mm: bool) -> CaseScore:
    """Scores averaged over the labels that either mask holds. Unlabelled pixels do not count."""
    reference, answer = truth.labels, predicted.labels
    known = reference != UNLABELLED if reference.max() == UNLABELLED else None
    if known is not None:
        reference, answer = reference * known, answer * known
    if not reference.any():
        planes = answer.reshape(-1, *answer.shape[-2:])
        share = max(map(np.count_nonzero, planes)) / planes[0].size
        return CaseScore({"false_alarms": float(share > FALSE_ALARM_SHARE)})
    spacing = truth.grid.spacing if in_mm and truth.grid.spacing else (1.0,) * reference.ndim
    counted = ... if known is None else known
    score = CaseScore()
    by_label = {}
    for label, name in enumerate(labels, 1):
        true, found = reference == label, answer == label
        if true.any() or found.any():
            distances = surface_scores(true, found, spacing, known)
            by_label[name] = overlap_scores(true[counted], found[counted]) | distances
            lesions, missed = untouched(_drawn(true, known), by=_drawn(found, known))
            score.lesions += lesions
            score.lesions_missed += missed
    for metric in next(iter(by_label.values())):
        score.values[metric] = sum(each[metric] for each in by_label.values()) / len(by_label)
    if len(labels) > 1:
        score.values |= {f"dice {name}": each["dice"] for name, each in by_label.items()}
    score.values["dismissed"] = float(not answer.any())
    return score


def score_slices(truth: Mask, predicted: Mask, labels: Sequence[str]) -> dict[int, CaseScore]:
    """Each axial slice that someone drew on or passed as empty, by its place from the feet up."""
    shape, spacing = truth.grid.upright_sizes()
    grid = Grid(tuple(shape[1:]), tuple(spacing[1:]))
    pairs = zip(*(truth.grid.upright.apply(m.labels) for m in (truth, predicted)), strict=True)
    return {
        index: score_case(Mask(true, grid), Mask(found, grid), labels, in_mm=True)
        for index, (true, found) in enumerate(pairs, 1)
        if true.min() != UNLABELLED
    }


def _drawn(region: Array, known: Array | None) -> Array:
    """Without the slices that nobody drew on, so that a lesion stays in one piece."""
    if known is None or region.ndim == 2:
        return region
    return region[np.ix_(*(known.any(axis=others) for others in ((1, 2), (0, 2), (0, 1))))]


def summarise(scores: Sequence[CaseScore], groups: Sequence[int]) -> dict[str, Estimate]:
    """Each metric's mean over the cases that have it. `groups` gives each case's patient."""
    samples: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for score, group in zip(scores, groups, strict=True):
        for metric, value in score.values.items():
            samples[metric].append((value, group))
        for lesion in range(score.lesions):
            samples["lesions_missed"].append((float(lesion < score.lesions_missed), group))
    return {
        metric: (rate_of if metric in RATES else mean_of)([v for v, _ in own], [g for _, g in own])
        for metric, own in samples.items()
    }
