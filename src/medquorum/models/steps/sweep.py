"""The steps that take a volume's planes whole, one after another."""

from collections.abc import Mapping
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.models.opinion import Opinion
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.models.steps.pictures import Prepare, Scaling
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Region, Scan

# The trial run is at this size, and so speaks for every scan.
LARGEST_PLANE = 512

_STRIDE, _MARGIN = 32, 4
_DARK = 70


class SliceGate(Part):
    """Let a classifier of two classes pick the planes that later steps look at: its second."""

    step: Literal["slice-gate"] = "slice-gate"
    graph: str
    prepare: Prepare

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        def passes(plane: Array) -> bool:
            picture = self.prepare.normalised(self.prepare.pixels(Scan.from_array(plane)))
            without, within = graphs[self.graph](picture.transpose(2, 0, 1)[None])["scores"][0]
            return bool(within > without)

        opinion.wanted = np.array(list(in_parallel(passes, opinion.planes.pixels)))


class Sweep(Scaling):
    """Run a graph on each plane, with what lies `offsets` mm along the volume as its channels.

    It sees the body without the dark around it or, with a `size`, the plane stretched to a square.
    """

    step: Literal["sweep"] = "sweep"
    graph: str
    offsets: list[Annotated[float, Field(ge=-100, le=100)]] = Field(min_length=1, max_length=15)
    size: int | None = Field(default=None, ge=16, le=1024)

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        planes = opinion.planes
        outline = opinion.blank_planes()

        def run(index: int) -> None:
            box = np.s_[:, :] if self.size else _body_box(planes.pixels[index, ..., 0])
            seen = planes.around(index, self.offsets, box)
            shape = seen.shape[1:]
            if self.size:
                seen = resized(seen, (len(seen), self.size, self.size))
            elif max(shape) > LARGEST_PLANE:
                raise MedquorumError("the scan is wider than it can take. Check the voxel size")
            else:
                seen = np.pad(seen, [(0, 0), *((0, -side % _STRIDE) for side in shape)])
            (found,) = graphs[self.graph](self.normalised(seen)[None])["outline"]
            if found.shape != (len(outline), *seen.shape[1:]) or not np.isfinite(found).all():
                raise MedquorumError("its output does not fit its labels")
            if self.size:
                found = resized(found, (len(found), *shape))
            outline[:, index, box[0], box[1]] = found[:, : shape[0], : shape[1]].clip(0, 1)

        wanted = [n for n in range(len(planes)) if opinion.wanted is None or opinion.wanted[n]]
        list(in_parallel(run, wanted))
        opinion.take_planes(outline)


def _body_box(plane: Array) -> Region:
    """Around the large things that are not dark. A couch's shell is small beside a body."""
    pieces = cv2.connectedComponentsWithStats((plane > _DARK).view(np.uint8))[2][1:]
    if not len(pieces):
        return np.s_[:_STRIDE, :_STRIDE]
    large = pieces[pieces[:, 4] > 0.15 * pieces[:, 4].max()]
    (left, top), (right, bottom) = large[:, :2].min(0), (large[:, :2] + large[:, 2:4]).max(0)
    return np.s_[
        max(0, top - _MARGIN) : bottom + _MARGIN,
        max(0, left - _MARGIN) : right + _MARGIN,
    ]
