"""Distances between the borders of two masks."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from medquorum.scans.scan import Array


def surface_scores(truth: Array, predicted: Array, spacing: tuple[float, ...]) -> dict[str, float]:
    """Hausdorff and HD95. With either mask empty they are the scan's diagonal, so misses count."""
    if not truth.any() or not predicted.any():
        diagonal = float(np.linalg.norm(np.multiply(truth.shape, spacing)))
        return {"hausdorff": diagonal, "hd95": diagonal}
    (box,) = ndimage.find_objects((truth | predicted).view(np.uint8))
    one, other = (_border(mask[box]) * spacing for mask in (truth, predicted))
    both_ways = KDTree(one).query(other)[0], KDTree(other).query(one)[0]
    return {
        "hausdorff": float(max(distances.max() for distances in both_ways)),
        "hd95": float(max(np.percentile(distances, 95) for distances in both_ways)),
    }


def _border(mask: Array) -> Array:
    return np.argwhere(mask & ~ndimage.binary_erosion(mask))
