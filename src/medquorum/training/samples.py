"""Cases held at a recipe's size, and the batches drawn from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch

from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import UNLABELLED, Scan
from medquorum.training.shelf import Shelf

# A picture and its soft masks, each as rows × columns × channels from 0 to 255. There is a mask for
# each label and, if part of the picture is unlabelled, a last one for that.
Sample = tuple[Array, Array]


class Samples(Protocol):
    def __len__(self) -> int: ...

    def draw(self, index: int, random: np.random.Generator) -> Sample: ...

    def arrays(self) -> Iterator[Array]:
        """All that is held, to tell one run's data from another's."""


def sample_of(scan: Scan, labels: Array, count: int, prepare: Prepare) -> Sample:
    """A whole picture with masks for `count` labels, stretched to the size of `prepare`."""
    masks, size = as_masks(labels[scan.region or ()], count), (prepare.size, prepare.size)
    planes = [resized(np.ascontiguousarray(m), size) for m in np.moveaxis(masks, 2, 0)]
    return prepare.pixels(scan.imaged()), np.dstack(planes)


def shelved(samples: Iterable[Sample]) -> list[Sample]:
    with Shelf() as shelf:
        return [(shelf.kept(picture), shelf.kept(masks)) for picture, masks in samples]


class Pictures:
    def __init__(self, samples: list[Sample], labels: int) -> None:
        self.samples, self._labels = samples, labels

    @classmethod
    def of(cls, dataset: Dataset, cases: Sequence[Case], prepare: Prepare) -> "Pictures":
        labels = len(dataset.outlined_labels().names)

        def load(case: Case) -> Sample:
            scan, mask = dataset.load(case)
            return sample_of(scan, mask.labels, labels, prepare)

        return cls(shelved(each_case(load, cases)), labels)

    def __len__(self) -> int:
        return len(self.samples)

    def draw(self, index: int, random: np.random.Generator) -> Sample:
        return self.samples[index]

    def arrays(self) -> Iterator[Array]:
        return (array for sample in self.samples for array in sample)

    def columns(self) -> Array:
        return np.array([masks[..., : self._labels].sum(axis=0) for _, masks in self.samples])


def as_masks(labels: Array, count: int) -> Array:
    numbers = [*range(1, count + 1), *([UNLABELLED] if labels.max() == UNLABELLED else [])]
    return np.dstack([(labels == number) * np.uint8(255) for number in numbers])


def is_sided(columns: Array) -> bool:
    """Whether a label keeps to one side, from its amount by case × band from the left × label."""
    columns = columns.astype(np.float32)
    lean = np.einsum("scl,c->sl", columns, np.linspace(-1, 1, columns.shape[1]))
    # A pair of organs leans a little too, one being larger.
    sides = np.sign(lean) * (np.abs(lean) > 0.3 * columns.sum(axis=1))
    having = np.count_nonzero(columns.sum(axis=1), axis=0)
    return bool((np.abs(sides.sum(axis=0)) > 0.6 * having).any())


@dataclass(frozen=True)
class Order:
    """Which samples each step takes. It follows from the seed alone, so a run can resume."""

    count: int
    batch: int
    seed: int

    def at(self, step: int) -> list[int]:
        places = (divmod(n, self.count) for n in range(step * self.batch, (step + 1) * self.batch))
        return [int(_shuffled(self.count, self.seed, epoch)[place]) for epoch, place in places]


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def as_tensors(
    samples: Iterable[Sample], prepare: Prepare, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    own_pictures, own_masks = zip(*samples, strict=True)
    most = max(each.shape[2] for each in own_masks)
    filled = (m if m.shape[2] == most else np.dstack([m, 0 * m[..., 0]]) for m in own_masks)
    pictures, masks = np.stack(own_pictures), np.stack(list(filled))
    inputs, targets = (
        torch.from_numpy(array).to(device).permute(0, 3, 1, 2)
        for array in (prepare.normalised(pictures), masks.astype(np.float32) / 255)
    )
    return inputs, targets
