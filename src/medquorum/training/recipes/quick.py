"""The default recipe: what gets most out of a few minutes on a CPU."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, interpolate

from medquorum.models.steps import Gate, Network, Prepare, Recognise, Step, Witness
from medquorum.scans.grid import Array
from medquorum.training.augment import reframed, restyled, retoned, with_calipers, with_text
from medquorum.training.encoders import Encoder, Weights
from medquorum.training.networks.pyramid import Pyramid
from medquorum.training.recipes.recipe import Recipe, Traits

_SIZE = 160
_RATE = 2e-3
# With this many normal cases, a member has its full say on whether a scan is normal.
_ENOUGH_NORMALS = 30
_CAUTION = 8.0


class Quick(Recipe):
    name = "quick"
    batch = 12
    minutes = 5
    slice_size = 192
    encoder = Encoder(
        "mobilenetv3_large_100.ra_in1k",
        "Encoder: MobileNetV3 (Howard et al. 2019), ImageNet weights by Ross Wightman, Apache-2.0.",
    )

    def prepare(self, colour: bool) -> Prepare:
        return Prepare(size=_SIZE, channels=3 if colour else 1, mean=0.4, std=0.225)

    def later_steps(
        self, graph: str, traits: Traits, pictures: list[Array], presence: Callable[[], Array]
    ) -> list[Step]:
        steps: list[Step] = [
            Recognise.of(pictures),
            Network(graph=graph, second_view=traits.second_view),
        ]
        without = np.array(traits.cases_without)
        if not without.any():
            faint, typical = np.quantile(presence().max(axis=1), [0.02, 0.5]).tolist()
            return [*steps, Witness(faint=round(faint, 1), typical=round(typical, 1))]
        # How many normal scans one site happened to collect says nothing of the next patient.
        prior = np.log((traits.cases - without + 1) / (without + 1)).clip(-2, 2)
        say = np.minimum(1, without / _ENOUGH_NORMALS)
        return [
            *steps,
            Gate(threshold=prior.round(2).tolist(), say=say.round(2).tolist(), caution=_CAUTION),
        ]

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return Pyramid(channels, labels, pretrained)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        named = list(network.named_parameters())
        groups = [
            {"params": [p for name, p in named if name.startswith("encoder.")], "share": 0.5},
            {"params": [p for name, p in named if not name.startswith("encoder.")], "share": 1.0},
        ]
        return torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.05, fused=True)

    def stored_size(self, prepare: Prepare) -> int:
        return 256

    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> tuple[Array, Array]:
        # Small pictures first: they teach where lesions are at a third of the cost.
        size = max(64, traits.size - 32 * ((fraction < 0.15) + (fraction < 0.55)))
        if traits.slices:
            picture, masks = reframed(picture, masks, size, not traits.sided, random)
            return retoned(picture, random), masks
        if random.random() < (0.3 if masks.any() else 0.45):
            picture = with_calipers(picture, masks, random)
        if random.random() < 0.3:
            picture = with_text(picture, random)
        picture, masks = reframed(picture, masks, size, not traits.sided, random)
        return restyled(picture, random), masks

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        network.train()
        if fraction >= 0.3:
            cast(Pyramid, network).hold_early_stages()
        for group in optimiser.param_groups:
            group["lr"] = (
                _RATE * group["share"] * min(0.02 + fraction / 0.05, 1, (1 - fraction) / 0.7)
            )

    def loss(self, outputs: dict[str, torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
        present = (targets.amax((2, 3)) > 0.25).float()
        coarse = interpolate(outputs["coarse"], scale_factor=4.0, mode="bilinear")
        return (
            _outline_loss(outputs["outline"], targets, present)
            + 0.4 * _outline_loss(coarse, avg_pool2d(targets, 2), present)
            + 0.4 * binary_cross_entropy_with_logits(outputs["presence"], present)
        )


def _outline_loss(
    logits: torch.Tensor, targets: torch.Tensor, present: torch.Tensor
) -> torch.Tensor:
    """Only labels that are there count: the outline learns where, and the gate whether."""
    found = logits.sigmoid()
    dice = (2 * (found * targets).sum((2, 3)) + 1) / ((found + targets).sum((2, 3)) + 1)
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((2, 3))
    return ((1 - dice + entropy) * present).sum() / present.sum().clamp(min=1)
