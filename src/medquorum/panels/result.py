"""A panel's outline of one scan, and what can be made of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.metrics.lesions import measure
from medquorum.metrics.lungs import measure_lungs
from medquorum.models.opinion import Opinion
from medquorum.panels import agreement
from medquorum.panels.lung_checks import lung_doubts
from medquorum.scans.grid import Array
from medquorum.scans.intensities import AIR, HOUNSFIELD
from medquorum.scans.mesh import Mesh, mesh_of
from medquorum.scans.overlay import outlined
from medquorum.scans.resizing import resized, slice_of
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.sides import SIDES
from medquorum.scans.views import View


def in_words(found: Sequence[str]) -> str:
    return "; ".join(found) or "none"


@dataclass(frozen=True, eq=False)
class Result:
    """A panel's answer for one scan. `probability` is that of there being anything to outline.

    `unlike` says how the scan differs from every member's training images, if it plainly does.
    `sides` tells right lung from left, where the labels no longer do.
    """

    scan: Scan
    mask: Mask
    labels: Sequence[str]
    probability: float
    opinions: Sequence[Opinion]
    of_lungs: bool = False
    unlike: str | None = None
    sides: Mask | None = None

    @cached_property
    def agreement(self) -> float:
        """From 0 to 1: on the outline where there is one, and else on there being nothing."""
        found = [self.labels.index(name) for name in self.labels_found()]
        if not found and all(opinion.tiled for opinion in self.opinions):
            # The highest of so many probabilities is never as near to 0 as a gate's.
            return 1 - self.probability
        if not found:
            return agreement.on_normal(self.probability)
        # Under another fusion, an outline can be drawn against the members that know normal scans.
        return (
            agreement.on_outlines(self._shares[n] for n in found)
            if self.probability >= 0.5
            else 0.0
        )

    @cached_property
    def doubts(self) -> list[str]:
        """Why someone should look at this result."""
        found = [f"It is unlike the training images: {self.unlike}."] if self.unlike else []
        if self.agreement < agreement.REVIEW_BELOW:
            found.append(
                "The outline is in doubt: agreement is low."
                if self.labels_found() or self.of_lungs
                else "Nothing was outlined, but there may be a lesion."
            )
        if self.of_lungs:
            lacking = [name for opinion in self.opinions for name in opinion.missing]
            missing = [name for name in SIDES if 2 * lacking.count(name) >= len(self.opinions)]
            found += lung_doubts(self.scan, self.sides or self.mask, missing)
        return [*found, *self.scan.doubts]

    @property
    def message(self) -> str:
        empty = ["No lung was found."] if self.of_lungs and not self._found else []
        return " ".join([*empty, *self.doubts])

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    @cached_property
    def measurements(self) -> Mapping[str, float | str | None]:
        if self.of_lungs:
            return measure_lungs(self.scan, self.mask, self.labels)
        return measure(self.mask)

    def mesh(self) -> Mesh:
        """A volume's labels as closed surfaces."""
        if not self.scan.is_volume:
            raise MedquorumError("Only a volume has a surface. Use the mask or the overlay.")
        return mesh_of(self.mask)

    def cutout(self) -> Array:
        """The scan's pixels within the outline, and air or black elsewhere."""
        pixels = self.scan.pixels
        outside = AIR if self.scan.units == HOUNSFIELD and pixels.dtype.kind != "u" else 0
        return np.where(self.mask.labels[..., None], pixels, pixels.dtype.type(outside))

    def labels_found(self) -> list[str]:
        return list(self._found)

    @property
    def label(self) -> str:
        return in_words(self._found)

    def agreement_planes(self) -> Iterator[Array]:
        """The map for each upright plane of the scan, at the vote's own resolution."""
        if self.scan.region:
            yield self.agreement_map()
            return
        shares = self._shares if self.scan.is_volume else self._shares[:, None]
        count = self.scan.grid.upright_sizes()[0][0] if self.scan.is_volume else 1
        for index in range(count):
            own = slice_of(shares.swapaxes(0, 1), index, count)
            yield agreement.agreement_map(own, own.shape[1:])

    def agreement_map(self) -> Array:
        """On the scan's grid."""
        grid = self.opinions[0].scan.grid
        if self.scan.is_volume:
            shape = tuple(grid.upright_sizes()[0])
            return grid.upright.undo(agreement.agreement_map(self._shares, shape))
        return self.scan.framed(agreement.agreement_map(self._shares, grid.shape), 255)

    def agreement_picture(self) -> Array:
        """The map in the places that `overlay` shows."""
        if not self.scan.is_volume:
            return self.agreement_map()
        shares = np.array([self.view.through(each, resized) for each in self._shares])
        return agreement.agreement_map(shares, shares.shape[1:])

    def overlay(self) -> Array:
        """The outline on the picture, or on three planes through the volume."""
        return outlined(self.view.picture, self.view.cut(self.mask.labels))

    @cached_property
    def view(self) -> View:
        return View(self.scan, self.mask.labels)

    @cached_property
    def _found(self) -> list[str]:
        return self.mask.found(self.labels)

    @cached_property
    def _shares(self) -> Array:
        return agreement.vote_shares(self.opinions)
