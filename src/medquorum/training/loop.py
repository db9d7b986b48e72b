"""The training loop that every recipe shares."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.progress import Progress
from medquorum.base.text import counted, duration
from medquorum.models.steps import Prepare
from medquorum.training.checkpoint import Checkpoint, Position
from medquorum.training.hardware import Hardware
from medquorum.training.recipes.recipe import Learning, Traits
from medquorum.training.samples import Order, Sample, Samples, as_tensors
from medquorum.training.shards import Shards


@dataclass(frozen=True)
class Budget:
    """A run ends after `steps` or, without them, in time for the command to end by `deadline`.

    `reserve` gives the seconds that the rest of the command needs, from the seconds per picture.
    """

    steps: int | None
    deadline: float
    reserve: Callable[[float], float]
    curve_points: int


@dataclass
class Loop:
    recipe: Learning
    network: nn.Module
    prepare: Prepare
    traits: Traits
    train: Samples
    validation: Sequence[Sample]
    hardware: Hardware
    seed: int
    progress: Progress

    def run(self, budget: Budget, checkpoint: Checkpoint) -> Position:
        self.network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = self.recipe.optimiser(self.network)
        at = checkpoint.restore(self.network, optimiser)
        if at.step:
            self.progress.say(f"Resuming at step {at.step:,}, with {at.fraction:.0%} done.")
        clock = _Clock(budget, at, self.recipe.batch)
        with Shards(self.network, self.hardware) as shards:
            while at.fraction < 1:
                at.recent.append(self.step(shards, optimiser, at))
                at.step += 1
                before = at.fraction
                at.fraction, left = clock.after(at.step)
                if int(at.fraction * budget.curve_points) > int(before * budget.curve_points):
                    at.curves.append(self._curve_point(at))
                    at.recent.clear()
                    self.progress.found("curves", at.curves)
                if clock.steps_timed == 2 and budget.steps and left > 60:
                    self.progress.say(
                        f"{counted(budget.steps - at.step, 'step')} to go will take about "
                        f"{duration(left)}. For less, stop and give --minutes."
                    )
                self.progress.update("Training", at.fraction, left)
                if checkpoint.is_due() or at.fraction >= 1:
                    checkpoint.save(self.network, optimiser, at)
        return at

    def step(
        self, shards: Shards, optimiser: torch.optim.Optimizer, at: Position
    ) -> tuple[float, float]:
        def work(
            network: nn.Module, shard: int, chosen: Sequence[int]
        ) -> tuple[torch.Tensor, float]:
            random = np.random.default_rng([self.seed, 1 + shard, at.step])
            samples = [
                self.recipe.sample(*self.train.draw(n, random), self.traits, at.fraction, random)
                for n in chosen
            ]
            loss, right, _ = self._forward(network, samples)
            return loss, right.mean().item()

        for network in shards.networks:
            self.recipe.pace(network, optimiser, at.fraction)
        batch = Order(len(self.train), self.recipe.batch, self.seed).at(at.step)
        loss, accuracy = shards.backward(work, batch)
        if not math.isfinite(loss):
            raise MedquorumError(f"Training diverged at step {at.step}. Try another --seed.")
        shards.descend(optimiser)
        return loss, accuracy

    def _forward(
        self, network: nn.Module, samples: Sequence[Sample]
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        pictures, targets = as_tensors(samples, self.prepare, self.hardware.device)
        with self.hardware.autocast():
            outputs = self.recipe.outputs(network, pictures, targets)
        return self.recipe.judged({name: own.float() for name, own in outputs.items()}, targets)

    @torch.no_grad()
    def _curve_point(self, at: Position) -> dict[str, float]:
        loss, accuracy = np.mean(at.recent, axis=0)
        point = {"step": at.step, "loss": loss, "accuracy": accuracy}
        self.network.eval()
        losses, accuracies, dices = [], [], []
        for start in range(0, len(self.validation), self.recipe.batch):
            batch_loss, right, overlaps = self._forward(
                self.network, self.validation[start : start + self.recipe.batch]
            )
            losses += [batch_loss.item()] * len(right)
            accuracies += right.tolist()
            dices += overlaps.tolist()
        for name, values in (("loss", losses), ("accuracy", accuracies), ("dice", dices)):
            if values:
                point[f"validation_{name}"] = np.mean(values)
        return {name: round(float(value), 5) for name, value in point.items()}


class _Clock:
    """Turns steps or time into the share of the run that is done."""

    def __init__(self, budget: Budget, at: Position, batch: int) -> None:
        self._budget, self._batch = budget, batch
        self._resumed_at = at.fraction
        self._began = self._last = time.monotonic()
        self._step_seconds = 0.0
        self._fraction = at.fraction
        self.steps_timed = 0

    def after(self, step: int) -> tuple[float, float]:
        """The share done, and the seconds until the whole command ends."""
        now = time.monotonic()
        self.steps_timed += 1
        # The first step also builds kernels, so it is forgotten once there is a second.
        weight = max(0.03, 1 / max(1, self.steps_timed - 1))
        self._step_seconds += weight * (now - self._last - self._step_seconds)
        self._last = now
        reserve = self._budget.reserve(self._step_seconds / self._batch)
        if steps := self._budget.steps:
            return step / steps, (steps - step) * self._step_seconds + reserve

        # A resumed run has had its share of the budget already.
        ahead = 1 - self._resumed_at
        span = ahead * (self._budget.deadline - reserve - self._began)
        left = self._began + span - now
        # One slow first step must not end a run that has time for many.
        warming_up = self.steps_timed < 3 and now + 4 * self._step_seconds < self._budget.deadline
        if not warming_up:
            done = 1.0 if left < self._step_seconds else 1 - ahead * left / span
            self._fraction = max(self._fraction, done)
        return self._fraction, max(left, 0) + reserve
