"""Made-up ultrasound with known outlines, for the demo and for tests."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from medquorum.base.files import write_csv
from medquorum.scans.grid import Array
from medquorum.scans.pictures import write_png
from medquorum.scans.resizing import resized


@dataclass(frozen=True)
class Scanner:
    """How one site's pictures look, and how many of its patients have no lesion."""

    shape: tuple[int, int] = (200, 240)
    grain: float = 1.0
    gamma: float = 1.0
    normal_share: float = 0.25


def phantom(random: np.random.Generator, scanner: Scanner, lesion: bool) -> tuple[Array, Array]:
    """A picture of layered, speckled tissue, and the mask of its lesion."""
    shape = scanner.shape

    def field(rows: int, columns: int) -> Array:
        coarse = random.standard_normal((rows, columns)).astype(np.float32)
        return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC))

    depth = np.linspace(0, 1, shape[0], dtype=np.float32)[:, None]
    echo = np.exp(0.28 * field(18, 5) + 0.15 * field(50, 16) - 0.8 * depth)
    mask = np.zeros(shape, np.uint8)
    if lesion:
        angles = np.linspace(0, 2 * np.pi, 90)
        lobes = sum(
            random.uniform(0, 0.1) * np.sin(n * angles + random.uniform(0, 7)) for n in (2, 3, 5)
        )
        radii = min(shape) * random.uniform(0.08, 0.2) * np.array([random.uniform(1, 1.5), 1])
        centre = random.uniform((0.28, 0.25), (0.72, 0.55)) * shape[::-1]
        border = centre + radii * (np.array([np.cos(angles), np.sin(angles)]) * (1 + lobes)).T
        cv2.fillPoly(mask, [border.round().astype(np.int32)], 255)
        inside = cv2.GaussianBlur(mask, (0, 0), 1.5) / 255
        behind = np.cumsum(inside, axis=0) / shape[0]
        echo = (
            echo
            * (1 - random.uniform(0.55, 0.85) * inside)
            * np.exp(random.uniform(-1.2, 1) * behind)
        )

    grains = (round(shape[0] / 1.5 / scanner.grain), round(shape[1] / 3 / scanner.grain))
    speckle = resized(random.rayleigh(0.8, grains).astype(np.float32), shape)
    brightness = np.clip(0.6 * echo * (0.45 + 0.55 * speckle), 0, 1) ** scanner.gamma
    return (255 * brightness).astype(np.uint8), mask


def write_site(folder: Path, cases: int, scanner: Scanner, seed: int) -> Path:
    """Write a site's folder: images, masks, and a table of patients and pixel sizes."""
    rows = []
    for number in range(cases):
        normal = int((number + 1) * scanner.normal_share) > int(number * scanner.normal_share)
        picture, mask = phantom(np.random.default_rng([seed, number]), scanner, not normal)
        name = f"scan{number:03}.png"
        write_png(folder / "images" / name, picture)
        write_png(folder / "masks" / name, mask)
        rows.append({"image": name, "patient": f"P{seed}-{number // 2}", "pixel size (mm)": 0.2})
    write_csv(folder / "cases.csv", list(rows[0]), rows)
    return folder
