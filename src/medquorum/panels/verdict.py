"""Classifiers' opinions as one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from medquorum.models.opinion import Opinion
from medquorum.panels.fusion import average
from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan

REVIEW_BELOW = 0.7


def standing(probabilities: Array, cutoffs: Array) -> Array:
    """Each class's share of the case once its cut-off is allowed for. The highest wins."""
    ratios = probabilities / cutoffs
    return np.asarray(ratios / ratios.sum(axis=-1, keepdims=True))


def pooled(shares: Array, fusion: str, weights: Sequence[float]) -> Array:
    """Members × classes as one. Averaging log-odds stays calibrated where a mean grows timid."""
    together = (
        np.exp(np.average(np.log(shares), 0, weights))
        if fusion == "quorum"
        else shares.mean(axis=0)
    )
    return np.asarray(together / together.sum(axis=-1, keepdims=True))


def heat_map(picture: Array, heat: Array) -> Array:
    """An RGB picture beside itself in grey, under colours for `heat` from 0 to 1, or none below."""
    colours = cv2.applyColorMap((255 * heat.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    grey = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    tinted = cv2.addWeighted(grey, 0.45, colours[..., ::-1].copy(), 0.55, 0)
    return np.hstack([picture, np.where(heat[..., None] < 0, grey, tinted)])


@dataclass(frozen=True, eq=False)
class Verdict:
    """A panel's class for one picture. `unlike` is as on a `Result`.

    `adjustment` multiplies the members' cut-offs.
    """

    scan: Scan
    labels: Sequence[str]
    opinions: Sequence[Opinion]
    fusion: str
    unlike: str | None = None
    adjustment: Array | float = 1.0

    @cached_property
    def shares(self) -> Array:
        return pooled(
            np.array([opinion.probabilities for opinion in self.opinions]),
            self.fusion,
            self._weights,
        )

    @cached_property
    def cutoffs(self) -> Array:
        own = np.array([opinion.cutoffs for opinion in self.opinions]) * self.adjustment
        return pooled(own, self.fusion, self._weights)

    @cached_property
    def winner(self) -> int:
        together = standing(self.shares, self.cutoffs)
        if self.fusion == "majority":
            # A share is under one vote, so it only breaks ties.
            together += np.bincount(self.votes, minlength=len(self.labels))
        return int(together.argmax())

    @property
    def label(self) -> str:
        return self.labels[self.winner]

    @property
    def probability(self) -> float:
        return float(self.shares[self.winner])

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.labels, self.shares.tolist(), strict=True))

    @property
    def agreement(self) -> float:
        """The members' mean standing of the winning class."""
        return float(np.average(self._standings[:, self.winner], weights=self._weights))

    @property
    def doubts(self) -> list[str]:
        found = [f"It is unlike the training images: {self.unlike}."] if self.unlike else []
        against = sum(vote != self.winner for vote in self.votes)
        if 3 * against >= len(self.votes):
            found.append(f"It is disputed by {against} of {len(self.votes)} members.")
        elif self.agreement < REVIEW_BELOW:
            found.append("The class is in doubt.")
        return [*found, *self.scan.doubts]

    @property
    def message(self) -> str:
        return " ".join(self.doubts)

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    def heat_map(self) -> Array:
        """On the scan's grid, from 0 to 1: how much each place speaks for the winning class."""
        planes = (opinion.outline[self.winner] for opinion in self.opinions)
        shape = self.opinions[0].scan.grid.shape
        return self.scan.framed(average(planes, self._weights, shape))

    def overlay(self) -> Array:
        return heat_map(self.scan.as_8bit(3), self.heat_map())

    @cached_property
    def votes(self) -> list[int]:
        return list(self._standings.argmax(axis=1).tolist())

    @cached_property
    def _standings(self) -> Array:
        return np.array(
            [standing(o.probabilities, o.cutoffs * self.adjustment) for o in self.opinions]
        )

    @property
    def _weights(self) -> list[float]:
        return [opinion.weight for opinion in self.opinions]
