"""The step that gives a picture's class."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.models.opinion import Opinion
from medquorum.models.part import Part
from medquorum.models.runtime import Graph
from medquorum.scans.grid import Array

_Shares = list[Annotated[float, Field(gt=0, le=1)]]


class Classify(Part):
    """Run a graph on the picture and its mirror image.

    Its `scores` treat all classes as equally common. Times `sharpness` they are log-odds, and with
    the training cases' `priors` probabilities. The class is the one furthest above its cut-off.
    """

    step: Literal["classify"] = "classify"
    graph: str
    sharpness: float = Field(gt=0, le=1000)
    priors: _Shares
    cutoffs: _Shares

    def probabilities(self, scores: Array) -> Array:
        return softmax(scores * self.sharpness + np.log(self.priors))

    def apply(self, opinion: Opinion, graphs: Mapping[str, Graph]) -> None:
        picture, classes = opinion.prepared, len(self.priors)
        views = [picture] if opinion.one_view else [picture, picture[..., ::-1]]
        outputs = graphs[self.graph](np.stack(views))
        scores, evidence = outputs["scores"], outputs["evidence"]
        fits = (
            scores.shape == evidence.shape[:2] == (len(views), classes)
            and len(self.cutoffs) == classes
        )
        if not fits or evidence.ndim != 4 or not evidence.size:
            raise MedquorumError("its output does not fit its classes")
        if not np.isfinite(scores).all() or not np.isfinite(evidence).all():
            raise MedquorumError("the network's output is not a number")
        opinion.probabilities = self.probabilities(scores.mean(axis=0))
        opinion.cutoffs = np.array(self.cutoffs)
        both = np.mean([evidence[0], *evidence[1:, ..., ::-1]], axis=0)
        opinion.outline = opinion.votes = softmax(both * self.sharpness, 0).astype(np.float32)
        if "features" in outputs:
            opinion.features = outputs["features"].mean(axis=0).ravel()


def softmax(odds: Array, axis: int = -1) -> Array:
    raised = np.exp(odds - odds.max(axis, keepdims=True), dtype=float).clip(1e-12)
    return np.asarray(raised / raised.sum(axis, keepdims=True))
