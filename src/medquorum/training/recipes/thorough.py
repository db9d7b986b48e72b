"""A larger recipe, for sites with an hour or a GPU, and for teaching a merged model."""

import torch
from torch import nn

from medquorum.models.steps import Prepare
from medquorum.training.encoders import Encoder, Weights
from medquorum.training.networks.dino import ENCODER, Dino
from medquorum.training.recipes.quick import Quick

# Pretrained transformers forget what they know at the rate that suits the decoder.
_ENCODER_SHARE = 0.03


class Thorough(Quick):
    name = "thorough"
    batch = 8
    minutes = 30
    encoder = Encoder(ENCODER, "Encoder: DINOv2 (Oquab et al. 2023), Meta's weights, Apache-2.0.")

    def prepare(self, colour: bool) -> Prepare:
        return super().prepare(colour).model_copy(update={"size": 192})

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return Dino(channels, labels, pretrained)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return self.adamw(network, _ENCODER_SHARE)

    def hold(self, network: nn.Module, fraction: float) -> None:
        """Its first blocks are held from the start."""
