"""Random changes that make a few chests look like many patients, diseases and scanners.

Scans are slices × rows × columns on the 8-bit scale of `level_of`, and lungs the same from 0 to 1.
"""

import math

import cv2
import numpy as np

from medquorum.models.borders.regions import filled
from medquorum.scans.grid import Array
from medquorum.training.lungs.stacks import level_of
from medquorum.training.samples import Sample

Random = np.random.Generator

_HU = level_of(1) - level_of(0)
_WATER = level_of(0)


def varied(picture: Array, masks: Array, shape: tuple[int, int], random: Random) -> Sample:
    """A sample of `Stacks` at `shape`, with the right and left masks of its middle slice."""
    scan, sides = _reshaped(picture, masks, shape, random)
    if random.random() < 0.06:
        _remove_lung(scan, sides[random.integers(2)], random)
    lungs = sides.sum(axis=0).clip(0, 1)
    for change, chance in (
        (_shift_density, 0.55),
        (_add_emphysema, 0.2),
        (_add_opacity, 0.25),
        (_add_gas, 0.3),
        (_add_contrast, 0.25),
        (_add_couch, 0.4),
    ):
        if random.random() < chance:
            change(scan, lungs, random)
    scan = _rescanned(scan, random)
    own = sides[:, len(scan) // 2]
    if random.random() < 0.15:
        field = _field_of_view(shape, random)
        scan, own = scan * field, own * field
    return np.moveaxis(scan.clip(0, 255), 0, 2), np.moveaxis(255 * own, 0, 2)


def _reshaped(
    picture: Array, masks: Array, shape: tuple[int, int], random: Random
) -> tuple[Array, Array]:
    """Another build and posture. The right lung stays the one on the picture's left."""
    flips = np.array([random.choice([1, -1]), -1 if random.random() < 0.15 else 1])
    down, across = np.indices(shape, np.float32)
    across, down = across - shape[1] // 2, down - shape[0] // 2
    tissue = cv2.moments((picture[0] > _WATER / 2).view(np.uint8))
    centre = np.array([tissue["m10"], tissue["m01"]]) / (tissue["m00"] + 1)
    centre += random.normal(0, (8, 8 if random.random() < 0.75 else 30))
    # Some stay on their own pixels, since resampling blurs.
    if random.random() < 0.7:
        scales = np.exp(random.uniform(-0.3, 0.3) + random.uniform(-0.13, 0.13, 2)).tolist()
        angle, bend = random.normal(0, 0.15), random.uniform(0, 7)
        cos, sin = math.cos(angle), math.sin(angle)
        across, down = (
            scales[0] * (cos * across - sin * down) + bend * _cloud(shape, 45, random),
            scales[1] * (sin * across + cos * down) + bend * _cloud(shape, 45, random),
        )
    maps = [
        each * int(f) + round(c) for each, f, c in zip((across, down), flips, centre, strict=True)
    ]

    def moved(planes: Array) -> Array:
        return np.array([cv2.remap(each, *maps, cv2.INTER_LINEAR) for each in planes], np.float32)

    return moved(picture), np.array([moved(each) / 255 for each in masks[:: flips[0]]])


def _remove_lung(scan: Array, lung: Array, random: Random) -> None:
    """As after its removal, when fluid fills its place."""
    place = np.array(
        [cv2.dilate((each > 0).astype(np.float32), None, iterations=2) for each in lung]
    )
    fluid = _WATER + _HU * (random.uniform(0, 40) + 12 * _cloud(scan.shape[1:], 2, random))
    scan += place * (np.maximum(scan * (scan > level_of(150)), fluid) - scan)
    lung[:] = 0


def _shift_density(scan: Array, lungs: Array, random: Random) -> None:
    """Breathing in or out, and the lean of density with gravity."""
    shift = _HU * (
        random.uniform(-230, 230) + random.uniform(0, 70) * _cloud(scan.shape[1:], 60, random)
    )
    airy = (1 - scan / _WATER).clip(0, 0.8) / 0.8 if random.random() < 0.6 else 1
    scan += shift * lungs * airy


def _add_emphysema(scan: Array, lungs: Array, random: Random) -> None:
    """From scattered holes to bullae that leave no markings at all."""
    share = _patches(scan.shape, random.uniform(3, 40), random.uniform(-1, 0.8), random)
    scan -= share * lungs**2 * scan * random.uniform(0.7, 1)


def _add_opacity(scan: Array, lungs: Array, random: Random) -> None:
    """Ground glass, the net of fibrosis, or consolidation with air left in its bronchi."""
    shape = scan.shape[1:]
    share = _patches(scan.shape, random.uniform(12, 45), random.uniform(-0.2, 1.2), random)
    if random.random() < 0.4:
        inner = cv2.blur(lungs[len(lungs) // 2], (13, 13))
        share = share * (3.5 * (1 - inner)).clip(0, 1)
    grain = np.array([_cloud(shape, random.uniform(1.2, 3), random) for _ in scan])
    dense = level_of(random.uniform(-600, 0)) + _HU * random.uniform(60, 200) * grain
    scan += share * lungs * (np.minimum(dense, level_of(50)) - scan).clip(0)


def _add_gas(scan: Array, lungs: Array, random: Random) -> None:
    """Pockets in soft tissue as in bowel and gullet, some with a level of fluid."""
    middle, shape = len(scan) // 2, scan.shape[1:]
    soft = (scan[middle] > level_of(-200)) & (lungs.max(axis=0) == 0)
    places = np.argwhere(cv2.erode(soft.view(np.uint8), np.ones((11, 11), np.uint8)))
    allowed = cv2.blur(cv2.erode(soft.astype(np.float32), np.ones((5, 5), np.uint8)), (2, 2))
    down, across = np.indices(shape, np.float32)
    for row, column in random.choice(places, random.integers(1, 4)).tolist() if len(places) else []:
        radii = np.exp(random.uniform(1, 2.7) + random.uniform(-0.4, 0.4, 2)).tolist()
        distance = np.hypot((down - row) / radii[0], (across - column) / radii[1])
        distance += 0.2 * _cloud(shape, 8, random)
        sizes = random.uniform(0.6, 1.1, (len(scan), 1, 1)).astype(np.float32)
        pocket = ((sizes - distance) * min(radii)).clip(0, 1) * allowed
        if random.random() < 0.4:
            pocket *= down < row
        scan -= pocket * scan * random.uniform(0.85, 1)


def _add_contrast(scan: Array, lungs: Array, random: Random) -> None:
    share = _patches(scan.shape, random.uniform(10, 40), random.uniform(-0.5, 1), random)
    scan += share * (scan > level_of(-20)) * (_HU * random.uniform(30, 250))


def _add_couch(scan: Array, lungs: Array, random: Random) -> None:
    """Shells, foam and blankets around the body, which enclose air as a chest does."""
    body = (scan[len(scan) // 2] > level_of(-500)) | (lungs.max(axis=0) > 0)
    outside = 1 - filled(body).astype(np.float32)
    drawn = np.zeros(body.shape, np.uint8)
    for _ in range(random.integers(1, 4)):
        centre = (random.random(2) * body.shape[::-1]).tolist()
        shape = (centre, (random.uniform(30, 300), random.uniform(10, 70)), random.normal(0, 10))
        if random.random() < 0.5:
            cv2.ellipse(drawn, shape, random.uniform(0, 60), cv2.FILLED)
        cv2.ellipse(drawn, shape, random.uniform(60, 255), int(random.integers(1, 4)), cv2.LINE_AA)
    np.maximum(scan, drawn * outside, out=scan)


def _rescanned(scan: Array, random: Random) -> Array:
    """Another kernel, dose and calibration."""
    if random.random() < 0.4:
        smooth = np.array([cv2.GaussianBlur(each, (3, 3), 0.8) for each in scan])
        scan = smooth + (scan - smooth) * random.uniform(0.4, 1.8)
    if random.random() < 0.4:
        scan += random.standard_normal(scan.shape, np.float32) * (_HU * random.uniform(0, 75))
    return np.asarray(scan * random.uniform(0.97, 1.03) + _HU * random.uniform(-15, 15))


def _field_of_view(shape: tuple[int, int], random: Random) -> Array:
    """Round or square, and too small for the chest, as in scans of the heart or the spine."""
    offsets = np.indices(shape) - (np.divide(shape, 2) + random.normal(0, (10, 20)))[:, None, None]
    distance = np.hypot(*offsets) if random.random() < 0.5 else np.abs(offsets).max(axis=0)
    return np.asarray(distance < random.uniform(35, 75))


def _patches(shape: tuple[int, ...], size: float, above: float, random: Random) -> Array:
    """From 0 to 1, in blots of about this size that drift from slice to slice."""
    along = np.linspace(-0.4, 0.4, shape[0], dtype=np.float32)[:, None, None]
    cloud = _cloud(shape[1:], size, random) + along * _cloud(shape[1:], size, random)
    return np.asarray(((cloud - above) * random.uniform(1.5, 6)).clip(0, 1))


def _cloud(shape: tuple[int, ...], size: float, random: Random) -> Array:
    """Smooth noise with a spread of about 1."""
    coarse = random.standard_normal([int(side / size) + 2 for side in shape], np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC))
