"""A mask's surface as triangles, in the patient's millimetres."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medquorum.base.files import write_bytes
from medquorum.scans.grid import Array
from medquorum.scans.overlay import COLOURS
from medquorum.scans.resizing import bounds, resized, restacked
from medquorum.scans.scan import Mask

# Cells that a label fills. A lung gets about 3 mm.
_CELLS = 70_000
_HALF = 127.5


@dataclass(frozen=True)
class Mesh:
    """`points` run towards left, back and head, and each has an RGB colour."""

    points: Array
    triangles: Array
    colours: Array

    def write(self, path: Path) -> None:
        """As binary PLY."""
        points = np.rec.fromarrays([self.points, self.colours], "3<f4,3u1")
        faces = np.rec.fromarrays([np.full(len(self.triangles), 3), self.triangles], "u1,3<i4")
        header = [
            *("ply", "format binary_little_endian 1.0", "comment SPACE=LPS"),
            f"element vertex {len(points)}",
            *(f"property float {axis}" for axis in "xyz"),
            *(f"property uchar {colour}" for colour in ("red", "green", "blue")),
            f"element face {len(faces)}",
            *("property list uchar int vertex_indices", "end_header", ""),
        ]
        data = "\n".join(header).encode() + points.tobytes() + faces.tobytes()
        write_bytes(path, data, durable=False)


def mesh_of(mask: Mask) -> Mesh:
    """One closed surface for each label of a volume."""
    placement, spacing = mask.grid.placement, np.array(mask.grid.spacing or (1.0,) * 3)
    affine = placement.affine if placement else np.eye(4)[[2, 1, 0, 3]] * [*spacing, 1]
    outer = bounds(mask.labels)
    labels = mask.labels[outer]
    points, triangles, colours = [np.empty((0, 3))], [np.empty((0, 3), int)], [np.empty((0, 3))]
    for label in range(1, int(labels.max()) + 1):
        box = bounds(region := labels == label)
        sides = np.array(region[box].shape)
        extent = sides * spacing
        # Scattered small lesions would vanish in cells that suit their joint extent.
        cell = (max(1, np.count_nonzero(region)) * spacing.prod() / _CELLS) ** (1 / 3)
        shape = np.minimum(sides, np.ceil(extent / cell)).astype(int).tolist()
        planes = [resized(plane * np.uint8(255), tuple(shape[1:])) for plane in region[box]]
        own, faces = _surface_net(np.pad(restacked(np.array(planes), shape[0]), 1))
        corner = [a.start + b.start for a, b in zip(outer, box, strict=True)]
        indexes = (own - 0.5) * sides / shape - 0.5 + corner
        if placement and placement.depths is not None:
            slices = range(len(placement.depths))
            indexes[:, 0] += np.interp(indexes[:, 0], slices, placement.depths - slices)
        triangles.append(faces[:, :: int(np.sign(np.linalg.det(affine)))] + sum(map(len, points)))
        points.append(indexes @ affine[:3, :3].T + affine[:3, 3])
        colours.append(np.tile(COLOURS[(label - 1) % len(COLOURS)], (len(own), 1)))
    return Mesh(*map(np.concatenate, (points, triangles, colours)))


def _surface_net(field: Array) -> tuple[Array, Array]:
    """Gibson's surface nets: a point in each cell that the surface crosses, a quad at each edge."""
    inside, steps = field > _HALF, np.eye(3, dtype=int)
    crossings, quads = [], []
    for axis, along in enumerate(steps):
        starts = np.argwhere(np.diff(inside, axis=axis))
        first, last = (field[*ends.T].astype(float) for ends in (starts, starts + along))
        crossings.append(starts + np.outer((_HALF - first) / (last - first), along))
        one, other = steps[axis - 2], steps[axis - 1]
        around = starts[:, None] - [0 * one, one, one + other, other]
        cells = np.ravel_multi_index(tuple(np.moveaxis(around, 2, 0)), field.shape)
        quads.append(np.where((first > _HALF)[:, None], cells, cells[:, ::-1]))
    corners = np.unique(np.concatenate(quads).ravel(), return_inverse=True)[1]
    sums = [np.bincount(corners, each.repeat(4)) for each in np.concatenate(crossings).T]
    triangles = corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return np.column_stack(sums) / np.bincount(corners)[:, None], triangles
