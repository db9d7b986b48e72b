"""Chest CTs as axial planes, with each lung's share of every pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.datasets.dataset import Case, each_case
from medquorum.models.opinion import Planes
from medquorum.models.steps import Slices
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import UNLABELLED
from medquorum.scans.sides import by_side, midline
from medquorum.training.job import Job
from medquorum.training.recipes.recipe import Traits
from medquorum.training.samples import Sample
from medquorum.training.shelf import Shelf

# From air, which hides any padding, to just where bone and contrast look alike: 5 HU a level.
WINDOW = (-1000.0, 275.0)
# The widest usual field, 500 mm, in 256 pixels.
SLICES = Slices(plane="axial", spacing=1.953125, thickness=3, window=WINDOW)

_TISSUE = 160


def level_of(hounsfield: float) -> float:
    return 255 * (hounsfield - WINDOW[0]) / (WINDOW[1] - WINDOW[0])


class Chest(NamedTuple):
    scan: Planes
    right: Planes
    left: Planes

    def lungs(self) -> Array:
        return np.asarray(np.maximum(self.right.pixels, self.left.pixels)[..., 0] > 127)


class Stacks:
    """A sample is the slices at `offsets`, and their right and left masks, with slices first.

    Validation cases are trained on too, since no lung recipe chooses anything by them.
    """

    def __init__(self, job: Job, offsets: Sequence[float] = (0,), slices: Slices = SLICES) -> None:
        self.cases = job.split.train + job.split.validation
        self._offsets, dataset = np.array(offsets), job.dataset

        def load(case: Case) -> Chest:
            scan, mask = dataset.load(case)
            planes, labels = slices.planes(scan), slices.arranged(mask.labels, mask.grid)
            if labels.max() == UNLABELLED:
                raise MedquorumError(f"{case.name} is drawn only in part. Use --recipe quick.")
            shape = planes.pixels.shape[:3]
            shares = [resized((labels == n) * np.uint8(255), shape) for n in (1, 2)]
            if len(dataset.outlined_labels().names) == 1:
                sides = by_side(shares[0] > 0, midline(planes.pixels[..., 0] > _TISSUE))
                shares = [shares[0] * (sides == n) for n in (1, 2)]
            right, left = (replace(planes, pixels=each[..., None]) for each in shares)
            return Chest(planes, right, left)

        with Shelf() as shelf:
            self.chests = [Chest(*map(shelf.planes, own)) for own in each_case(load, self.cases)]
        self.has_lung = [np.asarray(chest.lungs().any(axis=(1, 2))) for chest in self.chests]
        self.choose(with_lung=2, without=1)

    @property
    def traits(self) -> Traits:
        return Traits(len(self.cases), [0, 0], sided=True, slices=True, size=0)

    def choose(self, *, with_lung: int, without: int) -> None:
        """How often an epoch takes each kind of plane."""
        self._places = [
            (chest, int(index))
            for chest, has in zip(self.chests, self.has_lung, strict=True)
            for index in np.arange(len(has)).repeat(np.where(has, with_lung, without))
        ]

    def __len__(self) -> int:
        return len(self._places)

    def draw(self, index: int, random: np.random.Generator) -> Sample:
        """Sometimes as a single slice, or from thicker ones."""
        chest, plane = self._places[index]
        kind = random.random()
        offsets = self._offsets * (0 if kind < 0.08 else random.choice([1, 1, 0.7, 1.3]))
        reach = random.uniform(1, 3.5) if kind > 0.75 else 0

        def seen(planes: Planes) -> Array:
            if not reach:
                return planes.around(plane, offsets)
            below, above = (planes.around(plane, offsets + way) for way in (-reach, reach))
            return np.asarray(below // 2 + (above - above // 2))

        return seen(chest.scan), np.array([seen(chest.right), seen(chest.left)])

    def arrays(self) -> Iterator[Array]:
        return (planes.pixels for chest in self.chests for planes in chest)
