"""From a split dataset to an exported network and the steps that run it."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.datasets.splits import Split
from medquorum.models.card import Card, CurvePoint, Run
from medquorum.models.runtime import Graph
from medquorum.models.steps import Prepare, Recognise, Step
from medquorum.scans.scan import Array
from medquorum.training.checkpoint import Checkpoint
from medquorum.training.export import export, weights_in
from medquorum.training.hardware import Hardware, tuned
from medquorum.training.loop import Budget, Loop
from medquorum.training.recipes.recipe import Recipe, Traits
from medquorum.training.samples import Sample, is_sided, load_samples

Item = TypeVar("Item")

GRAPH = "network.onnx"

# Curves need no more cases than this, and each one costs training time.
_CURVE_CASES = 64
# Export, the trial run and writing; then reading and scoring one test case.
_FINISH_SECONDS, _CASE_SECONDS = 4.0, 0.015


@dataclass(frozen=True)
class Parent:
    """The model that training starts from."""

    path: Path
    id: str
    card: Card
    graph: bytes


@dataclass(frozen=True)
class Trained:
    graph: bytes
    steps: list[Step]
    run: Run
    credits: list[str]
    earlier_seconds: float
    checkpoint: Checkpoint


class Trainer:
    """A recipe with the weights that it starts from: a pretrained encoder's, or a parent's."""

    def __init__(
        self, recipe: Recipe, parent: Parent | None, encoder: Path | None, progress: Progress
    ) -> None:
        self.recipe, self.parent, self.progress = recipe, parent, progress
        self._encoder_file = encoder
        self._pretrained = None
        self._encoder_hash = parent.card.run.encoder_sha256 if parent and parent.card.run else None
        if encoder and (parent or not recipe.encoder):
            holder = "--from" if parent else f"The recipe {recipe.name}"
            raise MedquorumError(f"{holder} takes no pretrained encoder. Leave out --encoder.")
        if recipe.encoder and not parent:
            self._pretrained, self._encoder_hash = recipe.encoder.load(encoder, progress)

    def fit(
        self,
        split: Split,
        label_codes: Mapping[str, set[int]],
        hardware: Hardware,
        *,
        seed: int,
        started: float,
        minutes: float | None,
        steps: int | None,
        epochs: int | None,
    ) -> Trained:
        recipe = self.recipe
        if minutes is None and steps is None and epochs is None:
            minutes, epochs = recipe.minutes, recipe.epochs
        if epochs:
            steps = math.ceil(epochs * len(split.train) / recipe.batch)

        prepare = self._prepare(split)
        stored = prepare.model_copy(update={"size": recipe.stored_size(prepare)})
        train = load_samples(split.train, label_codes, stored)
        validation = load_samples(_some(split.validation, _CURVE_CASES), label_codes, prepare)
        looks = list(in_parallel(lambda c: prepare.pixels(c.entry.scan()), _some(split.train, 600)))
        without = [
            sum(not case.survey.codes & own for case in split.train) for own in label_codes.values()
        ]
        traits = Traits(len(train), without, is_sided(train), Recognise.of(looks))

        origin = self.parent.id if self.parent else self._encoder_hash
        settings = (recipe.name, origin, seed, minutes, steps, version("medquorum"))
        checkpoint = Checkpoint(_run_name(settings, train), started)
        budget = Budget(
            steps,
            deadline=started + 60 * (minutes or 0),
            reserve=lambda picture: (
                _FINISH_SECONDS
                + picture * (10 + len(validation) / 3)
                + (picture * 0.7 + _CASE_SECONDS) * len(split.test)
            ),
            curve_points=min(epochs, 100) if epochs else 10,
        )
        with tuned(hardware, seed):
            network = self._network(prepare, traits)
            loop = Loop(
                recipe, network, prepare, traits, train, validation, hardware, seed, self.progress
            )
            at = loop.run(budget, checkpoint)
            self.progress.update("Exporting", 0)
            pictures = prepare.normalised(np.array(_some(looks, 200))).transpose(0, 3, 1, 2).copy()
            graph = export(network, pictures[:2])

        def presence() -> Array:
            run = Graph(graph, hardware.threads)
            return np.concatenate([run(picture[None])["presence"] for picture in pictures])

        run = Run(
            recipe=recipe.name,
            seed=seed,
            steps=at.step,
            epochs=round(at.step * recipe.batch / len(train), 2),
            batch=recipe.batch,
            minutes=minutes,
            encoder=recipe.encoder.name if recipe.encoder else None,
            encoder_sha256=self._encoder_hash,
            versions={
                name: version(name) for name in ("medquorum", "torch", "timm", "onnxruntime")
            },
            curves=[CurvePoint.model_validate(point) for point in at.curves],
        )
        credits = [recipe.encoder.credit] if recipe.encoder else []
        chain = [prepare, *recipe.later_steps(GRAPH, traits, presence)]
        return Trained(graph, chain, run, credits, at.seconds, checkpoint)

    def _prepare(self, split: Split) -> Prepare:
        if self.parent:
            return self.recipe.prepare(_channels(self.parent.card) == 3)
        # A few Doppler pictures do not make a colour dataset.
        some = _some(split.train, 16)
        spread = [np.ptp(case.entry.scan().as_8bit(3)[::4, ::4], axis=2).mean() for case in some]
        return self.recipe.prepare(bool(np.median(spread) > 2))

    def _network(self, prepare: Prepare, traits: Traits) -> torch.nn.Module:
        try:
            network = self.recipe.network(
                prepare.channels, len(traits.cases_without), self._pretrained
            )
        except (KeyError, RuntimeError) as error:
            if self.recipe.encoder and self._encoder_file:
                raise self.recipe.encoder.unfit(self._encoder_file) from error
            raise
        if self.parent:
            weights, own = weights_in(self.parent.graph), network.state_dict()
            needed = [name for name in own if not name.endswith("num_batches_tracked")]
            if any(
                name not in weights or weights[name].shape != own[name].shape for name in needed
            ):
                raise MedquorumError(
                    f"{self.parent.path} does not hold the network of the recipe "
                    f"{self.recipe.name}. Leave out --from or --recipe."
                )
            network.load_state_dict(own | {name: weights[name] for name in needed})
        return network


def _some(items: list[Item], most: int) -> list[Item]:
    return items[:: math.ceil(len(items) / most) or 1]


def _channels(card: Card) -> int:
    return next(step.channels for step in card.steps if isinstance(step, Prepare))


def _run_name(settings: object, samples: list[Sample]) -> str:
    """Runs share a checkpoint only if they would train the same way on the same pixels."""
    hashed = hashlib.sha256(repr(settings).encode())
    for sample in samples:
        for array in sample:
            hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:32]
