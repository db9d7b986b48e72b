"""The separate pieces of a volume. Importing SciPy for this would take longer than doing it."""

import cv2
import numpy as np

from medquorum.scans.grid import Array


def pieces_of(region: Array) -> tuple[Array, int]:
    """Each voxel's piece, from 1, and how many there are. Only faces join voxels."""
    count, rows, columns = region.shape
    sheet = np.zeros((count, rows + 1, columns), np.uint8)
    sheet[:, :rows] = region
    total, flat = cv2.connectedComponents(sheet.reshape(-1, columns), connectivity=4)
    patches = flat.reshape(sheet.shape)[:, :rows]
    # One link for each run of voxels that two slices share is enough.
    shared = region[1:] & region[:-1]
    shared[..., 1:] &= ~shared[..., :-1]
    below, above = patches[:-1][shared], patches[1:][shared]
    roots = np.arange(total, dtype=np.int32)
    while not np.array_equal(one := roots[below], other := roots[above]):
        np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(roots, jumped := roots[roots]):
            roots = jumped
    distinct, numbers = np.unique(roots, return_inverse=True)
    return numbers.astype(np.int32).take(patches), len(distinct) - 1
