"""What a recipe has to say for the shared loop to train and export it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import nn

from medquorum.models.steps import Prepare, Step
from medquorum.scans.grid import Array
from medquorum.training.encoders import Encoder, Weights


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


class Recipe(ABC):
    """A way from a dataset to a model. By default it ends after `epochs` or `minutes`.

    `slice_size` is the side of the network's input for volumes, if not the same as for pictures.
    """

    name: ClassVar[str]
    batch: ClassVar[int]
    epochs: ClassVar[int | None] = None
    minutes: ClassVar[float | None] = None
    slice_size: ClassVar[int | None] = None
    encoder: ClassVar[Encoder | None] = None

    @abstractmethod
    def prepare(self, colour: bool) -> Prepare:
        """How a scan becomes the network's input."""

    @abstractmethod
    def later_steps(
        self, graph: str, traits: Traits, pictures: list[Array], presence: Callable[[], Array]
    ) -> list[Step]:
        """The card's steps after `prepare`, for whole pictures.

        `pictures` are some training cases, and `presence` runs the graph on them.
        """

    @abstractmethod
    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        """A module from pictures to a dict of `outline` logits and, if it has them, `presence`."""

    @abstractmethod
    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer: ...

    @abstractmethod
    def loss(self, outputs: dict[str, torch.Tensor], targets: torch.Tensor) -> torch.Tensor: ...

    def stored_size(self, prepare: Prepare) -> int:
        """The side at which training pictures are kept for `sample`."""
        return prepare.size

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
