"""Counting and measuring the separate regions of a mask."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from medquorum.scans.grid import Array, Grid
from medquorum.scans.resizing import bounds
from medquorum.scans.scan import Mask

MEASUREMENTS = ("lesions", "area_px", "diameter_px", "area_mm2", "diameter_mm", "volume_ml")


def measure(mask: Mask) -> dict[str, float | None]:
    """The count of lesions, their total size, and the longest diameter of any one of them.

    In a volume, that is the longest within an axial slice, as RECIST has it.
    """
    if mask.labels.ndim == 3:
        return dict.fromkeys(MEASUREMENTS) | _measure_volume(mask)
    outlines = [outline for region in _regions(mask.labels) for outline in _outlines(region)]
    area, spacing = int(np.count_nonzero(mask.labels)), mask.grid.spacing
    return {
        "lesions": len(outlines),
        "area_px": area,
        "diameter_px": round(_longest(outlines, (1, 1)), 1),
        "area_mm2": round(area * spacing[0] * spacing[1], 2) if spacing else None,
        "diameter_mm": round(_longest(outlines, spacing), 2) if spacing else None,
        "volume_ml": None,
    }


def _measure_volume(mask: Mask) -> dict[str, float | None]:
    spacing = mask.grid.upright_sizes()[1]
    count, diameter = 0, 0.0
    for region in _regions(mask.grid.upright.apply(mask.labels[bounds(mask.labels)])):
        count += _numbered(region)[0]
        outlines = (outline for plane in region for outline in _outlines(plane))
        diameter = max(diameter, _longest(outlines, spacing[1:]))
    volume = round(millilitres(np.array([*map(np.count_nonzero, mask.labels)]), mask.grid), 3)
    return {"lesions": count, "diameter_mm": round(diameter, 2), "volume_ml": volume}


def millilitres(areas: Array, grid: Grid) -> float:
    """From the voxels in each slice as stored."""
    placement = grid.placement
    if placement and placement.depths is not None:
        areas = areas * np.gradient(placement.depths)
    # The determinant allows for a tilted gantry.
    size = abs(np.linalg.det(placement.affine)) if placement else np.prod(grid.upright_sizes()[1])
    return float(areas.sum() * size / 1000)


def _regions(labels: Array) -> Iterator[Array]:
    return (np.equal(labels, label, order="C") for label in range(1, int(labels.max()) + 1))


def _outlines(region: Array) -> list[Array]:
    contours, nesting = cv2.findContours(
        region.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    return [contour for n, contour in enumerate(contours) if nesting[0, n, 3] < 0]


def _longest(outlines: Iterable[Array], spacing: Sequence[float]) -> float:
    hulls = (cv2.convexHull(outline)[:, 0] * np.array(spacing[::-1], float) for outline in outlines)
    spans = [float(np.linalg.norm(hull[:, None] - hull[None], axis=2).max()) for hull in hulls]
    # Contours run through pixel centres, and the lesion reaches half a pixel beyond each.
    return max(spans) + min(spacing) if spans else 0.0


def _numbered(region: Array) -> tuple[int, Array]:
    """How many separate parts there are, and each pixel's. Touching at a corner joins them."""
    if region.ndim == 2:
        count, numbered = cv2.connectedComponents(np.ascontiguousarray(region).view(np.uint8))
        return count - 1, numbered
    from scipy import ndimage

    numbered, count = ndimage.label(region, np.ones((3, 3, 3)))
    return count, numbered


def untouched(regions: Array, by: Array) -> tuple[int, int]:
    """How many separate regions a boolean mask has, and how many of them `by` does not touch."""
    box = bounds(regions)
    count, numbered = _numbered(regions[box])
    return count, count - int(np.count_nonzero(np.bincount(numbered[by[box]], minlength=1)[1:]))
