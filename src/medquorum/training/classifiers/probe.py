"""The default classifier: a linear head on the statistics of a frozen DINOv2, at four depths."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case
from medquorum.datasets.folds import folds_of
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array
from medquorum.training.classifiers.common import calibrated, looks_of, prepare_for
from medquorum.training.classifiers.features import features_of, pictures_of
from medquorum.training.encoders import Encoder, Weights, timm_network
from medquorum.training.export import as_input, export
from medquorum.training.hardware import tuned
from medquorum.training.job import GRAPH, Job, Trained, setting

ENCODER = Encoder(
    "vit_small_patch14_dinov2.lvd142m", "Encoder: DINOv2 (Oquab et al. 2023), Apache-2.0."
)

_DEPTHS = (2, 5, 8, 11)
_PATCH, _LEAST = 14, 84
_MINUTES = 5
# Per feature. From light, for thousands of patients, to heavy, for a few.
_PENALTIES = (0.2, 1.0, 5.0)
_FINISH_SECONDS = 20


class Statistics(nn.Module):
    """Early layers tell texture and late ones shape; the spread tells how mixed a picture is."""

    def __init__(self, weights: Weights, size: int) -> None:
        super().__init__()
        self.encoder = timm_network(ENCODER.name, weights, size)

    def maps(self, pictures: torch.Tensor) -> torch.Tensor:
        """Each feature's part at each place, such that their mean is the feature."""
        layers = self.encoder.forward_intermediates(  # type: ignore[operator]
            pictures, indices=_DEPTHS, norm=True, intermediates_only=True
        )
        tokens = torch.cat(layers, dim=1).float()
        squares = (tokens - tokens.mean((2, 3), keepdim=True)) ** 2
        return torch.cat([tokens, squares / (squares.mean((2, 3), keepdim=True) + 1e-6).sqrt()], 1)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.maps(pictures).mean((2, 3))


class _Probed(nn.Module):
    def __init__(self, body: Statistics, features: Array, ridge: Ridge) -> None:
        super().__init__()
        self.body, self.head = body, nn.Conv2d(features.shape[1], len(ridge.coef_), 1)
        self.centre = nn.Buffer(torch.tensor(features.mean(axis=0)))
        self.spread = nn.Buffer(torch.tensor(_spread(features)))
        weight = torch.tensor(ridge.coef_)[..., None, None]
        self.head.load_state_dict({"weight": weight, "bias": torch.tensor(ridge.intercept_)})

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = (self.body.maps(pictures) - self.centre[:, None, None]) / self.spread[:, None, None]
        evidence = self.head(maps)
        return {
            "scores": evidence.mean((2, 3)),
            "evidence": evidence,
            "features": maps.mean((2, 3)),
        }


@dataclass(frozen=True)
class Probe:
    size: int = setting(0)

    def fit(self, job: Job) -> Trained:
        if job.parent:
            raise MedquorumError(
                "The quick classifier fits its head anew each time, so it cannot continue from "
                "a model. Leave out --from, and let the two vote."
            )
        weights, digest = ENCODER.load(job.encoder, job.progress)
        cases = job.split.train + job.split.validation
        truth, count = job.dataset.class_numbers(cases), len(job.dataset.classes)
        with tuned(job.hardware, job.seed):
            prepare = prepare_for(cases, self.size, usual=224, least=_LEAST, step=_PATCH)
            body = ENCODER.fitting(job.encoder, lambda: Statistics(weights, prepare.size))
            wanted = prepare.size
            prepare, views = self._affordable(job, cases, prepare, body)
            body = body if prepare.size == wanted else Statistics(weights, prepare.size)
            body.to(job.hardware.device).eval()
            key = f"statistics {digest}"
            features = np.mean(
                [
                    features_of(job, pictures_of(cases), body, prepare, key, mirrored=bool(n))
                    for n in range(views)
                ],
                axis=0,
            )
            job.progress.update("Fitting", 0)
            standard = (features - features.mean(axis=0)) / _spread(features)
            folds = folds_of(cases, 5, job.seed)
            held_out = {
                each: _cross_validated(standard, truth, count, folds, each) for each in _PENALTIES
            }
            targets, shares = np.eye(count)[truth], 1 / np.bincount(truth)[truth]
            penalty = min(
                held_out, key=lambda p: shares @ ((held_out[p] - targets) ** 2).sum(axis=1)
            )
            network = _Probed(body, features, _ridge(standard, truth, count, penalty))
            job.progress.update("Exporting", 0)
            pixels = [prepare.pixels(case.entry.scan().imaged()) for case in cases[:2]]
            graph = export(network, as_input(pixels, prepare))
        run = job.run(
            recipe="quick",
            steps=0,
            batch=len(cases),
            minutes=job.minutes,
            encoder=ENCODER.name,
            encoder_sha256=digest,
        )
        steps = [prepare, calibrated(job, held_out[penalty], truth)]
        return Trained({GRAPH: graph}, steps, looks_of(cases), run, [ENCODER.credit])  # type: ignore[arg-type]

    def _affordable(
        self, job: Job, cases: Sequence[Case], prepare: Prepare, body: Statistics
    ) -> tuple[Prepare, int]:
        """The size and views that fit the time: first the mirror goes, then pixels."""
        if job.steps or job.epochs:
            return prepare, 2
        body.to(job.hardware.device).eval()
        noise = torch.rand(max(2, 200_000 // prepare.size**2), 3, prepare.size, prepare.size)
        with torch.no_grad(), job.hardware.autocast():
            for _ in range(2):
                began = time.monotonic()
                body(noise.to(job.hardware.device)).cpu()
        each = (time.monotonic() - began) / len(noise)
        left = job.started + 60 * (job.minutes or _MINUTES) - _FINISH_SECONDS - time.monotonic()
        scoring = 2.4 * len(job.split.test)
        if each * (2 * len(cases) + scoring) <= left:
            return prepare, 2
        share = np.clip(left / (each * (len(cases) + scoring)), 0, 1)
        size = prepare.size if self.size else int(prepare.size * share**0.5) // _PATCH * _PATCH
        return prepare.model_copy(update={"size": max(_LEAST, size)}), 1


def _spread(features: Array) -> Array:
    return np.asarray(features.std(axis=0) + 1e-4)


def _ridge(features: Array, truth: Array, count: int, penalty: float) -> Ridge:
    """Each class weighs the same, however few its cases."""
    weights = len(truth) / (count * np.bincount(truth)[truth])
    targets = np.eye(count, dtype=np.float32)[truth]
    return Ridge(penalty * features.shape[1]).fit(features, targets, weights.astype(np.float32))


def _cross_validated(
    features: Array, truth: Array, count: int, folds: list[tuple[Array, Array]], penalty: float
) -> Array:
    def held_out(fold: tuple[Array, Array]) -> Array:
        ridge = _ridge(features[fold[0]], truth[fold[0]], count, penalty)
        return np.asarray(ridge.predict(features[fold[1]]))

    scores = np.zeros((len(truth), count))
    for (_, places), own in zip(folds, in_parallel(held_out, folds, large=True), strict=True):
        scores[places] = own
    return scores
