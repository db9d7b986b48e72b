"""The search of Souza et al.: deep extractors × seven classifiers, ranked by F1."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import ParameterSampler
from sklearn.preprocessing import StandardScaler
from torch import nn

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.datasets.folds import folds_of
from medquorum.datasets.options import names_in
from medquorum.models.model import GRAPH
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array
from medquorum.training.classifiers import heads
from medquorum.training.classifiers.common import calibrated, looks_of, prepare_for
from medquorum.training.classifiers.features import Picture, features_of, pictures_of
from medquorum.training.encoders import Encoder
from medquorum.training.export import as_input, export
from medquorum.training.hardware import tuned
from medquorum.training.job import Job, Trained, setting
from medquorum.training.networks.dense import TimmMaps

# timm has no NASNetMobile. MnasNet, also a searched mobile network, stands in for it.
PAPER = (
    *("legacy_xception", "inception_resnet_v2", "mnasnet_100", "densenet201", "resnet50"),
    *("inception_v3", "vgg19", "densenet169", "mobilenetv1_100"),
)


class _Extractor(nn.Module):
    """Takes our prepared pictures, and gives the network the scaling that it was trained with."""

    def __init__(self, encoder: Encoder, job: Job, prepare: Prepare) -> None:
        super().__init__()
        weights, self.digest = encoder.load(job.encoder, job.progress)
        self.source = encoder
        self.maps = encoder.fitting(
            job.encoder, lambda: TimmMaps(encoder.name, weights, prepare.size)
        )
        own: Any = self.maps.encoder.pretrained_cfg
        self.gain = nn.Buffer(prepare.std / torch.tensor(own["std"]))
        self.offset = nn.Buffer(
            (prepare.mean - torch.tensor(own["mean"])) / torch.tensor(own["std"])
        )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.maps(pictures * self.gain[:, None, None] + self.offset[:, None, None])  # type: ignore[no-any-return]


class _Winner(nn.Module):
    def __init__(self, extractor: _Extractor, scaler: StandardScaler, head: heads.Head) -> None:
        super().__init__()
        self.extractor, self.head = extractor, head
        self.centre = nn.Buffer(torch.tensor(scaler.mean_, dtype=torch.float32))
        self.spread = nn.Buffer(torch.tensor(scaler.scale_, dtype=torch.float32))

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        places = (self.extractor(pictures).permute(0, 2, 3, 1) - self.centre) / self.spread
        features = places.mean((1, 2))
        # The head is not linear, so a place's evidence is its answer with more weight there.
        evidence = self.head(0.75 * features[:, None, None] + 0.25 * places).permute(0, 3, 1, 2)
        return {"scores": self.head(features), "evidence": evidence, "features": features}


@dataclass(frozen=True)
class _Pair:
    extractor: _Extractor
    scaler: StandardScaler
    features: Array
    classifier: str
    estimator: Any
    row: dict[str, Any]


@dataclass(frozen=True)
class Examples:
    """`truth` holds each picture's class, and each fold the places to fit and to score on."""

    pictures: list[Picture]
    truth: Array
    folds: list[tuple[Array, Array]]
    classes: int
    positive: int | None


@dataclass(frozen=True)
class Found:
    """The winning pair as a graph, with the `scores` that held-out pictures of that `truth` got."""

    graph: bytes
    source: Encoder
    digest: str
    head: str
    scores: Array
    truth: Array
    ranking: list[dict[str, Any]]


@dataclass(frozen=True)
class Search:
    extractors: str = setting("paper")
    trials: int = setting(5)
    size: int = setting(0)

    def fit(self, job: Job) -> Trained:
        dataset, cases = job.dataset, job.split.train + job.split.validation
        prepare = prepare_for(cases, self.size, usual=224, least=96, step=16)
        examples = Examples(
            pictures_of(cases),
            dataset.class_numbers(cases),
            folds_of(cases, 5, job.seed),
            len(dataset.classes),
            job.positive,
        )
        found = self.run(job, examples, prepare)
        run = job.run(
            recipe="search",
            steps=0,
            batch=len(cases),
            minutes=job.minutes,
            encoder=found.source.name,
            encoder_sha256=found.digest,
            head=found.head,
        )
        step = calibrated(job, found.scores, found.truth, balanced=False)
        graphs, credits = {GRAPH: found.graph}, [found.source.credit]
        return Trained(
            graphs, [prepare, step], looks_of(cases), run, credits, ranking=found.ranking
        )

    def run(self, job: Job, examples: Examples, prepare: Prepare) -> Found:
        names = [
            n for name in names_in(self.extractors) for n in (PAPER if name == "paper" else [name])
        ]
        if job.parent or (job.encoder and len(names) > 1) or self.trials < 1:
            raise MedquorumError(
                "search takes no --from, at least one trial, and --encoder only for one extractor."
            )
        with tuned(job.hardware, job.seed), warnings.catch_warnings(action="ignore"):
            return _Run(self.trials, job, examples, prepare).found(list(map(Encoder.named, names)))


class _Run:
    def __init__(self, trials: int, job: Job, examples: Examples, prepare: Prepare) -> None:
        self._trials, self._job, self._prepare = trials, job, prepare
        self._pictures, self._truth, self._positive = (
            examples.pictures,
            examples.truth,
            examples.positive,
        )
        self._folds = [f for f in examples.folds if len(set(self._truth[f[0]])) == examples.classes]
        self._held = np.concatenate([fold[1] for fold in self._folds])
        self._deadline = job.started + 60 * job.minutes if job.minutes else np.inf

    def found(self, encoders: list[Encoder]) -> Found:
        job, prepare = self._job, self._prepare
        rows, skipped, best = [], [], None
        for encoder in encoders:
            try:
                if best and time.monotonic() > self._deadline:
                    raise MedquorumError("The time was up.")
                extractor = _Extractor(encoder, job, prepare).to(job.hardware.device).eval()
            except MedquorumError as error:
                job.progress.say(f"Skipped {encoder.name}. {error}")
                skipped.append({"extractor": encoder.name, "note": f"Skipped. {error}"})
                continue
            for pair in self._pairs(extractor):
                rows.append(pair.row)
                job.progress.found("ranking", rows)
                best = pair if not best or pair.row["f1"] > best.row["f1"] else best
        if best is None:
            raise MedquorumError(
                "No extractor's weights could be had. Name others: --set extractors=…"
            )
        rows.sort(key=lambda row: -row["f1"])

        def head_on(places: Array) -> heads.Head:
            fitted = clone(best.estimator).fit(best.features[places], self._truth[places])
            return heads.head_of(best.classifier, fitted, best.features[places], job.seed)

        scores = np.concatenate(
            [head_on(own).scores(best.features[held]) for own, held in self._folds]
        )
        if heads.needs_distilling(best.classifier):
            own = self._scored(scores.argmax(axis=1))
            rows.insert(1, best.row | own | {"classifier": f"{best.classifier}, distilled"})
        exported = rows[heads.needs_distilling(best.classifier)]
        exported["note"] = "exported"
        network = _Winner(best.extractor, best.scaler, head_on(np.arange(len(self._truth))))
        pixels = [prepare.pixels(picture.load().imaged()) for picture in self._pictures[:2]]
        return Found(
            export(network, as_input(pixels, prepare)),
            best.extractor.source,
            best.extractor.digest,
            exported["classifier"],
            scores,
            self._truth[self._held],
            rows + skipped,
        )

    def _pairs(self, extractor: _Extractor) -> Iterator[_Pair]:
        job = self._job
        raw = features_of(
            job,
            self._pictures,
            lambda x: extractor(x).mean((2, 3)),
            self._prepare,
            extractor.digest,
        )
        scaler = StandardScaler().fit(raw)
        # A feature that is nearly always 0 would be blown up on the one picture where it is not.
        scaler.scale_ = np.maximum(scaler.scale_, 0.1 * np.mean(scaler.scale_))
        features = scaler.transform(raw)
        candidates = heads.candidates(job.seed).items()
        stage = f"Searching {extractor.source.name}"
        for name, (estimator, ranges) in job.progress.over(stage, candidates, len(candidates)):
            tried: list[tuple[dict[str, float], dict[str, Any], Any]] = []
            for drawn in ParameterSampler(ranges, self._trials, random_state=job.seed):
                if tried and time.monotonic() > self._deadline:
                    break
                drawn = {k: round(v) if k == "n_estimators" else v for k, v in drawn.items()}
                if drawn.get("n_neighbors", 0) <= min(len(own) for own, _ in self._folds):
                    tuned_one = clone(estimator).set_params(**drawn)
                    tried.append((self._cross_validated(tuned_one, features), drawn, tuned_one))
            if tried:
                scores, drawn, estimator = max(tried, key=lambda each: each[0]["accuracy"])
                chosen = ", ".join(
                    f"{k.removeprefix('estimator__')}={v:.4g}" for k, v in drawn.items()
                )
                row = {
                    "extractor": extractor.source.name,
                    "classifier": name,
                    **scores,
                    "settings": chosen,
                }
                yield _Pair(extractor, scaler, features, name, estimator, row)

    def _cross_validated(self, estimator: Any, features: Array) -> dict[str, float]:
        def answers(fold: tuple[Array, Array]) -> Array:
            fitted = clone(estimator).fit(features[fold[0]], self._truth[fold[0]])
            return np.asarray(fitted.predict(features[fold[1]]))

        return self._scored(np.concatenate(list(in_parallel(answers, self._folds))))

    def _scored(self, answers: Array) -> dict[str, float]:
        truth, positive = self._truth[self._held], self._positive
        f1 = f1_score(
            truth, answers, labels=None if positive is None else [positive], average="macro"
        )
        return {
            "f1": round(float(f1), 4),
            "accuracy": round(float(accuracy_score(truth, answers)), 4),
        }
