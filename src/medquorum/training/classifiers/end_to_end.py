"""The method of Balaji et al. and its baselines. docs/classification.md has what we chose."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.base.text import listed, some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.runtime import Graph
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array
from medquorum.training.augment import reframed, restained
from medquorum.training.classifiers.common import calibrated, looks_of, prepare_for
from medquorum.training.encoders import Encoder, Weights
from medquorum.training.export import as_input, export
from medquorum.training.job import Job, Trained, setting
from medquorum.training.networks.dense import ACTIVATIONS, Dense, body_of
from medquorum.training.recipes.recipe import Learning, Traits
from medquorum.training.samples import Sample, shelved
from medquorum.training.session import Session


class _Classified:
    """Pictures with their class as a mask of one pixel. Each class is drawn equally often."""

    def __init__(self, dataset: Dataset, cases: Sequence[Case], prepare: Prepare) -> None:
        self.truth = dataset.class_numbers(cases)
        masks = np.eye(len(dataset.classes), dtype=np.uint8)[self.truth, None, None] * 255
        pictures = each_case(lambda case: prepare.pixels(case.entry.scan().imaged()), cases)
        self.samples = shelved(zip(pictures, masks, strict=True))
        self._by_class = [np.flatnonzero(self.truth == each) for each in np.unique(self.truth)]

    def __len__(self) -> int:
        return len(self.samples)

    def draw(self, index: int, random: np.random.Generator) -> Sample:
        return self.samples[int(random.choice(self._by_class[index % len(self._by_class)]))]

    def arrays(self) -> Iterator[Array]:
        return (array for sample in self.samples for array in sample)


class _Learning(Learning):
    batch = 16
    minutes = 5

    def __init__(self, recipe: "EndToEnd", size: int) -> None:
        self.name, self._recipe, self._size = recipe.name, recipe, size
        self.encoder = Encoder.named(recipe.pretrained) if recipe.pretrained else None

    def network(self, channels: int, labels: int, pretrained: Weights | None) -> nn.Module:
        activation = ACTIVATIONS[self._recipe.activation]
        name = self.encoder.name if self.encoder else self._recipe.body
        body, width = body_of(name, pretrained, self._size, activation)
        return Dense(body, width, self._recipe.reader, labels, activation())

    def optimiser(self, network: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)

    def pace(self, network: nn.Module, optimiser: torch.optim.Optimizer, fraction: float) -> None:
        network.train()
        share = min(0.05 + fraction / 0.05, (1 + math.cos(math.pi * fraction)) / 2)
        optimiser.param_groups[0]["lr"] = self._recipe.rate * share

    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> Sample:
        moved, _ = reframed(picture, picture[..., :1], len(picture), True, random)
        return restained(moved, random), masks

    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        scores, truth = outputs["scores"], targets.flatten(1).argmax(1)
        right = (scores.argmax(1) == truth).float()
        return nn.functional.cross_entropy(scores, truth), right, right[:0]


@dataclass(frozen=True)
class EndToEnd:
    """`pretrained` is a timm name that takes the place of the body."""

    name: str
    body: str
    reader: str = ""
    pretrained: str = setting("")
    activation: str = setting("relu")
    rate: float = setting(1e-3)
    size: int = setting(0)

    def fit(self, job: Job) -> Trained:
        if self.activation not in ACTIVATIONS:
            raise MedquorumError(f"--set activation takes one of: {listed(ACTIVATIONS)}.")
        if not 0 < self.rate < 1:
            raise MedquorumError(f"--set rate must be between 0 and 1, not {self.rate}.")
        dataset, split = job.dataset, job.split
        own = prepare_for(split.train, self.size, usual=128, least=64, step=16)
        prepare = (job.parent and job.parent.card.step(Prepare)) or own
        session = Session(_Learning(self, prepare.size), job)
        train, validation = (
            _Classified(dataset, cases, prepare) for cases in (split.train, split.validation)
        )
        traits = Traits(len(train), [0] * len(dataset.classes), False, False, prepare.size)
        passes = len(job.scored) + len(validation)
        network = session.run(3, prepare, traits, train, some(validation.samples, 64), passes)

        def prepared(pixels: Array) -> Array:
            return as_input([pixels, pixels[:, ::-1]], prepare)

        graph = export(network, prepared(train.samples[0][0]))
        run = Graph(graph, 1)
        scores = in_parallel(
            lambda s: run(prepared(s[0]))["scores"].mean(axis=0), validation.samples
        )
        step = calibrated(
            job, np.reshape(list(scores), (-1, len(dataset.classes))), validation.truth, most=3
        )
        return session.trained(graph, [prepare, step], looks_of(split.train))
