"""The seven classifiers of Souza et al., and each as a torch module that can be exported."""

from typing import Any

import numpy as np
import torch
from scipy.stats import loguniform, randint
from sklearn.ensemble import RandomForestClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC
from torch import nn

from medquorum.scans.grid import Array

_C = {"estimator__C": loguniform(2**-5, 2**15)}


def _svm(kernel: str) -> OneVsRestClassifier:
    return OneVsRestClassifier(SVC(kernel=kernel, max_iter=200_000))


def candidates(seed: int) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each classifier with the paper's ranges."""
    return {
        "naive Bayes": (GaussianNB(var_smoothing=1e-3), {}),
        "MLP": (
            MLPClassifier(max_iter=4000, tol=1e-3, random_state=seed),
            {"hidden_layer_sizes": randint(2, 1002)},
        ),
        "nearest neighbours": (KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 7, 9]}),
        "random forest": (
            RandomForestClassifier(random_state=seed),
            {"n_estimators": loguniform(25, 1500)},
        ),
        "linear SVM": (_svm("linear"), _C),
        "polynomial SVM": (_svm("poly"), _C | {"estimator__degree": [3, 5, 7, 9]}),
        "RBF SVM": (_svm("rbf"), _C | {"estimator__gamma": loguniform(2**-15, 2**3)}),
    }


def scores_of(fitted: Any, features: Array) -> Array:
    """Cases × classes, higher for likelier."""
    if isinstance(fitted, OneVsRestClassifier):
        scores = fitted.decision_function(features)
        return np.asarray(scores if scores.ndim == 2 else np.column_stack([0 * scores, scores]))
    return np.asarray(np.log(fitted.predict_proba(features) + 0.01))


class Head(nn.Module):
    """Layers with ReLU between, on the features and, if `squares`, their squares too."""

    def __init__(self, weights: list[Array], biases: list[Array], squares: bool = False) -> None:
        super().__init__()
        self.squares = squares
        if weights[-1].shape[1] == 1:
            # Two classes have one output, which is the second's lead.
            weights = [*weights[:-1], np.hstack([0 * weights[-1], weights[-1]])]
            biases = [*biases[:-1], np.concatenate([0 * biases[-1], biases[-1]])]
        self.layers = nn.ModuleList(nn.Linear(*weight.shape) for weight in weights)
        for layer, weight, bias in zip(self.layers, weights, biases, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        values = torch.cat([features, features**2], dim=-1) if self.squares else features
        for number, layer in enumerate(self.layers):
            values = layer(values.relu() if number else values)
        return values

    def scores(self, features: Array) -> Array:
        with torch.no_grad():
            return np.asarray(self(torch.tensor(features, dtype=torch.float32)).numpy())


def needs_distilling(name: str) -> bool:
    """These keep training images' features, or leaves that hold one image each."""
    return name not in ("naive Bayes", "MLP", "linear SVM")


def head_of(name: str, fitted: Any, features: Array, seed: int) -> Head:
    if name == "MLP":
        return Head(fitted.coefs_, fitted.intercepts_)
    if name == "linear SVM":
        weights = np.vstack([each.coef_ for each in fitted.estimators_]).T
        return Head([weights], [np.concatenate([each.intercept_ for each in fitted.estimators_])])
    if name == "naive Bayes":
        means, variances = fitted.theta_, fitted.var_
        bias = (
            np.log(fitted.class_prior_) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        )
        # Per feature, so that the scores are of a size that calibration can reach.
        weights = np.hstack([means / variances, -0.5 / variances]).T / means.shape[1]
        return Head([weights], [bias / means.shape[1]], squares=True)
    # Blends of two cases show the pupil what the teacher does between them, and are no one's.
    random, count = np.random.default_rng(seed), int(np.clip(2 * len(features), 1000, 5000))
    one, other = features[random.integers(len(features), size=(2, count))]
    blends = one + (other - one) * random.uniform(0.05, 0.5, (count, 1)).astype(np.float32)
    taught = scores_of(fitted, blends)
    taught = (taught - taught.mean(axis=1, keepdims=True)) / (taught.std() + 1e-9)
    # On inputs of unit length, the pupil's random first weights leave next to no trace.
    scale = features.shape[1] ** -0.5
    pupil = MLPRegressor(
        hidden_layer_sizes=64, alpha=0.01, learning_rate_init=0.01, max_iter=40, random_state=seed
    ).fit(blends * scale, taught)
    return Head([pupil.coefs_[0] * scale, pupil.coefs_[1]], pupil.intercepts_)
