"""Outlines drawn on a scan."""

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.scan import UNLABELLED

Colour = tuple[int, int, int]

# Okabe and Ito's palette, which stays distinct with colour blindness.
COLOURS: tuple[Colour, ...] = (
    (230, 159, 0),
    (86, 180, 233),
    (204, 121, 167),
    (240, 228, 66),
    (0, 114, 178),
    (213, 94, 0),
)
TRUTH_COLOUR: Colour = (0, 200, 145)


def colour_of(label: int) -> Colour:
    return COLOURS[(label - 1) % len(COLOURS)]


def outlined(rgb: Array, labels: Array, colour: Colour | None = None) -> Array:
    """A copy of an RGB picture with each label's border drawn, in its own colour or one for all."""
    canvas = rgb.copy()
    thickness = max(1, round(min(labels.shape) / 220))
    if (highest := int(labels.max())) == UNLABELLED:
        highest = int(labels.max(where=labels != UNLABELLED, initial=0))
    for label in range(1, highest + 1):
        region = (labels == label).view(np.uint8)
        contours, _ = cv2.findContours(region, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(canvas, contours, -1, colour or colour_of(label), thickness)
    return canvas
