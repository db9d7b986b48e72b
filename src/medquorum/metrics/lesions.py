"""Counting and measuring the separate regions of a mask."""

import cv2
import numpy as np

from medquorum.scans.scan import Array, Mask

MEASUREMENTS = ("lesions", "area_px", "diameter_px", "area_mm2", "diameter_mm")


def measure(mask: Mask) -> dict[str, float | None]:
    """The count of lesions, their total area, and the longest diameter of any one of them."""
    count, diameter = 0, 0.0
    for label in range(1, int(mask.labels.max()) + 1):
        region = (mask.labels == label).view(np.uint8)
        contours, nesting = cv2.findContours(region, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        outer = [contour for n, contour in enumerate(contours) if nesting[0, n, 3] < 0]
        count += len(outer)
        diameter = max([diameter, *map(_diameter, outer)])
    area = int(np.count_nonzero(mask.labels))
    size = mask.grid.spacing[0] if mask.grid.spacing else None
    in_mm = (round(area * size**2, 2), round(diameter * size, 2)) if size else (None, None)
    return dict(zip(MEASUREMENTS, (count, area, round(diameter, 1), *in_mm), strict=True))


def _diameter(contour: Array) -> float:
    hull = cv2.convexHull(contour)[:, 0].astype(np.float32)
    # Contours run through pixel centres, and the lesion reaches half a pixel beyond each.
    return float(np.linalg.norm(hull[:, None] - hull[None], axis=2).max()) + 1


def untouched(regions: Array, by: Array) -> tuple[int, int]:
    """How many separate regions a boolean mask has, and how many of them `by` does not touch."""
    count, numbered = cv2.connectedComponents(regions.view(np.uint8))
    return count - 1, count - 1 - len(np.unique(numbered[regions & by]))
