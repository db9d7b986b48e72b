"""The recipe of Aoyon et al. What the paper leaves open is listed in docs/training.md."""

from collections.abc import Callable

import torch
from torch import nn

from medquorum.models.steps import Network, Prepare, Step
from medquorum.scans.grid import Array
from medquorum.training.encoders import Weights
from medquorum.training.recipes.recipe import Presence, Recipe, Traits


class PaperRecipe(Recipe):
    """Their U-Net, and the networks that they compare it with, all trained alike."""

    batch = 16
    epochs = 50

    def __init__(self, name: str, network: Callable[[int, int], nn.Module]) -> None:
        self.name, self._network = name, network

    def prepare(self, colour: bool) -> Prepare:
        return Prepare(size=128, channels=1)

    def later_steps(
        self, graph: str, traits: Traits, pictures: list[Array], presence: Presence
    ) -> list[Step]:
        return [Network(graph=graph, second_view=traits.second_view, average_views=False)]

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return self._network(channels, labels)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    def loss(self, outputs: dict[str, torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
        binary = (targets >= 0.5).float()
        return nn.functional.binary_cross_entropy_with_logits(outputs["outline"], binary)
