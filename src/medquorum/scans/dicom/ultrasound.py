"""The part of an ultrasound frame that shows tissue, and its scale."""

from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from medquorum.scans.scan import Region

_TWO_DIMENSIONAL, _TISSUE, _CENTIMETRES = 1, 1, 3
_CORNERS = ("MinY0", "MinX0", "MaxY1", "MaxX1")


@dataclass(frozen=True)
class Imaging:
    region: Region | None
    spacing: tuple[float, float] | None
    doubts: tuple[str, ...] = ()


def imaging_region(tags: Dataset) -> Imaging | None:
    """Side-by-side views count as one region. Traces, spectra and grey bars are left outside."""
    views = [
        each
        for each in tags.SequenceOfUltrasoundRegions
        if each.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
        and all(isinstance(each.get(f"RegionLocation{corner}"), int) for corner in _CORNERS)
    ]
    views = [each for each in views if each.get("RegionDataType") == _TISSUE] or views
    if not views:
        return None
    corners = np.array([[each.get(f"RegionLocation{c}") for c in _CORNERS] for each in views])
    (top, left), (bottom, right) = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
    rows, columns = tags.Rows, tags.Columns
    shrunk = bottom > rows and right > columns
    if shrunk or min(bottom, rows) - top < 8 or min(right, columns) - left < 8:
        doubt = (
            "Its imaging region does not fit its pixels, so it was neither cropped nor measured."
        )
        return Imaging(None, None, (doubt,))
    scales = {_scale(each) for each in views}
    region = (
        slice(int(top), min(int(bottom) + 1, rows)),
        slice(int(left), min(int(right) + 1, columns)),
    )
    return Imaging(region, scales.pop() if len(scales) == 1 else None)


def _scale(view: Dataset) -> tuple[float, float] | None:
    down, across = (abs(view.get(f"PhysicalDelta{axis}") or 0) for axis in "YX")
    units = {view.get(f"PhysicalUnits{axis}Direction") for axis in "YX"}
    known = units == {_CENTIMETRES} and 0 < down * across < np.inf
    return (round(10 * down, 9), round(10 * across, 9)) if known else None
