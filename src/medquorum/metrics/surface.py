"""Distances between the borders of two masks."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from medquorum.metrics.statistics import TOLERANCE_MM
from medquorum.scans.grid import Array
from medquorum.scans.resizing import bounds


def surface_scores(
    truth: Array, predicted: Array, spacing: tuple[float, ...], known: Array | None = None
) -> dict[str, float]:
    """Hausdorff and HD95. With either mask empty they are the scan's diagonal, so misses count.

    A volume also gets surface Dice: the share of both borders that is near the other.
    Where a mask meets pixels that are not `known`, it has no border.
    """
    if not truth.any() or not predicted.any():
        diagonal = float(np.linalg.norm(np.multiply(truth.shape, spacing)))
        near = {"surface_dice": 0.0} if truth.ndim == 3 else {}
        return {"hausdorff": diagonal, "hd95": diagonal, **near}
    box = tuple(slice(max(0, s.start - 1), s.stop + 1) for s in bounds(truth | predicted))
    unknown = False if known is None else ~known[box]
    one, other = (_border(mask[box], unknown) * spacing for mask in (truth, predicted))
    both_ways = _distances(one, other), _distances(other, one)
    within = np.concatenate(both_ways) <= TOLERANCE_MM + 1e-6
    return {
        "hausdorff": float(max(distances.max() for distances in both_ways)),
        "hd95": float(max(np.percentile(distances, 95) for distances in both_ways)),
        **({"surface_dice": float(within.mean())} if truth.ndim == 3 else {}),
    }


def _border(mask: Array, unknown: Array | bool) -> Array:
    border = mask & ~ndimage.binary_erosion(mask | unknown)
    return np.argwhere(border if border.any() else mask)


def _distances(border: Array, points: Array) -> Array:
    return np.asarray(KDTree(border, balanced_tree=False).query(points)[0])
