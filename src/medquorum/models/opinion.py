"""What one model makes of one scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class Planes:
    """8-bit planes × rows × columns × channels, across `axis` of an upright volume.

    With a `reach`, each plane comes between its two neighbours, seen that share of a gap away.
    """

    pixels: Array
    axis: int = 0
    reach: float | None = None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> Array:
        own: Array = self.pixels[index]
        if self.reach is None:
            return own
        before, after = (
            (own + (self.pixels[n].astype(np.float32) - own) * self.reach + 0.5).astype(np.uint8)
            if self.reach < 1
            else self.pixels[n]
            for n in (max(index - 1, 0), min(index + 1, len(self) - 1))
        )
        return np.concatenate([before, own, after], axis=2)


def _nothing() -> Array:
    return np.empty(0)


@dataclass
class Opinion:
    """Each step fills in more of it.

    `outline` is the model's answer, and `votes` the mean over its views. Both are probabilities
    for each label over the whole scan, at the network's resolution and, for a volume, upright.
    `presence` is the log-odds that each label is there at all, and `say` how much each should
    count, from 0 to 1.

    A classifier gives `probabilities` and `cutoffs` by class, and its heat maps as `outline`.
    With `one_view` it leaves out the mirror image.
    """

    scan: Scan
    one_view: bool = False
    planes: Planes = field(default_factory=lambda: Planes(_nothing()))
    prepared: Array = field(default_factory=_nothing)
    votes: Array = field(default_factory=_nothing)
    outline: Array = field(default_factory=_nothing)
    presence: Array | None = None
    say: Array | None = None
    probabilities: Array = field(default_factory=_nothing)
    cutoffs: Array = field(default_factory=_nothing)
    features: Array | None = None
    tiled: bool = False
    familiarity: float = 0.0
    support: float | None = None

    def regrouped(self, groups: Sequence[list[int]]) -> "Opinion":
        """With new labels, each of which stands for a group of the old."""
        if groups == [[label] for label in range(len(self.outline))]:
            return self

        def summed(planes: Array) -> Array:
            return np.array([planes[group].sum(axis=0).clip(0, 1) for group in groups])

        def shared(shares: Array) -> Array:
            return summed(shares) / summed(shares).sum() if shares.size else shares

        def highest(values: Array | None) -> Array | None:
            return None if values is None else np.array([values[group].max() for group in groups])

        return replace(
            self,
            votes=summed(self.votes),
            outline=summed(self.outline),
            probabilities=shared(self.probabilities),
            cutoffs=shared(self.cutoffs),
            presence=highest(self.presence),
            say=highest(self.say),
        )
