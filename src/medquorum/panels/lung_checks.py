"""Why a lung result should be looked at, however sure the network was."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.padding import padding_of
from medquorum.scans.scan import Mask, Scan

# Of lung against the scan's edge. A tip that only grazes it changes no measure.
_CUT_MM2 = 300
# More than lungs that meet in front of the heart have in common.
_CONTACT_MM2 = 10_000
_LEAST_RATIO = 0.5
_LEAST_WIDTH_MM = 170
_AIR_HU, _TISSUE_HU = -960, -300


def lung_doubts(scan: Scan, mask: Mask, missing: Sequence[str]) -> list[str]:
    """`missing` names the lungs that were not found."""
    labels, voxels = (scan.grid.upright.apply(each) for each in (mask.labels, scan.pixels[..., 0]))
    spacing, some = scan.grid.upright_sizes()[1], voxels[:: max(1, len(voxels) // 6)]
    found = []
    if (lowest := float(some.min())) > _AIR_HU:
        found.append(f"Its values stop at {lowest:.0f} HU. If it was windowed, give the original.")
    if not (areas := np.array([np.count_nonzero(plane[::2, ::2]) for plane in labels])).any():
        return [*found, *_too_narrow(some, spacing)]
    found += [f"No {name} was found." for name in missing]
    if edges := list(_cutting_edges(voxels, labels, spacing)):
        return [
            f"The lungs are cut off at the {' and '.join(edges)} of the scan, so the volumes and "
            "densities are not the patient's.",
            *found,
        ]
    if not np.trim_zeros(areas).all():
        found.append("The lungs break off and go on further up, so slices may be blank.")
    return [*found, *_too_narrow(some, spacing), *_unlike_a_pair(labels[:, ::2], spacing)]


def _too_narrow(planes: Array, spacing: Sequence[float]) -> Iterator[str]:
    solid = np.count_nonzero(planes > _TISSUE_HU, axis=1) * spacing[1] > 20
    if (width := np.count_nonzero(solid, axis=1).max() * spacing[2]) < _LEAST_WIDTH_MM:
        yield f"The body is only {width:.0f} mm wide, so its lungs may be too small for the model."


def _unlike_a_pair(labels: Array, spacing: Sequence[float]) -> Iterator[str]:
    """From every second row."""
    sizes = [int(np.count_nonzero(labels == side)) for side in (1, 2)]
    if 0 < min(sizes) < _LEAST_RATIO * max(sizes):
        yield "One lung is under half the other. Airless lung is left out, so look at that side."
    contact = np.count_nonzero(labels[..., 1:] * labels[..., :-1] == 2)
    if contact * spacing[0] * 2 * spacing[1] > _CONTACT_MM2:
        yield "Right and left run through one lung, so the scan's orientation may be wrong."


def _cutting_edges(voxels: Array, labels: Array, spacing: Sequence[float]) -> Iterator[str]:
    thickness, height, width = spacing
    for edge, order in (("top", -1), ("bottom", 1)):
        # Blank slices are padding, near which a network loses the lungs.
        blank = next((n for n, plane in enumerate(voxels[::order]) if np.ptp(plane)), 0)
        ends = labels[::order][blank : blank + (3 if blank else 1)]
        if max(map(np.count_nonzero, ends)) * height * width > _CUT_MM2:
            yield edge
    outside = padding_of(voxels[:: max(1, len(voxels) // 4)]).view(np.uint8)
    # Far enough in to meet a mask that was made on coarser pixels.
    depth = 2 + round(1.5 / width)
    near, nearer = (cv2.dilate(outside, None, iterations=n) for n in (depth + 1, depth))
    rows, columns = np.nonzero((near > nearer)[1:-1, 1:-1])
    if np.count_nonzero(labels[:, rows, columns]) * thickness * width > _CUT_MM2:
        yield "side"
