"""The step that moves an outline's border on the scan's own pixels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from medquorum.models.borders import regions, snakes
from medquorum.models.opinion import Opinion
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized

Method = Literal["density", "parzen", "bayes", "kmeans", "em", "svm", "gvf", "vfc"]

_FROM_SEED: dict[str, Callable[[regions.Site], Array]] = {
    "parzen": regions.parzen,
    "bayes": regions.bayes,
    "kmeans": regions.k_means,
    "em": regions.expectation_maximisation,
    "svm": regions.svm,
    "gvf": snakes.gradient_vector_flow,
    "vfc": snakes.vector_field_convolution,
}
_MOST_PIXELS = 60


class Refine(Part):
    """Each label is shrunk by `shrink` to a seed, which grows to at most `reach` beyond it.

    Both are in mm, or in pixels where the scan has no scale. `density` takes no seed, and moves
    only pixels of which the network is unsure. Values count over `window`, or else their range.
    """

    step: Literal["refine"] = "refine"
    method: Method
    shrink: float = Field(default=4, ge=0, le=100)
    reach: float = Field(default=20, gt=0, le=100)
    window: tuple[float, float] | None = None

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        grid = opinion.scan.grid
        spacing = grid.upright_sizes()[1] if opinion.scan.is_volume else grid.spacing or [1.0]
        # Left until each slice is fused, as a whole volume at this resolution would fill memory.
        opinion.refine = partial(self.refined, pixel=spacing[-1])

    def refined(self, outline: Array, plane: Array, pixel: float) -> Array:
        """Labels × rows × columns at any resolution, to the same on the plane's own grid."""
        enlarged = np.array([resized(each, plane.shape) for each in outline])
        total = enlarged.sum(axis=0)
        left, top, width, height = cv2.boundingRect((total > 0.1).view(np.uint8))
        margin = round(min(self.reach / pixel, _MOST_PIXELS)) + 2
        box = np.s_[
            max(0, top - margin) : top + height + margin,
            max(0, left - margin) : left + width + margin,
        ]
        low, high = self.window or (float(plane.min()), float(plane.max()))
        values = ((plane[box].astype(np.float32) - low) / max(high - low, 1e-20)).clip(0, 1)
        own = enlarged[:, *box]
        if self.method == "density":
            moved = _by_density(total[box].clip(0, 1), values, pixel)
            own[:] = (own == own.max(axis=0)) * moved
            return enlarged
        for label in own:
            site = self.site(values, label > 0.5, pixel)
            if site.mask.any() and np.ptp(values[site.near]) and (site.near & ~site.mask).any():
                # Where two labels grow over each other, the network's own choice wins.
                label[:] = _FROM_SEED[self.method](site) * (0.9 + 0.1 * label)
        return enlarged

    def site(self, values: Array, mask: Array, pixel: float) -> regions.Site:
        return regions.Site(
            values, mask, self.shrink / pixel, min(self.reach / pixel, _MOST_PIXELS)
        )


def _by_density(shares: Array, values: Array, pixel: float) -> Array:
    """Unsure pixels lean by their value, about the mean along the border, so its size holds."""
    doubt = shares * (1 - shares)
    weight = float(doubt.sum())
    if not weight:
        return shares
    smooth = cv2.GaussianBlur(values, (0, 0), min(0.6 / pixel, 3))
    border, inside = (float(np.vdot(w, smooth) / w.sum()) for w in (doubt, shares))
    lean = ((smooth - border) * ((inside - border) / ((inside - border) ** 2 + 1e-3))).clip(-1, 1)
    return np.asarray(shares + doubt * (lean - float(np.vdot(doubt, lean)) / weight))
