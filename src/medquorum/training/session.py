"""One run of the loop: its first weights, its budget and its checkpoint."""

import hashlib
import math
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import torch

from medquorum.base.errors import MedquorumError
from medquorum.models.card import CurvePoint
from medquorum.models.looks import Looks
from medquorum.models.model import GRAPH
from medquorum.models.steps import Prepare, Step
from medquorum.training.checkpoint import Checkpoint
from medquorum.training.export import weights_in
from medquorum.training.hardware import tuned
from medquorum.training.job import Job, Trained
from medquorum.training.loop import Budget, Loop
from medquorum.training.recipes.recipe import Learning, Traits
from medquorum.training.samples import Sample, Samples

# Export, the trial run and writing; then reading and scoring one test case, and one of its voxels.
_FINISH_SECONDS, _CASE_SECONDS, _VOXEL_SECONDS = 4.0, 0.015, 1e-7


class Session:
    """Starts from a pretrained encoder's weights, or a parent's."""

    def __init__(self, recipe: Learning, job: Job) -> None:
        self._recipe, self._job, parent = recipe, job, job.parent
        self._pretrained = None
        self.encoder_hash = parent.card.run.encoder_sha256 if parent and parent.card.run else None
        if job.encoder and (parent or not recipe.encoder):
            holder = "--from" if parent else f"The recipe {recipe.name}"
            raise MedquorumError(f"{holder} takes no pretrained encoder. Leave out --encoder.")
        if recipe.encoder and not parent:
            self._pretrained, self.encoder_hash = recipe.encoder.load(job.encoder, job.progress)
        given = (job.minutes, job.steps, job.epochs) != (None, None, None)
        self._minutes, self._epochs = (
            (job.minutes, job.epochs) if given else (recipe.minutes, recipe.epochs)
        )

    def run(
        self,
        channels: int,
        prepare: Prepare,
        traits: Traits,
        train: Samples,
        validation: Sequence[Sample],
        passes: int,
    ) -> torch.nn.Module:
        """`passes` is how often the network will run after training, which the budget covers."""
        recipe, job, epochs = self._recipe, self._job, self._epochs
        steps = math.ceil(epochs * len(train) / recipe.batch) if epochs else job.steps
        origin = job.parent.id if job.parent else self.encoder_hash
        settings = (recipe.name, job.settings, prepare, origin, job.seed, self._minutes, steps)
        self._checkpoint = Checkpoint(_run_name(settings, train), job.started)
        test = job.scored
        voxels = sum(math.prod(case.survey.shape) for case in test) if traits.slices else 0
        fixed = _FINISH_SECONDS + _CASE_SECONDS * len(test) + _VOXEL_SECONDS * voxels
        budget = Budget(
            steps,
            deadline=job.started + 60 * (self._minutes or 0),
            reserve=lambda picture: fixed + picture * (10 + len(validation) / 3 + 0.7 * passes),
            curve_points=min(epochs, 100) if epochs else 10,
        )
        with tuned(job.hardware, job.seed):
            network = self.network(channels, len(traits.cases_without))
            loop = Loop(
                recipe,
                network,
                prepare,
                traits,
                train,
                validation,
                job.hardware,
                job.seed,
                job.progress,
            )
            self._at = loop.run(budget, self._checkpoint)
        self._samples, self._watched = len(train), bool(validation)
        job.progress.update("Exporting", 0)
        return network

    def trained(self, graph: bytes, steps: list[Step], looks: Looks | None) -> Trained:
        recipe, at = self._recipe, self._at
        run = self._job.run(
            recipe=recipe.name,
            steps=at.step,
            epochs=round(at.step * recipe.batch / self._samples, 2),
            batch=recipe.batch,
            minutes=self._minutes,
            encoder=recipe.encoder.name if recipe.encoder else None,
            encoder_sha256=self.encoder_hash,
            curves=[CurvePoint.model_validate(point) for point in at.curves],
        )
        credits = [recipe.encoder.credit] if recipe.encoder else []
        return Trained(
            {GRAPH: graph},
            steps,
            looks,
            run,
            credits,
            at.seconds,
            self._checkpoint.discard,
            watched_only=self._watched,
        )

    def network(self, channels: int, labels: int) -> torch.nn.Module:
        recipe, parent = self._recipe, self._job.parent

        def built() -> torch.nn.Module:
            return recipe.network(channels, labels, self._pretrained)

        network = recipe.encoder.fitting(self._job.encoder, built) if recipe.encoder else built()
        if parent:
            weights, own = weights_in(parent.graph), network.state_dict()
            needed = [name for name in own if not name.endswith("num_batches_tracked")]
            if any(
                name not in weights or weights[name].shape != own[name].shape for name in needed
            ):
                raise MedquorumError(
                    f"{parent.path} does not hold the network of the recipe "
                    f"{recipe.name}. Leave out --from or --recipe."
                )
            network.load_state_dict(own | {name: weights[name] for name in needed})
        return network


def _run_name(settings: object, samples: Samples) -> str:
    """Runs share a checkpoint only if they would train the same way on the same pixels."""
    hashed = hashlib.sha256(repr((settings, version("medquorum"))).encode())
    for array in samples.arrays():
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:32]
