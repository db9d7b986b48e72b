"""What one model makes of one scan."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.scans.grid import Array
from medquorum.scans.scan import Region, Scan

_MOST_PROBABILITIES = 10**9


@dataclass(frozen=True, eq=False)
class Planes:
    """8-bit planes × rows × columns × channels, across `axis` of an upright volume.

    With a `reach`, each plane comes between its two neighbours, seen that share of a gap away.
    `gap` is in mm.
    """

    pixels: Array
    axis: int = 0
    reach: float | None = None
    gap: float = 1.0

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

    def around(self, index: int, offsets: Iterable[float], box: Region = np.s_[:, :]) -> Array:
        """The first channel of what lies these many mm from a plane. The ends repeat."""
        part, found = self.pixels[:, *box, 0], []
        for offset in offsets:
            place = min(max(index + offset / self.gap, 0), len(self) - 1)
            below, above, share = part[int(place)], part[math.ceil(place)], place % 1
            found.append(cv2.addWeighted(below, 1 - share, above, share, 0) if share else below)
        return np.array(found)


def _nothing() -> Array:
    return np.empty(0)


@dataclass
class Opinion:
    """Each step fills in more of it.

    `outline` is the model's answer, and `votes` the mean over its views. Both are probabilities
    for each label over the whole scan, at the network's resolution and, for a volume, upright.
    `presence` is the log-odds that each label is there at all, and `say` how much each should
    count, from 0 to 1.

    `wanted` marks the planes that passed a gate. `refine` takes one plane's outline, and the scan's
    own pixels there, to a finer outline. `missing` names the lungs that were not found.

    A classifier gives `probabilities` and `cutoffs` by class, and its heat maps as `outline`.

    `one_view` leaves out a picture's second view. `weight` is what `panel fit` gave the model.
    """

    scan: Scan
    labels: int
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
    wanted: Array | None = None
    refine: Callable[[Array, Array], Array] | None = None
    missing: tuple[str, ...] = ()
    tiled: bool = False
    familiarity: float = 0.0
    weight: float = 1.0
    support: float | None = None

    def blank_planes(self, shape: tuple[int, ...] | None = None) -> Array:
        """Labels × planes × rows × columns of nothing, by default at the planes' size."""
        whole = (self.labels, len(self.planes), *(shape or self.planes.pixels.shape[1:3]))
        if math.prod(whole) > _MOST_PROBABILITIES:
            raise MedquorumError("the scan is too large for its number of labels. Crop the scan")
        return np.zeros(whole, np.float32)

    def take_planes(self, outline: Array) -> None:
        """Make the filled `blank_planes` the answer."""
        self.tiled = True
        upright = np.moveaxis(outline, 1, 1 + self.planes.axis)
        self.outline = self.votes = upright if self.scan.is_volume else outline[:, 0]

    def with_plane(self, outline: Array, pixels: Array) -> "Opinion":
        """As for one plane of the scan, with any refinement done."""
        refined = self.refine(outline, pixels) if self.refine else outline
        return replace(self, outline=refined, refine=None)

    def leaning(self, odds: float) -> "Opinion":
        """That much surer that there is something to outline."""
        return self if self.presence is None else replace(self, presence=self.presence + odds)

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
