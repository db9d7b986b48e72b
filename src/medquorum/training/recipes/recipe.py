"""What a recipe has to say for the shared loop to train and export it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from medquorum.models.model import Weighted
from medquorum.models.steps import Prepare, Step
from medquorum.scans.grid import Array
from medquorum.training.encoders import Encoder, Weights

# The new network's log-odds for each label, on 8-bit pictures.
Presence = Callable[[Sequence[Array]], Array]


@dataclass(frozen=True)
class Traits:
    """What a recipe may know of its training cases.

    `cases_without` counts, for each label, the cases that lack it.
    `sided` means that a label keeps to one side, as a left lung does, so mirroring would lie.
    `slices` means that the channels are a volume's neighbouring slices, and not colours.
    """

    cases: int
    cases_without: list[int]
    sided: bool
    slices: bool
    size: int

    @property
    def second_view(self) -> Literal["mirror", "shift"]:
        return "shift" if self.sided else "mirror"


class Learning(ABC):
    """What the loop needs to train a network. By default it ends after `epochs` or `minutes`."""

    name: str
    batch: int
    epochs: int | None = None
    minutes: float | None = None
    encoder: Encoder | None = None

    @abstractmethod
    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module: ...

    @abstractmethod
    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer: ...

    @abstractmethod
    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The loss, each sample's accuracy, and the Dice of each outline that there is."""

    def outputs(
        self, network: nn.Module, pictures: torch.Tensor, targets: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        return dict(network(pictures))

    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> tuple[Array, Array]:
        """One training example from stored ones. All are rows × columns × channels, 0 to 255."""
        return picture, masks

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        """Set the learning rate and the like for this share of the run."""
        network.train()


class Recipe(Learning):
    """A way from a dataset to a model that outlines.

    Its network gives `outline` logits and, if it has them, `presence`. `slice_size` is the side of
    its input for volumes, if not the same as for pictures.
    """

    slice_size: int | None = None

    @abstractmethod
    def prepare(self, colour: bool) -> Prepare:
        """How a scan becomes the network's input."""

    @abstractmethod
    def later_steps(
        self, graph: str, traits: Traits, pictures: list[Array], presence: Presence
    ) -> list[Step]:
        """The card's steps after `prepare`, for whole pictures.

        `pictures` are some training cases.
        """

    @abstractmethod
    def loss(self, outputs: dict[str, torch.Tensor], targets: torch.Tensor) -> torch.Tensor: ...

    def continuing(self, parent: Weighted, traits: Traits) -> "Recipe":
        """The recipe as it goes on from a model of its own."""
        return self

    def stored_size(self, prepare: Prepare) -> int:
        """The side at which training pictures are kept for `sample`."""
        return prepare.size

    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        shrink = targets.shape[-1] // outputs["outline"].shape[-1]
        targets = nn.functional.avg_pool2d(targets, shrink)
        if targets.shape[1] > outputs["outline"].shape[1]:
            outputs, targets = _without_unlabelled(outputs, targets)
        found, true = outputs["outline"] > 0, targets >= 0.5
        overlap = 2 * (found & true).sum((2, 3)) / (found.sum((2, 3)) + true.sum((2, 3)))
        accuracies = (found == true).float().mean((1, 2, 3))
        return self.loss(outputs, targets), accuracies, overlap[true.any(3).any(2)]


def _without_unlabelled(
    outputs: dict[str, torch.Tensor], targets: torch.Tensor
) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    """Where nobody drew, the answer is made right by force, so that no loss arises there."""
    unlabelled = targets[:, -1:]
    forced = {
        name: logits.masked_fill(
            nn.functional.adaptive_avg_pool2d(unlabelled, logits.shape[-1]) > 0.5, -30
        )
        for name, logits in outputs.items()
        if logits.ndim == 4
    }
    return outputs | forced, targets[:, :-1] * (unlabelled <= 0.5)
