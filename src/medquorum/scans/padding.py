"""What lies outside a scanner's round field of view."""

import cv2
import numpy as np

from medquorum.scans.grid import Array


def padding_of(planes: Array) -> Array:
    """Where all planes have the corner's value, joined to the edge. It has a frame of one pixel."""
    blank = np.ascontiguousarray((planes == planes[0, 0, 0]).all(axis=0)).view(np.uint8)
    pieces = cv2.connectedComponents(np.pad(blank, 1, constant_values=1), connectivity=4)[1]
    return np.asarray(pieces == pieces[0, 0])
