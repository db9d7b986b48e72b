"""What all forms of drawing have in common: named regions on a scan's grid."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan

MAX_LABELS = 64

# Each region by its name, value or colour, filled in only when it is called for.
Regions = list[tuple[str, Callable[[], Array]]]


class MaskSizeError(MedquorumError):
    """A mask that does not lie on its image's grid."""


@dataclass(frozen=True)
class Drawing(ABC):
    """`partial` says that a region which is not listed was not drawn, rather than not there.

    `for_planning` says that it mixes organs, margins and helpers, of which few are worth learning.
    """

    files: tuple[Path, ...]
    partial: ClassVar[bool] = False
    for_planning: ClassVar[bool] = False

    @abstractmethod
    def regions(self, scan: Scan) -> Regions: ...

    def naming(self) -> object:
        """Whatever decides the regions' names besides the files."""
        return None

    def misfit(self, size: object, scan: Scan) -> MaskSizeError:
        return MaskSizeError(
            f"Mask {self.files[0]} is {size}, but its image {scan.source} is {scan.grid}. "
            "Export the mask at the size of its image."
        )

    def elsewhere(self, scan: Scan) -> MaskSizeError:
        return MaskSizeError(
            f"Mask {self.files[0]} lies elsewhere in the patient than its image {scan.source}. "
            "Export the mask from that image."
        )


@dataclass(frozen=True)
class Renamed(Drawing):
    """Values under the names that a dataset gives them."""

    drawing: Drawing
    names: Mapping[str, str]

    def naming(self) -> object:
        return self.names

    def regions(self, scan: Scan) -> Regions:
        return [(self.names.get(name, name), fill) for name, fill in self.drawing.regions(scan)]


@dataclass(frozen=True)
class Structure(Drawing):
    """A file that holds one structure, and is named after it. One that holds more keeps those."""

    drawing: Drawing
    name: str
    partial = True

    def naming(self) -> object:
        return self.name

    def regions(self, scan: Scan) -> Regions:
        found = self.drawing.regions(scan) or [("", partial(np.zeros, scan.grid.shape, bool))]
        binary = len(found) == 1 and found[0][0] in ("", "1", "255")
        return [(self.name, found[0][1])] if binary else found


def regions_in(codes: Array, names: Mapping[int, str]) -> Regions:
    return [(name, partial(np.equal, codes, code)) for code, name in names.items()]


def painted(scan: Scan, regions: Regions, number_of: Callable[[str], int]) -> Array:
    """The number of the label at each pixel. Where regions overlap, the smaller lies on top."""
    layers = []
    for name, fill in regions:
        if number := number_of(name):
            region = fill()
            layers.append((np.count_nonzero(region), number, np.packbits(region)))
    labels = np.zeros(scan.grid.shape, np.uint8)
    for _, number, bits in sorted(layers, key=lambda layer: -layer[0]):
        region = np.unpackbits(bits, count=labels.size).view(bool).reshape(labels.shape)
        np.copyto(labels, number, where=region)
    return labels
