"""Cases held in memory at a recipe's size, and the batches drawn from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case, load_case
from medquorum.models.steps import Prepare
from medquorum.scans.scan import Array, resized

# A picture and one soft mask per label, each as rows × columns × channels from 0 to 255.
Sample = tuple[Array, Array]


def load_samples(
    cases: Sequence[Case], label_codes: Mapping[str, set[int]], prepare: Prepare
) -> list[Sample]:
    def load(case: Case) -> Sample:
        scan, mask = load_case(case, label_codes)
        regions = ((mask.labels == n + 1) * np.uint8(255) for n in range(len(label_codes)))
        size = (prepare.size, prepare.size)
        return prepare.pixels(scan), np.dstack([resized(region, size) for region in regions])

    return list(in_parallel(load, cases))


def is_sided(samples: Sequence[Sample]) -> bool:
    """Whether one of several labels is nearly always on the same side of the picture."""
    columns = np.array([masks.sum(axis=0) for _, masks in samples], np.float32)
    if columns.shape[2] == 1:
        return False
    lean = np.sign(np.einsum("scl,c->sl", columns, np.linspace(-1, 1, columns.shape[1])))
    return bool((np.abs(lean.sum(axis=0)) > 0.8 * np.abs(lean).sum(axis=0)).any())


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
    pictures, masks = (np.stack(each) for each in zip(*samples, strict=True))
    inputs, targets = (
        torch.from_numpy(array).to(device).permute(0, 3, 1, 2)
        for array in (prepare.normalised(pictures), masks.astype(np.float32) / 255)
    )
    return inputs, targets
