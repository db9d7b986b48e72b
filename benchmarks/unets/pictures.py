"""Reading a picture, and writing the files that `medquorum predict` writes, in plain OpenCV."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.unets import SIDE


def grey(file: Path) -> np.ndarray:
    return cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)


def shrunk(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def write_result(stem: Path, pixels: np.ndarray, logits: np.ndarray) -> tuple[int, int, float]:
    """A mask, an overlay and a map of certainty. It gives the lesions' count, area and diameter."""
    size = pixels.shape[::-1]
    mask = (cv2.resize(logits, size) > 0) * np.uint8(255)
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    overlay = cv2.drawContours(
        cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), outlines, -1, (0, 159, 230)
    )
    certainty = cv2.resize((255 * np.abs(np.tanh(logits / 2))).round().astype(np.uint8), size)
    stem.parent.mkdir(parents=True, exist_ok=True)
    for ending, picture in (("mask", mask), ("overlay", overlay), ("agreement", certainty)):
        cv2.imwrite(f"{stem}.{ending}.png", picture)
    radius = max((cv2.minEnclosingCircle(each)[1] for each in outlines), default=0)
    return len(outlines), cv2.countNonZero(mask), round(2 * radius, 1)
