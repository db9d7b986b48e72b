"""The default for lungs: a slim network that has seen far more disease than its cases hold."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from medquorum.models.model import GRAPH
from medquorum.models.steps import Lungs, Prepare, Step, Sweep
from medquorum.scans.grid import Array
from medquorum.training.encoders import Weights
from medquorum.training.export import as_input, export
from medquorum.training.job import Job, Trained, setting
from medquorum.training.lungs.refinements import refinement
from medquorum.training.lungs.stacks import SLICES, Stacks
from medquorum.training.lungs.variations import varied
from medquorum.training.muon import Muon
from medquorum.training.networks.slim import SlimUNet
from medquorum.training.recipes.recipe import Learning, Traits
from medquorum.training.samples import Sample
from medquorum.training.session import Session

# The near slices place the border, and the far ones tell a lung's base from the gas under it.
_OFFSETS = [-12.0, -3.0, 0.0, 3.0, 12.0]
_SHAPE = (128, 160)
# Air is 0, as is the padding of a convolution.
_SCALING = Prepare(size=_SHAPE[1], channels=1, mean=0, std=0.5)
# At 1, lungs come out 2% too small.
_LUNG_WEIGHT = 1.4
_RATES = (0.025, 0.006)


class _Learning(Learning):
    name = "lungs"
    batch = 8
    minutes = 5

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return SlimUNet(channels)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        weights = dict(network.named_parameters())
        hidden = [n for n, weight in weights.items() if weight.ndim > 1 and n != "head.weight"]
        return Muon([weights.pop(name) for name in hidden], list(weights.values()))

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        network.train()
        for group, rate in zip(optimiser.param_groups, _RATES, strict=True):
            group["lr"] = rate * min(0.1 + fraction / 0.02, 1 - fraction)

    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> Sample:
        return varied(picture, masks, _SHAPE, random)

    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        lung, left = targets.sum(1, keepdim=True).clamp(max=1), targets[:, 1:]
        sides = (left / lung.clamp(min=1e-3)).clamp(max=1)
        loss = binary_cross_entropy_with_logits(
            outputs["lung"], lung, pos_weight=lung.new_tensor(_LUNG_WEIGHT)
        )
        loss += 0.5 * binary_cross_entropy_with_logits(outputs["left"], sides, lung)
        right = ((outputs["lung"] > 0) == (lung > 0.5)).float().mean((1, 2, 3))
        return loss, right, right[:0]


@dataclass(frozen=True)
class FastLungs:
    refine: str = setting("density")

    def fit(self, job: Job) -> Trained:
        last = refinement(self.refine)
        session, stacks = Session(_Learning(), job), Stacks(job, _OFFSETS)
        network = session.run(
            len(_OFFSETS), _SCALING, stacks.traits, stacks, [], 100 * len(job.scored)
        )
        random = np.random.default_rng(0)
        examples = [
            varied(*stacks.draw(n, random), _SHAPE, random)[0] for n in (0, len(stacks) // 2)
        ]
        graph = export(network, as_input(examples, _SCALING), any_size=True)
        sweep = Sweep(graph=GRAPH, offsets=_OFFSETS, mean=_SCALING.mean, std=_SCALING.std)
        steps: list[Step] = [SLICES, sweep, Lungs(), *last]
        return session.trained(graph, steps, None)
