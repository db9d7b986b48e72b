"""Volumes in which only some slices were drawn on."""

import numpy as np

from medquorum.scans.grid import Array, Grid
from medquorum.scans.scan import UNLABELLED

# No lesion is one slice thin and this many slices wide.
_WAFER = 6


def skipping_axis(region: Array, grid: Grid) -> int | None:
    """The axis along which a region breaks off and goes on unchanged, as no anatomy does."""
    spacing = grid.spacing or (1, 1, 1)
    for axis in range(3):
        planes = np.moveaxis(region, axis, 0)
        drawn = _drawn(region, axis)
        if not len(drawn):
            break
        if len(drawn) == 1:
            area = np.count_nonzero(planes[drawn[0]]) * np.prod(spacing) / spacing[axis]
            if len(planes) > 1 and area**0.5 > _WAFER * spacing[axis]:
                return axis
            continue
        gaps = np.flatnonzero(np.diff(drawn) > 1)
        bridged = sum(_alike(planes[drawn[gap]], planes[drawn[gap + 1]]) for gap in gaps)
        if bridged and bridged >= (len(drawn) - 1) / 3:
            return axis
    return None


def mark_undrawn(labels: Array, grid: Grid) -> None:
    """Set the slices that hold no label to UNLABELLED."""
    region = labels > 0
    axis = skipping_axis(region, grid)
    if axis is None:
        # Drawn without gaps, and then in the slices as they were taken.
        spacing = np.array(grid.spacing or (1, 1, 1))
        thick = spacing.max() > 1.2 * np.median(spacing)
        axis = int(spacing.argmax()) if thick else grid.upright.order[0]
    planes = np.moveaxis(labels, axis, 0)
    planes[np.setdiff1d(range(len(planes)), _drawn(region, axis))] = UNLABELLED


def _drawn(region: Array, axis: int) -> Array:
    return np.flatnonzero(region.any(axis=tuple(n for n in range(3) if n != axis)))


def _alike(one: Array, other: Array) -> bool:
    shared = np.count_nonzero(one & other)
    return bool(shared > 0.5 * min(np.count_nonzero(one), np.count_nonzero(other)))
