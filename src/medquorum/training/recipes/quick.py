"""The default recipe: what gets most out of a few minutes on a CPU."""

from typing import cast

import numpy as np
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, interpolate

from medquorum.base.text import some
from medquorum.models.model import Weighted
from medquorum.models.runtime import Graph
from medquorum.models.steps import Gate, Network, Prepare, Recognise, Step, Witness
from medquorum.scans.grid import Array
from medquorum.training.augment import (
    beside,
    mirrored,
    reframed,
    restyled,
    retoned,
    with_calipers,
    with_text,
)
from medquorum.training.encoders import Encoder, Weights
from medquorum.training.export import presence_of
from medquorum.training.networks.pyramid import Pyramid
from medquorum.training.recipes.recipe import Presence, Recipe, Traits

_SIZE = 160
_RATE = 2e-3
# With this many normal cases, a member has its full say on whether a scan is normal.
_ENOUGH_NORMALS = 30
_FEW_NORMALS = 10
_CAUTION = 8.0
# Log-odds: the least for a drawn lesion, and the scale on which taught ones matter.
_SURE, _SOFTENING = 6.0, 3.0


class Quick(Recipe):
    name = "quick"
    batch = 12
    minutes = 5
    slice_size = 192
    encoder = Encoder(
        "mobilenetv3_large_100.ra_in1k",
        "Encoder: MobileNetV3 (Howard et al. 2019), ImageNet weights by Ross Wightman, Apache-2.0.",
    )

    def __init__(self, kept: Weighted | None = None) -> None:
        """`kept` is a model whose gate the new one is to keep."""
        self._kept = kept and (kept.card, Graph(kept.graph, threads=1))

    def continuing(self, parent: Weighted, traits: Traits) -> Recipe:
        # With too few normal cases, training would unlearn what the parent knows of them.
        keeps = parent.card.step(Gate) and max(traits.cases_without) < _FEW_NORMALS
        return type(self)(parent) if keeps else self

    def prepare(self, colour: bool) -> Prepare:
        return Prepare(size=_SIZE, channels=3 if colour else 1, mean=0.4, std=0.225)

    def later_steps(
        self, graph: str, traits: Traits, pictures: list[Array], presence: Presence
    ) -> list[Step]:
        steps: list[Step] = [
            Recognise.of(pictures),
            Network(graph=graph, second_view=traits.second_view),
        ]
        if self._kept:
            card, earlier = self._kept
            # Most of these hold no lesion, which puts some near the threshold.
            edges = [mirrored(p[:, : len(p) // 3], len(p), 0) for p in some(pictures, 100)]
            taught = presence_of(earlier, cast(Prepare, card.step(Prepare)), edges)
            # Half of the drift is what it rightly learnt about this site's lesions.
            gate = followed(cast(Gate, card.step(Gate)), (presence(edges) + taught) / 2, taught)
            return [*filter(None, [card.step(Recognise)]), steps[-1], gate]
        if not any(traits.cases_without):
            faint, typical = np.quantile(
                presence(some(pictures, 200)).max(axis=1), [0.02, 0.5]
            ).tolist()
            return [*steps, Witness(faint=round(faint, 1), typical=round(typical, 1))]
        return [*steps, gate_for(traits.cases, np.array(traits.cases_without), _CAUTION)]

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return Pyramid(channels, labels, pretrained)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return self.adamw(network, 0.5)

    def adamw(self, network: nn.Module, share: float) -> torch.optim.Optimizer:
        """The pretrained encoder learns at a `share` of the rate."""
        named = list(network.named_parameters())
        groups = [
            {"params": [p for name, p in named if name.startswith("encoder.")], "share": share},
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
        if (
            self._kept
            and random.random() < 0.2
            and (tissue := beside(picture, masks, random)) is not None
        ):
            picture, masks = tissue, 0 * masks
        if random.random() < (0.3 if masks.any() else 0.45):
            picture = with_calipers(picture, masks, random)
        if random.random() < 0.3:
            picture = with_text(picture, random)
        picture, masks = reframed(picture, masks, size, not traits.sided, random)
        return restyled(picture, random), masks

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        network.train()
        self.hold(network, fraction)
        for group in optimiser.param_groups:
            group["lr"] = (
                _RATE * group["share"] * min(0.02 + fraction / 0.05, 1, (1 - fraction) / 0.7)
            )

    def hold(self, network: nn.Module, fraction: float) -> None:
        if fraction >= 0.3:
            cast(Pyramid, network).hold_early_stages()

    def outputs(
        self, network: nn.Module, pictures: torch.Tensor, targets: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        return dict(network(pictures)) | self.taught(pictures, targets)

    def taught(self, pictures: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        """The log-odds of the model whose gate is kept, if there is one."""
        if not self._kept:
            return {}
        card, graph = self._kept
        seen = interpolate(pictures, self.prepare(False).size, mode="bilinear")
        odds = pictures.new_tensor(graph(seen.cpu().contiguous().numpy())["presence"])
        present = _present(targets[:, : len(card.labels)]).bool()
        return {"taught": odds.where(~present, odds.clamp(min=_SURE))}

    def loss(self, outputs: dict[str, torch.Tensor], targets: torch.Tensor) -> torch.Tensor:
        present = _present(targets)
        coarse = interpolate(outputs["coarse"], scale_factor=4.0, mode="bilinear")
        return (
            _outline_loss(outputs["outline"], targets, present)
            + 0.4 * _outline_loss(coarse, avg_pool2d(targets, 2), present)
            + 0.4 * _presence_loss(outputs, present)
        )


def gate_for(cases: float, without: Array, caution: float) -> Gate:
    """`without` counts the cases that lack each label."""
    # How many normal scans one site happened to collect says nothing of the next patient.
    prior = np.log((cases - without + 1) / (without + 1)).clip(-2, 2)
    say = np.minimum(1, without / _ENOUGH_NORMALS)
    return Gate(threshold=prior.round(2).tolist(), say=say.round(2).tolist(), caution=caution)


def followed(gate: Gate, own: Array, taught: Array) -> Gate:
    """With its thresholds moved as far as a network's log-odds near them are from a teacher's."""
    distances = np.abs((own + taught) / 2 - gate.threshold)
    nearest = distances.argsort(axis=0)[: 1 + len(own) // 4]
    drift = np.take_along_axis(own - taught, nearest, axis=0).mean(axis=0).clip(-2, 2)
    thresholds = (drift + gate.threshold).clip(-20, 20).round(2)
    return gate.model_copy(update={"threshold": thresholds.tolist()})


def _present(targets: torch.Tensor) -> torch.Tensor:
    return (targets.amax((2, 3)) > 0.25).float()


def _presence_loss(outputs: dict[str, torch.Tensor], present: torch.Tensor) -> torch.Tensor:
    """Against another model's log-odds, if there are any to be `taught`."""
    if "taught" not in outputs:
        return binary_cross_entropy_with_logits(outputs["presence"], present)
    own, taught = outputs["presence"] / _SOFTENING, outputs["taught"] / _SOFTENING
    # The first term is about the decision, and the second keeps the scale.
    decision = binary_cross_entropy_with_logits(own, taught.sigmoid())
    return _SOFTENING * (decision + 0.1 * nn.functional.smooth_l1_loss(own, taught))


def _outline_loss(
    logits: torch.Tensor, targets: torch.Tensor, present: torch.Tensor
) -> torch.Tensor:
    """Only labels that are there count: the outline learns where, and the gate whether."""
    found = logits.sigmoid()
    dice = (2 * (found * targets).sum((2, 3)) + 1) / ((found + targets).sum((2, 3)) + 1)
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((2, 3))
    return ((1 - dice + entropy) * present).sum() / present.sum().clamp(min=1)
