"""A scan as one picture to look at: itself, or three planes through a volume."""

from collections.abc import Callable

import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.intensities import HOUNSFIELD, sampled
from medquorum.scans.resizing import resized, resized_labels
from medquorum.scans.scan import UNLABELLED, Scan, windowed

_LUNG, _SOFT_TISSUE = (-1100, 300), (-200, 300)
_SIDE = 448


class View:
    """`picture` is RGB, and `cut` shows anything on the scan's grid in the same places.

    A volume's axial, coronal and sagittal planes pass through the bulk of `focus`.
    """

    def __init__(self, scan: Scan, focus: Array | None = None) -> None:
        self._scan = scan
        if not scan.is_volume:
            self.picture = scan.as_8bit(3)
            return
        shape, spacing = scan.grid.upright_sizes()
        self._at = [side // 2 for side in shape]
        voxels, inside = scan.pixels[..., 0], np.empty(0)
        if focus is not None:
            region = (focus > 0) & (focus != UNLABELLED) if focus.max() == UNLABELLED else focus
            if region.any():
                self._at = _fullest(scan.grid.upright.apply(region))
                inside = sampled(voxels)[sampled(region) > 0]
        extent = np.multiply(shape, spacing)
        self._sides = np.maximum(1, np.rint(extent * _SIDE / extent.max())).astype(int).tolist()
        window = window_for(scan, inside)
        grey = self.through(
            scan.grid.upright.apply(voxels),
            lambda plane, size: resized(windowed(plane, *window), size),
        )
        self.picture = np.dstack([grey] * 3)

    def cut(self, labels: Array) -> Array:
        if not self._scan.is_volume:
            return labels
        return self.through(self._scan.grid.upright.apply(labels), resized_labels)

    def through(self, volume: Array, resize: Callable[[Array, tuple[int, ...]], Array]) -> Array:
        """The planes of an upright volume that covers the scan, at any resolution."""
        shape = self._scan.grid.upright_sizes()[0]
        height = max(self._sides[:2])
        panels = []
        for axis in range(3 if shape[0] > 1 else 1):
            index = int((self._at[axis] + 0.5) * volume.shape[axis] / shape[axis])
            plane = volume[(slice(None),) * axis + (index,)]
            size = tuple(side for n, side in enumerate(self._sides) if n != axis)
            # Slices run from the feet up, and pictures from the top down.
            panel = resize(np.ascontiguousarray(plane[::-1] if axis else plane), size)
            above = (height - size[0]) // 2
            panels.append(np.pad(panel, ((above, height - size[0] - above), (0, 4))))
        return np.hstack(panels)


def window_for(scan: Scan, inside: Array) -> tuple[float, float]:
    """The values to show as black and white, given some from within the outline."""
    if scan.units == HOUNSFIELD:
        return _SOFT_TISSUE if inside.size and np.median(inside) > -300 else _LUNG
    low, high = np.percentile(sampled(scan.pixels[..., 0]), [0.5, 99.5]).tolist()
    return low, high


def _fullest(region: Array) -> list[int]:
    first = int(np.argmax([np.count_nonzero(plane) for plane in region]))
    plane = region[first] > 0
    return [first, int(plane.sum(axis=1).argmax()), int(plane.sum(axis=0).argmax())]
