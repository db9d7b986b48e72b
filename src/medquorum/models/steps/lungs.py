"""The steps that know what lungs are. Their labels are the right lung and the left."""

from collections.abc import Mapping
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.models.opinion import Opinion
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.scans.grid import Array
from medquorum.scans.padding import padding_of
from medquorum.scans.pieces import pieces_of
from medquorum.scans.resizing import bounds
from medquorum.scans.sides import SIDES, by_side, midline

# Of a piece's size, under which a patch of the other side in it is a slip.
_STRAY = 0.03
# A piece of this many times the least volume is too large to drop for doubt alone.
_LARGE = 50
# The probability that a voxel gets on joining.
_JOINED = 0.75
# Of 255. What is no brighter holds no tissue at all, as in the airways.
_GAS = 4
# Holes up to this size in a slice are vessels, and belong to the lung.
_VESSEL_MM2 = 100


class Threshold(Part):
    """All that is darker than `level`, of 255, and not open to the outside, with holes filled."""

    step: Literal["threshold"] = "threshold"
    level: int = Field(ge=1, le=255)

    def enclosed(self, planes: Array) -> Array:
        found = np.zeros(planes.shape[:3], np.uint8)
        for plane, own in zip(planes, found, strict=True):
            dark = np.pad(plane[..., 0] < self.level, 1, constant_values=True).view(np.uint8)
            cv2.floodFill(dark, None, (0, 0), 0)
            contours, _ = cv2.findContours(dark, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(own, contours, -1, 1, cv2.FILLED, offset=(-1, -1))
        return found.view(bool)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        planes = opinion.planes.pixels
        sides = by_side(self.enclosed(planes), midline(planes[..., 0] >= self.level))
        outline = opinion.blank_planes()
        outline[0], outline[1] = sides == 1, sides == 2
        opinion.take_planes(outline)


class Lungs(Part):
    """Keep the pieces that make up the lungs in three dimensions, and have them measured as such.

    Voxels that are `dark`, of 255, join a piece even at a `faint` probability, as in a recess
    that looks like gas on its own slice. A piece stays if the network is `sure` of its core on
    average, and the core holds `least_ml` and `least_share` of the largest on its side. Bowel gas
    and stray air fail one of these.
    """

    step: Literal["lungs"] = "lungs"
    dark: int = Field(default=100, ge=0, le=255)
    faint: float = Field(default=0.01, gt=0, le=0.5)
    sure: float = Field(default=0.8, ge=0, le=1)
    least_ml: float = Field(default=6, ge=0)
    least_share: float = Field(default=0.1, ge=0, le=1)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        shape = opinion.outline.shape
        if opinion.planes.axis or shape != (2, *opinion.planes.pixels.shape[:3]):
            raise MedquorumError("its output is not a right and a left lung on axial planes")
        extent = np.multiply(*opinion.scan.grid.upright_sizes())
        voxel = extent / shape[1:]
        box = bounds(
            np.array([r + left > self.faint for r, left in zip(*opinion.outline, strict=True)])
        )
        right, left = opinion.outline[:, *box]
        total, on_left = (right + left).clip(0, 1), left > right
        _fill_vessels(total, on_left, _VESSEL_MM2 / voxel[1:].prod())
        levels = opinion.planes.pixels[..., 0]
        if not levels[0, 0, 0]:
            total *= ~padding_of(levels)[1:-1, 1:-1][box[1:]]
        core, airy = total > 0.5, (levels[box] > _GAS) & (levels[box] < self.dark)
        found = core | ((total > self.faint) & airy)
        pieces, count = pieces_of(found)
        numbers = pieces[core]
        sizes, shares, lefts = (
            np.bincount(numbers, weights, count + 1)
            for weights in (None, total[core], on_left[core])
        )
        # A thin slab holds only part of each piece.
        least = 1000 * self.least_ml / voxel.prod() * min(1, extent[0] / 60)
        sound = (sizes >= least) & ((shares >= self.sure * sizes) | (sizes >= _LARGE * least))
        by_sides = np.array([sizes - lefts, lefts]) * sound
        largest = by_sides.max(axis=1, keepdims=True)
        kept = ((by_sides > 0) & (by_sides >= self.least_share * largest)).any(axis=0)
        for number in np.flatnonzero(kept):
            place = bounds(piece := pieces == number)
            _settle_sides(piece[place], on_left[place])

        total[found & ~core] = _JOINED
        # The fringe under a half places the border between pixels, and takes its lung's side.
        sides = kept.take(pieces) * (1 + on_left.view(np.uint8))
        opinion.missing = tuple(name for n, name in enumerate(SIDES, 1) if n not in sides)
        sides = np.where(found, sides, _spread(sides))
        outline: Array = np.zeros(shape, np.float32)
        outline[0][box], outline[1][box] = total * (sides == 1), total * (sides == 2)
        opinion.outline = outline


def _fill_vessels(total: Array, on_left: Array, most_pixels: float) -> None:
    for shares, sides in zip(total, on_left, strict=True):
        contours, nesting = cv2.findContours(
            (shares > 0.5).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        for number, contour in enumerate(contours):
            if nesting[0, number, 3] >= 0 and cv2.contourArea(contour) < most_pixels:
                column, row = contour[0, 0]
                cv2.drawContours(shares, [contour], 0, 1, cv2.FILLED)
                cv2.drawContours(
                    sides.view(np.uint8), [contour], 0, int(sides[row, column]), cv2.FILLED
                )


def _spread(labels: Array) -> Array:
    """One voxel further each way."""
    planes: Array = np.array([cv2.dilate(plane, None) for plane in labels])
    np.maximum(planes[1:], labels[:-1], out=planes[1:])
    np.maximum(planes[:-1], labels[1:], out=planes[:-1])
    return planes


def _settle_sides(piece: Array, on_left: Array) -> None:
    """A lung is in one piece, so a patch of one side amid the other belongs to the other."""
    size = np.count_nonzero(piece)
    if np.count_nonzero(piece & on_left) in (0, size):
        return
    for side in (True, False):
        patches = pieces_of(own := piece & (on_left == side))[0][own]
        sizes = np.bincount(patches, minlength=1)
        on_left[own] = ((sizes == sizes.max()) & (sizes > _STRAY * size))[patches] == side
