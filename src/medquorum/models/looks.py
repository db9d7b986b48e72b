"""A coarse summary of the training images, to refuse pictures of another kind altogether."""

from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from medquorum.models.part import Part
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Scan

_SIDE = 128
_BLACK = 8
_COLOUR = 1

# For each measure, below and above the training range: how far is plainly other, and in what words.
_MEASURES = (
    ((0.35, "it is much darker"), (0.35, "it is much brighter")),
    ((0.6, "it has no colour"), (0.25, "it is in colour")),
    ((0.55, "its texture is different"), (0.9, "its texture is different")),
    ((0.6, "its tones are different"), (0.6, "it is nearly all one tone")),
    ((0.35, "it is dark marks on a light ground"), (1.2, "it is light marks on a dark ground")),
)

_Values = Annotated[list[float], Field(min_length=len(_MEASURES), max_length=len(_MEASURES))]


class Looks(Part):
    """The range of each measure over the middle 95% of the training images."""

    low: _Values
    high: _Values

    @classmethod
    def of(cls, measures: Sequence[Array]) -> "Looks":
        low, high = np.quantile(measures, [0.025, 0.975], axis=0).round(2).tolist()
        return cls(low=low, high=high)

    @classmethod
    def spanning(cls, several: Sequence["Looks"]) -> "Looks":
        low = np.min([each.low for each in several], axis=0).tolist()
        return cls(low=low, high=np.max([each.high for each in several], axis=0).tolist())

    def excess(self, measures: Array) -> Array:
        """How far each measure is below or above its range, where 1 is plainly other."""
        beyond = measures - np.clip(measures, self.low, self.high)
        below, above = np.array([(less[0], more[0]) for less, more in _MEASURES]).T
        excess = beyond / np.where(beyond > 0, above, below)
        # Pale pictures widen the range of colour, but even they are not quite grey.
        if not measures[_COLOUR] and self.low[_COLOUR] > 0.02 and self.high[_COLOUR] > 0.9:
            excess[_COLOUR] = min(excess[_COLOUR], -1.1)
        return np.asarray(excess)


def unlike(scan: Scan, summaries: Sequence[Looks | None]) -> str | None:
    """How a picture plainly differs from every one of the summaries, if it does."""
    known = [summary for summary in summaries if summary]
    if scan.is_volume or len(known) < len(summaries):
        return None
    measures = look_of(scan)
    excess = min((summary.excess(measures) for summary in known), key=np.linalg.norm)
    if np.linalg.norm(excess) <= 1:
        return None
    worst = int(np.abs(excess).argmax())
    return _MEASURES[worst][int(excess[worst] > 0)][1]


def look_of(scan: Scan) -> Array:
    """Brightness, colour, direction of grain, flatness and polarity, without black borders."""
    pixels = resized(scan.as_8bit(scan.pixels.shape[2]), (_SIDE, _SIDE))
    grey = pixels[..., 0] if pixels.shape[2] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    lit = grey > _BLACK
    if lit.mean() < 0.02:
        return np.array([0, 0, 0, 1.0, 0])
    tones = np.bincount(grey[lit], minlength=256) / np.count_nonzero(lit)
    brightness = np.searchsorted(np.cumsum(tones), 0.5) / 255
    flatness = np.convolve(tones, np.ones(13), "same").max()
    colour = 0.0
    if pixels.shape[2] == 3:
        red, green, blue = np.moveaxis(pixels[lit].astype(np.int16), 1, 0)
        # A scanner's tint is warm or cool, which leaves green between the others. Stains do not.
        between = np.clip(green, np.minimum(red, blue), np.maximum(red, blue))
        colour = float(np.mean(np.abs(green - between) > 5))
    plane = grey.astype(np.float32)
    down, across = (np.minimum(np.abs(np.diff(plane, 2, axis)), 40).mean() + 0.3 for axis in (0, 1))
    # Squashing a wide picture into a square sharpens its grain across.
    rows, columns = scan.grid.shape
    direction = np.log(down / across) + 0.5 * np.log(columns / rows)
    detail = (plane - cv2.medianBlur(grey, 5))[lit].clip(-40, 40)
    polarity = np.mean(detail * np.abs(detail)) / (np.mean(detail**2) + 1)
    return np.array([brightness, colour, direction, flatness, polarity])
