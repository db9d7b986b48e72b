"""The step that runs a network over planes of any size and number."""

import math
from collections.abc import Mapping
from itertools import chain, product
from typing import Literal

import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.models.opinion import Opinion
from medquorum.models.runtime import Graph
from medquorum.models.steps.pictures import Scaling, TwoViews
from medquorum.scans.grid import Array

_OVERLAP = 0.2


class Tiles(Scaling, TwoViews):
    """Run a graph on overlapping squares of `size`, and blend them.

    A tile's outline counts as far as the network finds the label present in that tile.
    """

    step: Literal["tiles"] = "tiles"
    size: int = Field(ge=16, le=1024)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        planes = opinion.planes
        outlines = in_parallel(lambda n: self._outline(planes[n], graphs), range(len(planes)))
        first = next(outlines)
        outline = opinion.blank_planes(first.shape[1:])
        if len(first) != len(outline):
            raise MedquorumError("its output does not fit its labels")
        for index, plane in enumerate(chain([first], outlines)):
            outline[:, index] = plane
        opinion.take_planes(outline)

    def _outline(self, plane: Array, graphs: Mapping[str, Graph]) -> Array:
        padded, kept = padded_to(plane, self.size)
        picture = self.normalised(padded).transpose(2, 0, 1)
        sums = weights = np.empty(0)
        for top, left in product(*(tile_starts(side, self.size) for side in padded.shape[:2])):
            tile = picture[:, top : top + self.size, left : left + self.size]
            views, presence = self.views(tile, graphs)
            if presence is not None:
                views = views / (1 + np.exp(-presence.clip(-30, 30)))[..., None, None]
            side = views.shape[-1]
            scale = side / self.size
            if not sums.size:
                weights = np.zeros([math.ceil(n * scale) for n in padded.shape[:2]], np.float32)
                sums = np.zeros((views.shape[1], *weights.shape), np.float32)
            # A tile knows least at its edges.
            ramp = np.minimum(np.arange(side), np.arange(side)[::-1]).astype(np.float32) + 1
            place = np.s_[
                ...,
                (row := int(top * scale)) : row + side,
                (column := int(left * scale)) : column + side,
            ]
            sums[place] += views.mean(axis=0) * np.outer(ramp, ramp)
            weights[place] += np.outer(ramp, ramp)
        rows, columns = (slice(int(s.start * scale), math.ceil(s.stop * scale)) for s in kept)
        return np.asarray(sums / np.maximum(weights, 1))[:, rows, columns]


def padded_to(plane: Array, size: int) -> tuple[Array, list[slice]]:
    """The plane in the middle of at least one tile, and where in that it lies."""
    lacking = [max(0, size - side) for side in plane.shape[:2]]
    margins = [(each // 4 * 2, each - each // 4 * 2) for each in lacking]
    kept = [slice(m[0], m[0] + side) for m, side in zip(margins, plane.shape, strict=False)]
    return np.pad(plane, margins + [(0, 0)] * (plane.ndim - 2)) if any(lacking) else plane, kept


def tile_starts(length: int, size: int) -> list[int]:
    last = max(0, length - size)
    count = math.ceil(last / (size * (1 - _OVERLAP)))
    return [last * n // count // 2 * 2 for n in range(count)] + [last]
