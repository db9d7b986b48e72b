"""The method of Souza et al.: a slice gate, Mask R-CNN, and a border moved by Parzen windows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from sklearn.model_selection import GroupKFold
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.text import some
from medquorum.models.model import GRAPH
from medquorum.models.steps import Lungs, Prepare, SliceGate, Step, Sweep
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Scan
from medquorum.training.augment import reframed, retoned
from medquorum.training.classifiers.features import Picture
from medquorum.training.classifiers.search import Examples, Search
from medquorum.training.encoders import Encoder, Weights
from medquorum.training.export import as_input, export
from medquorum.training.job import Job, Trained, setting
from medquorum.training.lungs.refinements import refinement
from medquorum.training.lungs.stacks import SLICES, Stacks
from medquorum.training.networks.mask_rcnn import BACKBONE, Detector
from medquorum.training.recipes.recipe import Learning, Traits
from medquorum.training.samples import Sample
from medquorum.training.session import Session

_GATE = "gate.onnx"
_GATE_INPUT = Prepare(size=128, channels=3, mean=0.45, std=0.225)
_GATE_SLICES, _GATE_SHARE = 1500, 1 / 3
_INPUT = Prepare(size=192, channels=1, mean=0.45, std=0.225)


class _Learning(Learning):
    name = "maskrcnn-parzen"
    batch = 4
    minutes = 20
    encoder = Encoder(
        BACKBONE,
        "Encoder: ResNet-18 (He et al. 2016), ImageNet weights by Ross Wightman, Apache-2.0.",
    )

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        return Detector(labels, pretrained, _INPUT.size)

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        network.train()
        optimiser.param_groups[0]["lr"] = 6e-4 * min(0.05 + fraction / 0.05, 1 - fraction)

    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> Sample:
        square = picture.shape[-1:] * 2
        picture, masks = (resized(np.dstack(list(own)), square) for own in (picture, masks[:, 0]))
        picture, masks = reframed(picture, masks, _INPUT.size, False, random)
        return retoned(picture, random), masks

    def outputs(
        self, network: nn.Module, pictures: torch.Tensor, targets: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        # bfloat16 would round the boxes to whole pixels.
        with torch.autocast(pictures.device.type, enabled=False):
            return dict(network.losses(pictures, targets))  # type: ignore[operator]

    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        # Training gives only losses. This is the typical probability of a mask pixel's truth.
        right = (-outputs["loss_mask"].detach()).exp()[None]
        return torch.stack(list(outputs.values())).sum(), right, right[:0]


@dataclass(frozen=True)
class MaskRCNNParzen:
    refine: str = setting("parzen")
    extractors: str = setting("paper")
    trials: int = setting(5)

    def fit(self, job: Job) -> Trained:
        last, learning = refinement(self.refine), _Learning()
        session, stacks = Session(learning, job), Stacks(job)
        minutes = (
            None if job.steps or job.epochs else _GATE_SHARE * (job.minutes or learning.minutes)
        )
        gate = Search(self.extractors, self.trials).run(
            replace(job, minutes=minutes, parent=None), _slices_to_gate(stacks), _GATE_INPUT
        )
        stacks.choose(with_lung=1, without=0)
        network = session.run(1, _INPUT, stacks.traits, stacks, [], 200 * len(job.split.test))
        plane = stacks.draw(len(stacks) // 2, np.random.default_rng(0))[0][0]
        example = _INPUT.pixels(Scan.from_array(plane))
        steps: list[Step] = [
            SLICES,
            SliceGate(graph=_GATE, prepare=_GATE_INPUT),
            Sweep(graph=GRAPH, offsets=[0], **_INPUT.model_dump(include={"size", "mean", "std"})),
            Lungs(dark=0, sure=0),
            *last,
        ]
        trained = session.trained(export(network, as_input([example], _INPUT)), steps, None)
        return replace(
            trained,
            graphs=trained.graphs | {_GATE: gate.graph},
            run=trained.run.model_copy(update={"head": f"gate: {gate.source.name}, {gate.head}"}),
            credits=[*trained.credits, gate.source.credit],
            ranking=gate.ranking,
        )


def _slices_to_gate(stacks: Stacks) -> Examples:
    places = [(n, index) for n, has in enumerate(stacks.has_lung) for index in range(len(has))]
    places = some(places, _GATE_SLICES)
    truth = np.array([stacks.has_lung[n][index] for n, index in places], int)
    groups = [stacks.cases[n].group for n, _ in places]
    if len(set(groups)) < 2 or len(set(truth)) < 2:
        raise MedquorumError(
            "The slice gate needs two patients to train on, and slices without lung. Add some."
        )
    pictures = [
        Picture(
            f"{stacks.cases[n].survey.digest} {SLICES!r} {index}",
            partial(Scan.from_array, stacks.chests[n].scan.pixels[index]),
        )
        for n, index in places
    ]
    folds = GroupKFold(min(5, len(set(groups)))).split(truth, truth, groups)
    return Examples(pictures, truth, list(folds), classes=2, positive=1)
