"""Scoring one case, and summing up many with lesion cases and normal cases kept apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from medquorum.metrics.lesions import untouched
from medquorum.metrics.overlap import overlap_scores
from medquorum.metrics.statistics import Estimate, mean_of, rate_of
from medquorum.metrics.surface import surface_scores
from medquorum.scans.scan import Mask

FALSE_ALARM_SHARE = 0.001

RATES = ("dismissed", "false_alarms", "lesions_missed")


@dataclass
class CaseScore:
    """`values` holds `false_alarms` for a normal case, and everything else for a lesion case."""

    values: dict[str, float] = field(default_factory=dict)
    lesions: int = 0
    lesions_missed: int = 0


def score_case(truth: Mask, predicted: Mask, labels: Sequence[str], in_mm: bool) -> CaseScore:
    """Scores averaged over the labels that either mask holds."""
    if not truth.labels.any():
        share = np.count_nonzero(predicted.labels) / predicted.labels.size
        return CaseScore({"false_alarms": float(share > FALSE_ALARM_SHARE)})
    spacing = truth.grid.spacing if in_mm and truth.grid.spacing else (1.0,) * truth.labels.ndim
    score = CaseScore()
    by_label = {}
    for label, name in enumerate(labels, 1):
        true, found = truth.labels == label, predicted.labels == label
        if true.any() or found.any():
            by_label[name] = overlap_scores(true, found) | surface_scores(true, found, spacing)
            lesions, missed = untouched(true, by=found)
            score.lesions += lesions
            score.lesions_missed += missed
    for metric in next(iter(by_label.values())):
        score.values[metric] = sum(each[metric] for each in by_label.values()) / len(by_label)
    if len(labels) > 1:
        score.values |= {f"dice {name}": each["dice"] for name, each in by_label.items()}
    score.values["dismissed"] = float(not predicted.labels.any())
    return score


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
