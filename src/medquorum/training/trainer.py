"""From a split dataset to an exported network and the steps that run it."""

import hashlib
import math
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from medquorum.base.errors import MedquorumError
from medquorum.base.progress import Progress
from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.datasets.splits import Split
from medquorum.models.card import Card, CurvePoint, Run
from medquorum.models.looks import Looks, look_of
from medquorum.models.runtime import Graph
from medquorum.models.steps import Slices, Step, Tiles
from medquorum.scans.grid import Array
from medquorum.training.checkpoint import Checkpoint
from medquorum.training.export import export, weights_in
from medquorum.training.framing import Framing, choose_framing, framing_of
from medquorum.training.hardware import Hardware, tuned
from medquorum.training.loop import Budget, Loop
from medquorum.training.patches import Patches
from medquorum.training.recipes.recipe import Recipe, Traits
from medquorum.training.samples import Pictures, Sample, Samples, is_sided

GRAPH = "network.onnx"

# Curves need no more cases than this, and each one costs training time.
_CURVE_CASES = 64
# Export, the trial run and writing; then reading and scoring one test case.
_FINISH_SECONDS, _CASE_SECONDS = 4.0, 0.015
_VOXEL_SECONDS = 1e-7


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
    looks: Looks | None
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
        dataset: Dataset,
        split: Split,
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

        framing = (
            framing_of(recipe, self.parent.card)
            if self.parent
            else choose_framing(recipe, dataset, split.train)
        )
        prepare = framing.prepare
        if framing.tiled:
            self.progress.say(framing.in_words())
        train, validation = self._samples(dataset, split, framing)
        if epochs:
            steps = math.ceil(epochs * len(train) / recipe.batch)
        traits = _traits(dataset, split.train, framing, train)

        def seen(case: Case) -> tuple[Array, Array]:
            scan = case.entry.scan().imaged()
            return prepare.pixels(scan), look_of(scan)

        shown = [] if traits.slices else list(each_case(seen, some(split.train, 600)))
        whole = [pixels for pixels, _ in shown]

        origin = self.parent.id if self.parent else self._encoder_hash
        settings = (recipe.name, framing, origin, seed, minutes, steps, version("medquorum"))
        checkpoint = Checkpoint(_run_name(settings, train), started)
        passes = sum(map(framing.passes, split.test))
        voxels = sum(math.prod(case.survey.shape) for case in split.test) if traits.slices else 0
        budget = Budget(
            steps,
            deadline=started + 60 * (minutes or 0),
            reserve=lambda picture: (
                _FINISH_SECONDS
                + picture * (10 + len(validation) / 3)
                + picture * 0.7 * passes
                + _CASE_SECONDS * len(split.test)
                + _VOXEL_SECONDS * voxels
            ),
            curve_points=min(epochs, 100) if epochs else 10,
        )
        with tuned(hardware, seed):
            network = self._network(framing.first.channels, traits)
            loop = Loop(
                recipe, network, prepare, traits, train, validation, hardware, seed, self.progress
            )
            at = loop.run(budget, checkpoint)
            self.progress.update("Exporting", 0)
            examples = [p for p, _ in _fixed(train, 2)] if framing.tiled else some(whole, 200)
            pictures = prepare.normalised(np.array(examples)).transpose(0, 3, 1, 2).copy()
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
        chain: list[Step] = [framing.first]
        if framing.tiled:
            scaling = prepare.model_dump(include={"size", "mean", "std"})
            chain.append(Tiles(graph=GRAPH, second_view=traits.second_view, **scaling))
        else:
            chain += recipe.later_steps(GRAPH, traits, whole, presence)
        looks = Looks.of([look for _, look in shown]) if shown else None
        return Trained(graph, chain, looks, run, credits, at.seconds, checkpoint)

    def _samples(
        self, dataset: Dataset, split: Split, framing: Framing
    ) -> tuple[Samples, list[Sample]]:
        """To train on, and to draw the curves with."""
        prepare = framing.prepare
        if framing.tiled:
            watched = Patches(dataset, some(split.validation, 8), framing)
            return Patches(dataset, split.train, framing), _fixed(watched, _CURVE_CASES)
        stored = prepare.model_copy(update={"size": self.recipe.stored_size(prepare)})
        validation = Pictures(dataset, some(split.validation, _CURVE_CASES), prepare)
        return Pictures(dataset, split.train, stored), validation.samples

    def _network(self, channels: int, traits: Traits) -> torch.nn.Module:
        try:
            network = self.recipe.network(channels, len(traits.cases_without), self._pretrained)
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


def _traits(dataset: Dataset, cases: list[Case], framing: Framing, samples: Samples) -> Traits:
    labels = dataset.outlined_labels()
    present = [labels.among(case.survey.regions) for case in cases]
    without = [sum(n + 1 not in own for own in present) for n in range(len(labels.names))]
    slices = framing.first if isinstance(framing.first, Slices) else None
    # Mirroring a sagittal slice swaps front and back. One lesion in a picture may lie anywhere.
    sagittal = slices is not None and slices.plane == "sagittal"
    sided = sagittal or ((slices is not None or len(without) > 1) and is_sided(samples))
    return Traits(len(cases), without, sided, slices is not None, framing.prepare.size)


def _fixed(samples: Samples, count: int) -> list[Sample]:
    random = np.random.default_rng(0)
    return [samples.draw(index, random) for index in some(range(len(samples)), count)]


def _run_name(settings: object, samples: Samples) -> str:
    """Runs share a checkpoint only if they would train the same way on the same pixels."""
    hashed = hashlib.sha256(repr(settings).encode())
    for array in samples.arrays():
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:32]
