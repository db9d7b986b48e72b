"""The default classifier: a linear head on the statistics of a frozen DINOv2, at four depths."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.torch
import torch
from sklearn.linear_model import Ridge
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case
from medquorum.datasets.folds import folds_of
from medquorum.models.card import Run
from medquorum.models.model import GRAPH
from medquorum.models.steps import Classify, Prepare
from medquorum.scans.grid import Array
from medquorum.training.classifiers.common import calibrated, looks_of, prepare_for
from medquorum.training.classifiers.features import features_of, pictures_of
from medquorum.training.encoders import Encoder, Weights, timm_network
from medquorum.training.export import as_input, export, weights_in
from medquorum.training.hardware import tuned
from medquorum.training.job import Job, Trained, setting
from medquorum.training.teaching import Taught

ENCODER = Encoder(
    "vit_small_patch14_dinov2.lvd142m", "Encoder: DINOv2 (Oquab et al. 2023), Apache-2.0."
)

_DEPTHS = (2, 5, 8, 11)
PATCH, USUAL, _LEAST = 14, 224, 84
# Scores run from about 0 to 1, and this many times that makes log-odds.
SHARPNESS = 6.0
_MINUTES = 5
# Per feature. From light, for thousands of patients, to heavy, for a few.
_PENALTIES = (0.2, 1.0, 5.0)
# A panel's answers hold no noise.
_TAUGHT_PENALTIES = (0.01, 0.2)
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


@dataclass(frozen=True)
class Head:
    """Scores are a linear function of the features, less `centre` and divided by `spread`."""

    centre: Array
    spread: Array
    weight: Array
    bias: Array

    @classmethod
    def blank(cls, centre: Array, spread: Array, classes: int) -> "Head":
        return cls(centre, spread, np.zeros((classes, len(centre))), np.zeros(classes))

    def standard(self, features: Array) -> Array:
        return np.asarray((features - self.centre) / self.spread)

    def scores(self, features: Array) -> Array:
        return np.asarray(self.standard(features) @ self.weight.T + self.bias)


@dataclass(frozen=True)
class Start:
    """The frozen network's weights and their hash, and a parent's input and head."""

    weights: Weights
    digest: str
    prepare: Prepare | None = None
    head: Head | None = None

    @classmethod
    def of(cls, job: Job) -> "Start":
        if not (parent := job.parent):
            return cls(*ENCODER.load(job.encoder, job.progress))
        state, run = weights_in(parent.graph), parent.card.run
        if job.encoder or not run or not {"centre", "spread", "head.weight"} <= state.keys():
            raise MedquorumError(
                f"{parent.path} does not hold the network of the recipe quick, or --encoder was "
                "given beside it. Leave one of them out."
            )
        prefix = "body.encoder."
        weights = {
            n.removeprefix(prefix): w.float() for n, w in state.items() if n.startswith(prefix)
        }
        own = (
            state[name].float().squeeze().numpy()
            for name in ("centre", "spread", "head.weight", "head.bias")
        )
        digest = hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
        return cls(weights, digest, parent.card.step(Prepare), Head(*own))

    def body(self, job: Job, size: int) -> Statistics:
        body = ENCODER.fitting(job.encoder, lambda: Statistics(self.weights, size))
        return body.to(job.hardware.device).eval()

    def features(
        self, job: Job, cases: Sequence[Case], body: Statistics, prepare: Prepare, views: int
    ) -> Array:
        key, pictures = f"statistics {self.digest}", pictures_of(cases)
        each = [
            features_of(job, pictures, body, prepare, key, mirrored=bool(n)) for n in range(views)
        ]
        return np.asarray(np.mean(each, axis=0))

    def run(self, job: Job, **fields: object) -> Run:
        earlier = job.parent and job.parent.card.run
        digest = earlier.encoder_sha256 if earlier else self.digest
        return job.run(recipe="quick", encoder=ENCODER.name, encoder_sha256=digest, **fields)


class Probed(nn.Module):
    def __init__(self, body: Statistics, head: Head) -> None:
        super().__init__()
        self.body, self.head = body, nn.Conv2d(len(head.centre), len(head.bias), 1)
        self.centre = nn.Buffer(torch.tensor(head.centre, dtype=torch.float32))
        self.spread = nn.Buffer(torch.tensor(head.spread, dtype=torch.float32))
        weight = torch.tensor(head.weight)[..., None, None]
        self.head.load_state_dict({"weight": weight, "bias": torch.tensor(head.bias)})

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
        start, dataset = Start.of(job), job.dataset
        cases = job.split.train + job.split.validation
        truth, count = dataset.class_numbers(cases), len(dataset.classes)
        with tuned(job.hardware, job.seed):
            wanted = start.prepare or prepare_for(
                cases, self.size, usual=USUAL, least=_LEAST, step=PATCH
            )
            body = start.body(job, wanted.size)
            prepare, views = self._affordable(job, cases, wanted, body)
            body = body if prepare == wanted else start.body(job, prepare.size)
            features = start.features(job, cases, body, prepare, views)
            job.progress.update("Fitting", 0)
            # Going on from a parent, only the change to its head is fitted and held small.
            head = start.head or Head.blank(
                features.mean(axis=0), features.std(axis=0) + 1e-4, count
            )
            folds = folds_of(cases, 5, job.seed)
            if isinstance(dataset, Taught):
                answers = [dataset.answers[case.name] for case in cases]
                earlier = job.parent and job.parent.card.step(Classify)
                sharpness = earlier.sharpness if earlier else SHARPNESS
                targets = np.array([each.odds for each in answers]) / sharpness + 1 / count
                head, _ = _fitted(
                    head, features, targets, np.ones(len(cases)), folds, _TAUGHT_PENALTIES
                )
                cutoffs = np.asarray(answers[0].cutoffs).tolist()
                step = Classify(graph=GRAPH, sharpness=sharpness, priors=cutoffs, cutoffs=cutoffs)
            else:
                # Each class weighs the same, however few its cases.
                weights = len(truth) / (count * np.bincount(truth)[truth])
                head, held_out = _fitted(
                    head, features, np.eye(count)[truth], weights, folds, _PENALTIES
                )
                step = calibrated(job, held_out, truth)
            job.progress.update("Exporting", 0)
            pixels = [prepare.pixels(case.entry.scan().imaged()) for case in cases[:2]]
            graph = export(Probed(body, head), as_input(pixels, prepare))
        run = start.run(job, steps=0, batch=len(cases), minutes=job.minutes)
        return Trained({GRAPH: graph}, [prepare, step], looks_of(cases), run, [ENCODER.credit])

    def _affordable(
        self, job: Job, cases: Sequence[Case], prepare: Prepare, body: Statistics
    ) -> tuple[Prepare, int]:
        """The size and views that fit the time: first the mirror goes, then pixels."""
        if job.steps or job.epochs:
            return prepare, 2
        noise = torch.rand(max(2, 200_000 // prepare.size**2), 3, prepare.size, prepare.size)
        with torch.no_grad(), job.hardware.autocast():
            for _ in range(2):
                began = time.monotonic()
                body(noise.to(job.hardware.device)).cpu()
        each = (time.monotonic() - began) / len(noise)
        left = job.started + 60 * (job.minutes or _MINUTES) - _FINISH_SECONDS - time.monotonic()
        scoring = 2.4 * len(job.scored)
        if each * (2 * len(cases) + scoring) <= left:
            return prepare, 2
        share = np.clip(left / (each * (len(cases) + scoring)), 0, 1)
        size = (
            prepare.size
            if self.size or job.parent
            else int(prepare.size * share**0.5) // PATCH * PATCH
        )
        return prepare.model_copy(update={"size": max(_LEAST, size)}), 1


def _fitted(
    head: Head,
    features: Array,
    targets: Array,
    weights: Array,
    folds: list[tuple[Array, Array]],
    penalties: Sequence[float],
) -> tuple[Head, Array]:
    """With the penalty that does best across the folds, and the scores that it gave there."""
    before, standard = head.scores(features), head.standard(features)
    lacking, weights = (targets - before).astype(np.float32), weights.astype(np.float32)

    def ridge(places: Array | slice, penalty: float) -> Ridge:
        model = Ridge(penalty * standard.shape[1])
        return model.fit(standard[places], lacking[places], weights[places])

    def held_out(penalty: float) -> Array:
        scores = before.copy()
        fits = in_parallel(lambda fold: ridge(fold[0], penalty), folds, large=True)
        for (_, places), fit in zip(folds, fits, strict=True):
            scores[places] += fit.predict(standard[places])
        return scores

    scores = {penalty: held_out(penalty) for penalty in penalties}
    best = min(scores, key=lambda each: weights @ ((scores[each] - targets) ** 2).sum(axis=1))
    change = ridge(slice(None), best)
    weight, bias = head.weight + change.coef_, head.bias + change.intercept_
    return replace(head, weight=weight, bias=bias), scores[best]
