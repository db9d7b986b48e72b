"""Each lung's volume and densities, and whether the scan holds all of it."""

from collections.abc import Sequence

import cv2
import numpy as np

from medquorum.base.machine import in_parallel
from medquorum.metrics.lesions import millilitres
from medquorum.scans.grid import Array
from medquorum.scans.resizing import bounds
from medquorum.scans.scan import Mask, Scan

_PER_LUNG = ("volume_ml", "mean_hu", "percent_below_950", "perc15_hu")
_ACQUISITION = ("kernel", "slice_thickness_mm", "contrast")
_DENSITIES = np.arange(-1100, 3072)
# Of lung against the scan's edge. A tip that only grazes it changes no measure.
_CUT_MM2 = 300


def lung_columns(labels: Sequence[str]) -> list[str]:
    own = (f"{measure} {label}" for label in labels for measure in _PER_LUNG)
    return [*_PER_LUNG, *own, *_ACQUISITION]


def measure_lungs(scan: Scan, mask: Mask, labels: Sequence[str]) -> dict[str, float | str | None]:
    """Of all labels together and of each, beside how the scan was made, on which they depend."""
    box = bounds(mask.labels)

    def counted(label: int) -> tuple[Array, Array]:
        histogram, areas = np.zeros(len(_DENSITIES), int), np.zeros(len(mask.labels))
        planes = zip(scan.pixels[box][..., 0], mask.labels[box], strict=True)
        for index, (plane, drawn) in enumerate(planes, box[0].start):
            values = plane[drawn == label].clip(*_DENSITIES[[0, -1]].tolist()) - int(_DENSITIES[0])
            histogram += np.bincount(values.round().astype(int), minlength=len(histogram))
            areas[index] = len(values)
        return histogram, areas

    def measures(histogram: Array, areas: Array) -> list[float | None]:
        if not histogram.any():
            return [0.0, None, None, None]
        shares = histogram / histogram.sum()
        return [
            round(millilitres(areas, mask.grid), 1),
            round(float(shares @ _DENSITIES), 1),
            round(100 * float(shares[_DENSITIES < -950].sum()), 2),
            int(_DENSITIES[np.searchsorted(np.cumsum(shares), 0.15)]),
        ]

    each = list(in_parallel(counted, range(1, len(labels) + 1)))
    together = measures(*(np.sum(own, axis=0) for own in zip(*each, strict=True)))
    made = scan.acquisition
    values = [
        *together,
        *(value for own in each for value in measures(*own)),
        made.kernel or "not stated",
        round(made.thickness or scan.grid.upright_sizes()[1][0], 2),
        made.contrast or "not stated",
    ]
    return dict(zip(lung_columns(labels), values, strict=True))


def edges_cutting(scan: Scan, mask: Mask) -> list[str]:
    """The edges of the scan through which the lungs go on: top, bottom or side."""
    labels, voxels = (scan.grid.upright.apply(each) for each in (mask.labels, scan.pixels[..., 0]))
    thickness, height, width = scan.grid.upright_sizes()[1]
    rows, columns = np.nonzero(_rim(voxels[:: max(1, len(voxels) // 4)]))

    def at_end(order: int) -> float:
        """Blank slices are padding, near which a network loses the lungs."""
        blank = next((n for n, plane in enumerate(voxels[::order]) if np.ptp(plane)), 0)
        ends = labels[::order][blank : blank + (3 if blank else 1)]
        return float(max(map(np.count_nonzero, ends)) * height * width)

    areas = {
        "top": at_end(-1),
        "bottom": at_end(1),
        "side": np.count_nonzero(labels[:, rows, columns]) * thickness * width,
    }
    return [edge for edge, area in areas.items() if area > _CUT_MM2]


def _rim(planes: Array) -> Array:
    """A line just inside the picture, and inside the padding around a round field of view."""
    blank = np.ascontiguousarray((planes == planes[0, 0, 0]).all(axis=0)).view(np.uint8)
    framed = np.pad(blank, 1, constant_values=1)
    pieces = cv2.connectedComponents(framed, connectivity=4)[1]
    outside = (pieces == pieces[0, 0]).view(np.uint8)
    near, nearer = (cv2.dilate(outside, None, iterations=steps) for steps in (3, 2))
    return np.asarray(near > nearer)[1:-1, 1:-1]
