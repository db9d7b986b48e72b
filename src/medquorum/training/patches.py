"""Tile-sized samples cut from volumes, and from pictures too large to shrink."""

from collections.abc import Iterator, Sequence

import numpy as np

from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.steps.tiles import padded_to, tile_starts
from medquorum.scans.grid import Array
from medquorum.scans.scan import UNLABELLED
from medquorum.training.framing import Framing
from medquorum.training.samples import Sample, as_masks
from medquorum.training.shelf import Shelf

# This share of the samples is centred on a label, however little of the scans it fills.
_AIMED = 0.4
_SPOTS = 2000


class Patches:
    def __init__(self, dataset: Dataset, cases: Sequence[Case], framing: Framing) -> None:
        self._size, self._labels = framing.prepare.size, len(dataset.outlined_labels().names)
        loaded = each_case(lambda case: framing.planes(*dataset.load(case)), cases)
        with Shelf() as shelf:
            self._cases = [(shelf.planes(planes), shelf.kept(labels)) for planes, labels in loaded]
        self._places: list[tuple[int, int]] = []
        self._spots: dict[int, list[tuple[int, Array]]] = {}
        for number, (_, labels) in enumerate(self._cases):
            tiles = np.prod([len(tile_starts(side, self._size)) for side in labels.shape[1:]])
            known = np.flatnonzero((labels != UNLABELLED).any(axis=(1, 2)))
            self._places += [(number, int(plane)) for plane in known.repeat(tiles)]
            for label in range(1, self._labels + 1):
                if (spots := np.flatnonzero(labels == label)).size:
                    kept = spots[:: 1 + len(spots) // _SPOTS].copy()
                    self._spots.setdefault(label, []).append((number, kept))

    def __len__(self) -> int:
        return len(self._places)

    def draw(self, index: int, random: np.random.Generator) -> Sample:
        number, plane = self._places[index]
        aim = None
        if self._spots and random.random() < _AIMED:
            having = self._spots[random.choice(list(self._spots))]
            number, spots = having[random.integers(len(having))]
            plane, *aim = map(
                int, np.unravel_index(random.choice(spots), self._cases[number][1].shape)
            )
        planes, labels = self._cases[number]
        pixels, drawn = (padded_to(each, self._size)[0] for each in (planes[plane], labels[plane]))
        sides = np.array(drawn.shape)
        centre = (
            aim + self._size * random.uniform(-0.3, 0.3, 2) if aim else sides * random.random(2)
        )
        top, left = np.clip(centre - self._size / 2, 0, sides - self._size).astype(int)
        window = np.s_[top : top + self._size, left : left + self._size]
        return pixels[window], as_masks(drawn[window], self._labels)

    def arrays(self) -> Iterator[Array]:
        for planes, labels in self._cases:
            yield from (planes.pixels, labels)

    def columns(self) -> Array:
        labels = range(1, self._labels + 1)
        return np.array(
            [[_thirds(drawn == label) for label in labels] for _, drawn in self._cases]
        ).transpose(0, 2, 1)


def _thirds(region: Array) -> list[int]:
    return [part.sum() for part in np.array_split(region.sum(axis=(0, 1)), 3)]
