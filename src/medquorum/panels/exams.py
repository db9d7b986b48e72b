"""Members' opinions on labelled cases, kept small so that many panels can be tried on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from medquorum.datasets.label_map import label_key
from medquorum.metrics.classes import auc, lead_at
from medquorum.metrics.overlap import mean_dice
from medquorum.metrics.scoring import FALSE_ALARM_SHARE
from medquorum.models.opinion import Opinion
from medquorum.panels.fit import Thresholds
from medquorum.panels.fusion import quorum
from medquorum.panels.verdict import pooled, standing
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized, resized_labels, slice_of
from medquorum.scans.scan import UNLABELLED, Mask, Scan

# The voting members' weights, by their places.
Seats = dict[int, float]

_SIDE, _TILED_SIDE, _SLICES = 96, 192, 4
# Fewer normal cases cannot show what a gate is worth.
_ENOUGH_NORMALS = 5
_NO_SCAN = Scan.from_array(np.zeros((1, 1), np.uint8))


class Exam(Protocol):
    measure: str

    def marks(self, seats: Seats, thresholds: Thresholds) -> Array:
        """One for each case. Their mean is the `measure`."""

    def skill(self, place: int) -> float:
        """How far a member is above one that learnt from other cases' labels."""

    def can_judge(self, place: int) -> bool:
        """Whether these cases show all that a member is good for."""

    def adjustments(self, seats: Seats) -> list[list[dict[str, Any]]]:
        """For each threshold, the changes to try."""


@dataclass(frozen=True)
class Sheet:
    """A picture or a few slices: their labels, and for each of them every member's opinion."""

    truth: Array
    opinions: list[list[Opinion]]
    normal: bool

    @classmethod
    def of(cls, scan: Scan, mask: Mask, opinions: Sequence[Opinion], normal: bool) -> "Sheet":
        shape = (_TILED_SIDE if any(each.tiled for each in opinions) else _SIDE,) * 2

        def small(opinion: Opinion, outline: Array) -> Opinion:
            if outline[0].size > np.prod(shape):
                outline = np.array([resized(plane, shape) for plane in outline])
            names = ("presence", "say", "familiarity", "support")
            kept = {name: getattr(opinion, name) for name in names}
            return Opinion(_NO_SCAN, len(outline), outline=outline.copy(), **kept)

        if not scan.is_volume:
            truth = resized_labels(mask.labels[scan.region or ()], shape)
            return cls(truth[None], [[small(each, each.outline) for each in opinions]], normal)
        labels = scan.grid.upright.apply(mask.labels)
        drawn = np.flatnonzero(((labels > 0) & (labels != UNLABELLED)).any(axis=(1, 2)))
        spread, anywhere = (np.arange(_SLICES) + 0.5) / _SLICES, np.arange(len(labels))
        pools = (drawn if len(drawn) else anywhere, anywhere)
        places = [int(own[int(share * len(own))]) for own in pools for share in spread]
        return cls(
            np.array([resized_labels(labels[n], shape) for n in places]),
            [
                [small(o, slice_of(o.outline.swapaxes(0, 1), n, len(labels))) for o in opinions]
                for n in places
            ],
            normal,
        )

    def outlined(self, seats: Seats, thresholds: Thresholds, *, gated: bool = True) -> Array:
        def voiced(opinion: Opinion, weight: float) -> Opinion:
            own = replace(opinion, weight=weight, say=opinion.say if gated else None)
            return own.leaning(thresholds.lean)

        voices = ([voiced(own[n], w) for n, w in seats.items()] for own in self.opinions)
        return np.array([quorum(own, self.truth.shape[1:], thresholds.cut) for own in voices])


class OutlineExam:
    measure = "Dice, with a normal case as 1 if it is left blank"

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self._sheets = sheets
        # A lesion can be too small to show at this size.
        self._drawn = [s for s in sheets if ((s.truth > 0) & (s.truth != UNLABELLED)).any()]
        self._has_normals = sum(sheet.normal for sheet in sheets) >= _ENOUGH_NORMALS

    def marks(self, seats: Seats, thresholds: Thresholds) -> Array:
        def mark(sheet: Sheet) -> float:
            answer = sheet.outlined(seats, thresholds)
            if not sheet.normal:
                return mean_dice(sheet.truth, answer)
            return float((answer > 0).mean(axis=(1, 2)).max() <= FALSE_ALARM_SHARE)

        return np.array(list(map(mark, self._sheets)))

    def skill(self, place: int) -> float:
        if not self._drawn:
            return 0
        answers = [each.outlined({place: 1}, Thresholds(), gated=False) for each in self._drawn]
        truths, half = [each.truth for each in self._drawn], len(answers) // 2
        own, others = (
            np.mean(list(map(mean_dice, order, answers)))
            for order in (truths, truths[half:] + truths[:half])
        )
        return float(own - others)

    def can_judge(self, place: int) -> bool:
        return self._has_normals or not self._is_gated(place)

    def adjustments(self, seats: Seats) -> list[list[dict[str, Any]]]:
        gated = self._has_normals and any(map(self._is_gated, seats))
        return [
            [{"lean": odds} for odds in (-1, 1, -2, 2, -4, 4, -6, 6, -9) if gated],
            [{"cut": cut} for cut in (0.4, 0.6, 0.3, 0.7)],
        ]

    def _is_gated(self, place: int) -> bool:
        return self._sheets[0].opinions[0][place].say is not None


class ClassExam:
    """`shares` is members × cases × classes, and `cutoffs` members × classes."""

    measure = "balanced accuracy"

    def __init__(self, labels: Sequence[str], truth: Array, shares: Array, cutoffs: Array) -> None:
        self._labels, self._truth, self._shares, self._cutoffs = labels, truth, shares, cutoffs
        self._worth = len(truth) / (len(set(truth.tolist())) * np.bincount(truth)[truth])

    def marks(self, seats: Seats, thresholds: Thresholds) -> Array:
        right = self._standings(seats, thresholds).argmax(axis=1) == self._truth
        return np.asarray(right * self._worth)

    def skill(self, place: int) -> float:
        def told(label: int) -> float:
            ranks = np.unique(self._shares[place, :, label], return_inverse=True)[1]
            return auc(ranks, self._truth == label, np.ones(len(ranks)))

        return float(np.mean([told(label) for label in np.unique(self._truth)])) - 0.5

    def can_judge(self, place: int) -> bool:
        return True

    def adjustments(self, seats: Seats) -> list[list[dict[str, Any]]]:
        factors = np.exp([-0.4, 0.4, -0.8, 0.8, -1.5, 1.5, -2.5, 2.5]).round(3).tolist()
        names = [label_key(self._labels[label]) for label in np.unique(self._truth)[1:]]
        return [[{"cutoffs": {name: factor}} for factor in factors] for name in names]

    def for_sensitivity(self, seats: Seats, positive: str, sensitivity: float) -> Thresholds:
        label = self._labels.index(positive)
        own = self._standings(seats, Thresholds())[self._truth == label]
        lead = lead_at(np.log(own), label, sensitivity)
        return Thresholds(cutoffs={label_key(positive): float(np.exp(lead))})

    def _standings(self, seats: Seats, thresholds: Thresholds) -> Array:
        shares, cutoffs = (
            pooled(own[list(seats)], "quorum", list(seats.values()))
            for own in (self._shares, self._cutoffs)
        )
        return standing(shares, cutoffs * thresholds.factors(self._labels))
