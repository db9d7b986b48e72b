"""What a scanner or its operator put on a picture."""

import cv2
import numpy as np

from medquorum.scans.resizing import shrunk
from medquorum.scans.scan import Scan

_SIDE = 320
_STROKE = np.ones((3, 3), np.uint8)


def has_colour_overlay(scan: Scan) -> bool:
    """Strong colour on a picture that is mostly grey, as from Doppler or coloured calipers."""
    if scan.pixels.shape[2] == 1:
        return False
    red, green, blue = cv2.split(shrunk(scan.as_8bit(3), _SIDE))
    chroma = cv2.max(cv2.absdiff(red, green), cv2.absdiff(green, blue))
    return bool((chroma < 10).mean() > 0.5 and np.count_nonzero(chroma > 60) > 10)


def has_lettering(scan: Scan) -> bool:
    """Thin strokes far brighter than what is around them, as text and calipers are."""
    grey = shrunk(scan.as_8bit(1)[..., 0], _SIDE)
    standing_out = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, _STROKE)
    return bool(np.count_nonzero(standing_out > 130) > 15)
