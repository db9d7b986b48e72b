"""Telling a right lung from a left one by where they lie."""

import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.pieces import pieces_of

SIDES = ["right lung", "left lung"]

_MOST_EROSIONS = 8


def midline(tissue: Array) -> float:
    """The column with half of an upright body on either side."""
    amounts = np.cumsum(np.count_nonzero(tissue, axis=(0, 1)))
    return float(np.searchsorted(amounts, amounts[-1] / 2))


def by_side(lungs: Array, middle: float) -> Array:
    """An upright mask of both lungs as 1 right and 2 left. Where they touch, its neck is cut."""
    from scipy import ndimage

    core, on_left = lungs, np.arange(lungs.shape[2]) > middle
    seeds = lungs * (1 + on_left).astype(np.uint8)
    for _ in range(_MOST_EROSIONS):
        pieces, count = pieces_of(core)
        if not count:
            break
        sizes = np.bincount(pieces.ravel())
        left = np.bincount(pieces[..., on_left].ravel(), minlength=count + 1) / sizes.clip(1)
        if not ((np.abs(left - 0.5) < 0.35) & (sizes > 0.2 * sizes[1:].sum()))[1:].any():
            seeds = np.where(core, (1 + (left > 0.5)).astype(np.uint8)[pieces], 0)
            break
        core = ndimage.binary_erosion(core, border_value=1)
    if np.array_equal(seeds > 0, lungs):
        return np.asarray(seeds, np.uint8)
    # Growing back within the mask follows a thin tongue of lung to its own side.
    for _ in range(3 * _MOST_EROSIONS):
        seeds = np.where((seeds == 0) & lungs, ndimage.maximum_filter(seeds, 3), seeds)
    return np.asarray(np.where((seeds == 0) & lungs, 1 + on_left, seeds), np.uint8)
