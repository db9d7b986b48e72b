"""How a dataset's scans are brought to the network: whole, or in tiles at a finer scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.card import Card
from medquorum.models.opinion import Planes
from medquorum.models.steps import Prepare, Slices, Tiles
from medquorum.models.steps.pictures import LARGEST_SIZE
from medquorum.models.steps.slices import PLANES
from medquorum.models.steps.tiles import tile_starts
from medquorum.scans.grid import Array
from medquorum.scans.intensities import HOUNSFIELD, sampled
from medquorum.scans.resizing import resized_labels
from medquorum.scans.scan import UNLABELLED, Mask, Scan
from medquorum.training.recipes.recipe import Recipe

# Lesions narrower than this many of the network's pixels are lost, and so get the second.
_LOST, _ENOUGH = 5, 10
_SMALLEST_TILE = 64
_MEASURED_PICTURES, _MEASURED_VOLUMES = 32, 6


@dataclass(frozen=True)
class Framing:
    """`prepare` describes the network's input. `first` is the card's first step."""

    prepare: Prepare
    first: Prepare | Slices

    @property
    def tiled(self) -> bool:
        return self.first != self.prepare

    def in_words(self) -> str:
        if isinstance(self.first, Slices):
            return f"Training on {self.first.plane} slices, at {self.first.spacing:.2g} mm a pixel."
        return (
            f"The lesions are small, so training is on tiles of {self.first.size}-pixel pictures."
        )

    def planes(self, scan: Scan, mask: Mask) -> tuple[Planes, Array]:
        """A case as the network's tiles are cut from it, with its labels."""
        if isinstance(self.first, Slices):
            planes, labels = self.first.planes(scan), self.first.arranged(mask.labels, mask.grid)
        else:
            planes = Planes(self.first.pixels(scan.imaged())[None])
            labels = mask.labels[scan.region or ()][None]
        return planes, resized_labels(labels, planes.pixels.shape[:3])

    def passes(self, case: Case) -> int:
        """How many times the network runs on a case."""
        if isinstance(self.first, Slices):
            count, *sides = self.first.shape_for(case.survey.shape, case.survey.spacing or [])
        else:
            count, sides = 1, [self.first.size] * 2
        return count * math.prod(len(tile_starts(side, self.prepare.size)) for side in sides)


def framing_of(recipe: Recipe, card: Card) -> Framing:
    """An earlier model's, for training it further."""
    first = next(step for step in card.steps if isinstance(step, Prepare | Slices))
    prepare = recipe.prepare(first.channels == 3)
    if tiles := card.step(Tiles):
        return Framing(prepare.model_copy(update={"size": tiles.size}), first)
    return Framing(prepare, prepare)


def choose_framing(recipe: Recipe, dataset: Dataset, cases: Sequence[Case]) -> Framing:
    drawn = [case for case in cases if not case.normal]
    if cases[0].survey.is_volume:
        return _for_volumes(recipe, dataset, cases, some(drawn, _MEASURED_VOLUMES))

    def measured(case: Case) -> tuple[float, float]:
        scan, mask = dataset.load(case)
        labels = mask.labels[scan.region or ()]
        colour = np.ptp(scan.imaged().as_8bit(3)[::4, ::4], axis=2).mean()
        return colour, _narrowest(labels[None]) / math.sqrt(labels.size)

    colours, widths = zip(*each_case(measured, some(drawn, _MEASURED_PICTURES)), strict=True)
    # A few Doppler pictures do not make a colour dataset.
    prepare = recipe.prepare(bool(np.median(colours) > 2))
    width = float(np.quantile(widths, 0.25))
    native = float(np.median([math.sqrt(math.prod(case.survey.shape)) for case in cases]))
    size = int(min(_ENOUGH / width, native, LARGEST_SIZE)) // 32 * 32
    if width * prepare.size >= _LOST or size < 1.5 * prepare.size:
        return Framing(prepare, prepare)
    return Framing(prepare, prepare.model_copy(update={"size": size}))


def _for_volumes(
    recipe: Recipe, dataset: Dataset, cases: Sequence[Case], drawn: Sequence[Case]
) -> Framing:
    spacings = np.array([case.survey.spacing for case in cases])
    usual = np.median(spacings, axis=0)
    axis = int(usual.argmax()) if usual.max() > 1.5 * usual[0] else 0
    across = [n for n in range(3) if n != axis]
    field = np.quantile(
        (spacings * [case.survey.shape for case in cases])[:, across].max(axis=1), 0.9
    )

    def measured(case: Case) -> tuple[float, Array]:
        scan, mask = dataset.load(case)
        labels = np.moveaxis(scan.grid.upright.apply(mask.labels), axis, 0)
        pixel = np.array(scan.grid.upright_sizes()[1])[across].mean()
        inside = scan.pixels[(mask.labels > 0) & (mask.labels != UNLABELLED)]
        return _narrowest(labels) * pixel, sampled(inside[None, None], 20_000)

    widths, values = zip(*each_case(measured, drawn), strict=True)
    prepare = recipe.prepare(False)
    size = recipe.slice_size or prepare.size
    spacing, width = field / size, np.quantile(widths, 0.25)
    if width / spacing < _LOST:
        spacing = width / _ENOUGH
    # Small volumes are enlarged a little, since the network's outline has half their resolution.
    spacing = max(
        spacing, usual[across].min() / (2 if field / usual[across].min() < size / 2 else 1)
    )
    size = min(size, max(_SMALLEST_TILE, 32 * math.ceil(field / spacing / 32 - 1e-6)))
    # Averaging slices would blur the few that were drawn on into those that were not.
    sparse = dataset.choices.undrawn == "unlabelled"
    thickness = spacings[:, axis].min() if sparse else max(usual[axis], spacing)
    first = Slices(
        plane=PLANES[axis],
        spacing=math.ceil(spacing * 1e6) / 1e6,
        thickness=round(float(thickness), 6),
        sequences=cases[0].survey.channels,
        window=_window(np.concatenate(values)) if cases[0].survey.units == HOUNSFIELD else None,
    )
    return Framing(prepare.model_copy(update={"size": size}), first)


def _window(inside: Array) -> tuple[float, float]:
    """The labels' own densities, widened to show the fat and muscle that border them."""
    low, high = np.percentile(inside, [0.5, 99.5]).tolist()
    margin = 0.1 * (high - low)
    return round(min(low - margin, -160)), round(max(high + margin, 240))


def _narrowest(labels: Array) -> float:
    """The width in pixels of the narrowest label, as four times its area over its border."""
    widths = []
    planes = labels[(labels > 0).any(axis=(1, 2))]
    for label in range(1, int(planes.max(where=planes != UNLABELLED, initial=0)) + 1):
        if (region := planes == label).any():
            border = sum(np.count_nonzero(np.diff(region, axis=axis)) for axis in (1, 2))
            widths.append(4 * np.count_nonzero(region) / max(border, 1))
    return min(widths, default=1e6)
