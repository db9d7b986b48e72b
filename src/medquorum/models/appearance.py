"""A few numbers that tell one scanner's pictures from another's: tone, grain and depth profile."""

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized

FEATURES = 27

_SIDE = 160
_SECOND_DIFFERENCE = np.array([[1, -2, 1]], np.float32)
_STROKE, _STANDS_OUT = np.ones((3, 3), np.uint8), 70
_FOLDS = 5
# Correlations among fewer cases than this are noise, and would begin to describe single scans.
_CASES_FOR_CORRELATIONS = 100


def appearance(pixels: Array, without_marks: bool) -> Array:
    """The features of 8-bit pixels, rows × columns × channels."""
    grey = resized(pixels[..., pixels.shape[2] // 2], (_SIDE, _SIDE))
    if without_marks:
        grey = _erased(grey)
    below = np.cumsum(np.bincount(grey[::2].ravel(), minlength=256)) / grey[::2].size
    tones = np.searchsorted(below, [0.01, 0.1, 0.5, 0.9, 0.99]) / 255
    plane, grain = grey.astype(np.float32) / 255, []
    for _ in range(3):
        for kernel in (_SECOND_DIFFERENCE, _SECOND_DIFFERENCE.T):
            grain.append(resized(np.abs(cv2.filter2D(plane, -1, kernel)), (3, 1))[:, 0])
        plane = resized(plane, (len(plane) // 2,) * 2)
    depths = [band.mean() for band in np.split(plane, [1, 5, 12])]
    return np.concatenate([np.sqrt([*tones, *depths]), np.log(np.concatenate(grain) + 1e-3)])


def _erased(grey: Array) -> Array:
    """Text and calipers would pass for another scanner's grain."""
    ground = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _STROKE)
    marks = cv2.dilate((grey - ground > _STANDS_OUT).view(np.uint8), _STROKE)
    return np.where(marks, cv2.medianBlur(ground, 5), grey)


def summarised(features: Array) -> tuple[Array, Array]:
    """The centre, and a matrix that puts 95% of new cases like these within distance 1 of it."""
    distances = []
    for held in np.array_split(np.arange(len(features)), _FOLDS):
        rest = np.delete(features, held, axis=0)
        if len(rest):
            centre, whitening = _whitening(rest, len(features))
            distances += np.linalg.norm((features[held] - centre) @ whitening.T, axis=1).tolist()
    centre, whitening = _whitening(features, len(features))
    return centre, whitening / max(1.0, np.quantile(distances or [1], 0.95))


def _whitening(features: Array, cases: int) -> tuple[Array, Array]:
    centre = features.mean(axis=0)
    covariance = (features - centre).T @ (features - centre) / len(features)
    if cases < _CASES_FOR_CORRELATIONS:
        covariance = np.diag(np.diag(covariance))
    return centre, np.linalg.inv(np.linalg.cholesky(covariance + 2e-4 * np.eye(FEATURES)))
