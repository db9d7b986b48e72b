"""DP-SGD (Abadi et al. 2016) over patients or images, with Opacus's gradients and accounting."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from scipy.special import ndtri
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case, patients_in
from medquorum.models.card import Privacy
from medquorum.scans.grid import Array
from medquorum.training.job import Job
from medquorum.training.privacy.budget import PrivacyBudget

# Neither depends on the number of cases, so the card gives that away nowhere.
_SAMPLING, _STEPS = 0.25, 80
# Of epsilon, for one count of how common each kind of case is.
_COUNT_SHARE = 0.1
# Below nearly every gradient's length, so that each case has the same pull.
_CLIP = 0.1
_AT_ONCE = 8

Batch = TypeVar("Batch")


def entropy(*shape: int) -> Array:
    """Uniform between 0 and 1, from the operating system: no seed could give it again."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return ((bits + 0.5) / 2**52).reshape(shape)


class Descent:
    """A unit is a patient where they are known, and else a picture with its copies."""

    def __init__(self, job: Job, cases: Sequence[Case], budget: PrivacyBudget) -> None:
        places = defaultdict(list)
        for place, case in enumerate(cases):
            places[case.group].append(place)
        self._units, self._progress = list(places.values()), job.progress
        if budget.delta * len(self._units) >= 1:
            raise MedquorumError(f"For so many cases, give a --delta under {1 / len(places):.0e}.")
        self.steps = job.steps or (math.ceil(job.epochs / _SAMPLING) if job.epochs else _STEPS)
        self.count_noise = 1 / (_COUNT_SHARE * budget.epsilon)
        with warnings.catch_warnings(action="ignore"):
            noise = get_noise_multiplier(
                target_epsilon=(1 - _COUNT_SHARE) * budget.epsilon,
                target_delta=budget.delta,
                sample_rate=_SAMPLING,
                steps=self.steps,
                accountant="prv",
                epsilon_tolerance=0.02 * budget.epsilon,
            )
        self.privacy = Privacy(
            epsilon=budget.epsilon,
            delta=budget.delta,
            unit="patient" if patients_in(cases) else "image",
            noise=noise,
            sampling=_SAMPLING,
        )

    def counts(self, kinds: Array, count: int) -> Array:
        """Questions × answers: about how many units give each, from cases × questions.

        It may be asked once. The noise is `count_noise` for each question.
        """
        shares = sum(np.eye(count)[kinds[own]].mean(axis=0) for own in self._units)
        laplace = kinds.shape[1] * np.log(np.divide(*entropy(2, kinds.shape[1], count)))
        return np.asarray(np.maximum(np.round(shares + self.count_noise * laplace), 1))

    def run(
        self,
        network: nn.Module,
        prepared: Callable[[list[int]], Batch],
        loss: Callable[[Batch], torch.Tensor],
        rate: float,
    ) -> None:
        """`prepared` does the frozen part of the work for the cases at some places, in threads.

        `loss` sums over those cases, and no case's term may depend on another.
        """
        torch.set_num_threads(1)
        weights = [each for each in network.parameters() if each.requires_grad]
        watched = GradSampleModule(network, loss_reduction="sum")
        for layer in network.modules():
            # Opacus follows only layers that are training, and no BatchNorm may be.
            layer.training = any(each.requires_grad for each in layer.parameters(recurse=False))
        adam = torch.optim.Adam(weights)
        clipper = DPOptimizer(
            adam,
            noise_multiplier=0,
            max_grad_norm=_CLIP,
            expected_batch_size=None,
            loss_reduction="sum",
        )
        for step in self._progress.over("Training", range(self.steps), self.steps):
            # One picture stands for its unit, so that clipping it bounds the whole unit's part.
            draws = zip(self._units, *entropy(2, len(self._units)), strict=True)
            batch = [own[int(pick * len(own))] for own, chance, pick in draws if chance < _SAMPLING]
            parts = (batch[start : start + _AT_ONCE] for start in range(0, len(batch), _AT_ONCE))
            for part in in_parallel(prepared, parts):
                with warnings.catch_warnings(action="ignore"):
                    loss(part).backward()
                clipper.clip_and_accumulate()
                watched.zero_grad(set_to_none=True)
            for weight in weights:
                # Opacus's own noise comes from torch's generator, which has a seed.
                noise = _CLIP * self.privacy.noise * ndtri(entropy(*weight.shape))
                summed = weight.summed_grad if batch else 0  # type: ignore[attr-defined]
                weight.grad = summed + torch.empty_like(weight).copy_(torch.from_numpy(noise))
            adam.param_groups[0]["lr"] = rate * min((step + 1) / 5, 1, 2 - 2 * step / self.steps)
            adam.step()
            clipper.zero_grad(set_to_none=True)
        watched.remove_hooks()
