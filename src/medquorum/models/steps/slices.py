"""The step that makes any volume into planes of one orientation, spacing and grey scale."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from medquorum.base.machine import in_parallel
from medquorum.models.opinion import Opinion, Planes
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.scans.grid import Array, Grid
from medquorum.scans.intensities import sampled
from medquorum.scans.resizing import resized, restacked
from medquorum.scans.scan import Scan, windowed

Plane = Literal["axial", "coronal", "sagittal"]
PLANES: tuple[Plane, ...] = ("axial", "coronal", "sagittal")

_MOST_ENLARGED = 4


class Slices(Part):
    """Cut an upright volume along `plane`, with pixels of `spacing` mm.

    Slices thinner than `thickness` are averaged up to it, and each is shown with what lies that
    far to either side. Values run over `window` or, without one, over the scan's own range.
    """

    step: Literal["slices"] = "slices"
    plane: Plane
    spacing: float = Field(gt=0)
    thickness: float = Field(gt=0)
    sequences: int = Field(default=1, ge=1, le=16)
    window: tuple[float, float] | None = None

    @property
    def channels(self) -> int:
        return 3 * self.sequences

    def arranged(self, voxels: Array, grid: Grid) -> Array:
        return np.moveaxis(grid.upright.apply(voxels), PLANES.index(self.plane), 0)

    def shape_for(self, shape: list[int], spacing: list[float]) -> tuple[int, ...]:
        """Planes, rows and columns for an upright volume."""
        axis = PLANES.index(self.plane)
        merged = min(1, spacing[axis] / self.thickness)
        planes = max(1, round(shape[axis] * merged)) if merged < 0.75 else shape[axis]
        sides = (
            shape[n] * min(spacing[n] / self.spacing, _MOST_ENLARGED) for n in range(3) if n != axis
        )
        return planes, *(4 * max(1, round(side / 4)) for side in sides)

    def planes(self, scan: Scan) -> Planes:
        axis, (shape, spacing) = PLANES.index(self.plane), scan.grid.upright_sizes()
        count, *size = self.shape_for(shape, spacing)
        volume = self.arranged(scan.pixels, scan.grid)
        windows = [self.window or _own_range(volume[..., n]) for n in range(self.sequences)]

        def plane(voxels: Array) -> Array:
            kind = voxels.dtype if voxels.dtype in (np.int16, np.uint16) else np.float32
            small = resized(np.ascontiguousarray(voxels, kind), tuple(size))
            return np.dstack([windowed(small[..., n], *own) for n, own in enumerate(windows)])

        pixels = restacked(np.array(list(in_parallel(plane, volume))), count)
        gap = spacing[axis] * shape[axis] / count
        return Planes(pixels, axis, reach=min(1, round(self.thickness / gap, 2)), gap=gap)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        opinion.planes = self.planes(opinion.scan)


def _own_range(volume: Array) -> tuple[float, float]:
    """Up to the bright end of the body, however much empty space surrounds it."""
    values = sampled(volume)
    body = values[values > values.mean()]
    return float(np.percentile(values, 0.5)), float(
        np.percentile(body if body.size else values, 99.5)
    )
