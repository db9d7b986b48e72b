"""Each lung's volume and densities."""

from collections.abc import Sequence

import numpy as np

from medquorum.base.machine import in_parallel
from medquorum.metrics.lesions import millilitres
from medquorum.scans.grid import Array
from medquorum.scans.resizing import bounds
from medquorum.scans.scan import Mask, Scan

_PER_LUNG = ("volume_ml", "mean_hu", "percent_below_950", "perc15_hu")
_ACQUISITION = ("kernel", "slice_thickness_mm", "contrast")
_DENSITIES = np.arange(-1100, 3072)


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
