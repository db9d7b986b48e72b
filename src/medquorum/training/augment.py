"""Random changes that make one site's pictures look like many scanners'."""

import math
import string

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized

_LETTERS = list(string.ascii_uppercase + string.digits + "     .:+")


def with_calipers(picture: Array, masks: Array, random: np.random.Generator) -> Array:
    """Measuring marks, mostly where there is no lesion, so that marks do not give one away."""
    side = len(picture)
    centre, radii = (
        side * random.uniform((0.15, 0.1), (0.85, 0.6)),
        side * random.uniform(0.03, (0.24, 0.16)),
    )
    left, top, width, height = cv2.boundingRect((masks.max(axis=2) > 127).view(np.uint8))
    if width and random.random() < 0.4:
        radii = np.array([width, height]) / 2
        centre = radii + np.array([left, top])
    marked, shade, first = picture.copy(), int(random.uniform(190, 255)), random.uniform(-0.5, 0.5)
    for angle in (first, first + math.pi / 2)[: random.integers(1, 3)]:
        reach = radii * [math.cos(angle), math.sin(angle)]
        kind, size = int(random.integers(2)), int(random.integers(6, 11))
        for end in (centre - reach, centre + reach):
            cv2.drawMarker(marked, end.astype(int).tolist(), (shade,) * 3, kind, size)
        if random.random() < 0.6:
            dots = np.linspace(centre - reach, centre + reach, int(np.hypot(*reach) / 2) + 2)
            columns, rows = dots.astype(int).clip(0, side - 1).T
            marked[rows, columns] = shade
    return marked


def with_text(picture: Array, random: np.random.Generator) -> Array:
    """A line or two of lettering, as operators type over a picture."""
    side, marked = len(picture), picture.copy()
    left, top = (side * random.uniform((0, 0.05), (0.6, 1))).astype(int).tolist()
    scale, shade = random.uniform(0.28, 0.55), (int(random.uniform(190, 255)),) * 3
    for line in range(random.integers(1, 3)):
        words = "".join(random.choice(_LETTERS, random.integers(3, 18)))
        place = (left, top + int(30 * scale * line))
        cv2.putText(marked, words, place, cv2.FONT_HERSHEY_SIMPLEX, scale, shade)
    return marked


def beside(picture: Array, masks: Array, random: np.random.Generator) -> Array | None:
    """The tissue to one side of the lesions, mirrored to fill the picture, if there is enough."""
    side = picture.shape[1]
    left, _, width, _ = cv2.boundingRect((masks.max(axis=2) > 0).view(np.uint8))
    margin = side // 16
    strips = picture[:, : max(0, left - margin)], picture[:, left + width + margin :]
    strip = max(strips, key=lambda each: each.shape[1])
    if not width or (lacking := side - strip.shape[1]) > 0.75 * side:
        return None
    return mirrored(strip, side, int(random.integers(lacking + 1)))


def mirrored(strip: Array, width: int, before: int) -> Array:
    return np.pad(strip, [(0, 0), (before, width - strip.shape[1] - before), (0, 0)], "reflect")


def reframed(
    picture: Array, masks: Array, size: int, mirror: bool, random: np.random.Generator
) -> tuple[Array, Array]:
    """Zoomed, stretched, turned and moved into a square of `size`."""
    side = len(picture)
    scale = side / size * _factor(random, 0.3)
    stretch, angle = _factor(random, 0.2), random.uniform(-0.25, 0.25)
    flip = -1 if mirror and random.random() < 0.5 else 1
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = turn * [flip * scale * stretch, scale / stretch]
    centre = side * random.uniform(0.38, 0.62, 2)
    transform = np.column_stack([linear, centre - linear @ [size / 2, size / 2]])

    def warped(planes: Array) -> Array:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = [
            cv2.warpAffine(
                plane, transform, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT
            )
            for plane in np.moveaxis(planes, 2, 0)
        ]
        return np.dstack(moved)

    return warped(_blurred(picture, scale * random.uniform(0.18, 0.56))), warped(masks)


def restyled(picture: Array, random: np.random.Generator) -> Array:
    """Another grey map and, more often than not, another sharpness, speckle and gain."""
    levels = (np.arange(256, dtype=np.float32) / 255) ** _factor(random, 0.45)
    levels = (levels - 0.35) * _factor(random, 0.35) + 0.35 + random.uniform(-0.1, 0.1)
    shades = levels.clip(0, 1)[picture]
    if random.random() < 0.6:
        shades = _retextured(shades, random)
    if random.random() < 0.3:
        shades *= 1 + random.uniform(0, 0.15) * random.standard_normal(shades.shape, np.float32)
    return np.asarray(255 * shades)


def retoned(slices: Array, random: np.random.Generator) -> Array:
    """Milder changes for CT and MR, whose values mean something: dose, kernel and contrast."""
    levels = (np.arange(256, dtype=np.float32) / 255) ** _factor(random, 0.25)
    shades = (levels * _factor(random, 0.12) + random.uniform(-0.06, 0.06))[slices]
    if random.random() < 0.3:
        shades = _blurred(shades, random.uniform(0.4, 1.1))
    if random.random() < 0.4:
        shades += random.uniform(0, 0.04) * random.standard_normal(shades.shape, np.float32)
    return np.asarray(255 * shades.clip(0, 1))


def restained(picture: Array, random: np.random.Generator) -> Array:
    """Stronger or weaker stain, and another balance of it. A grey picture stays grey."""
    density = -np.log((picture.astype(np.float32) + 1) / 256)
    balance = (
        np.exp(random.uniform(-0.15, 0.15, 3)) if np.ptp(picture[::8, ::8], axis=2).any() else 1
    )
    return np.asarray(255 * np.exp(-density * np.float32(balance * _factor(random, 0.25))))


def _retextured(shades: Array, random: np.random.Generator) -> Array:
    size = shades.shape[:2]
    smooth = _blurred(shades, random.uniform(0.7, 3))
    shades = smooth + (shades - smooth) * math.exp(random.uniform(-0.7, 0.9))
    grains = (int(size[0] / random.uniform(1, 1.6)), int(size[1] / random.uniform(1, 3)), 1)
    speckle = resized(random.standard_normal(grains, np.float32), size)
    shades += speckle * np.sqrt(smooth) * random.uniform(0, 0.15)
    shades *= resized(np.exp(0.2 * random.standard_normal((4, 2, 1), np.float32)), size)
    middle = float(smooth.mean())
    shades = (shades - middle) * math.exp(random.uniform(-0.2, 0.5)) + middle
    # Some scanners never show true black.
    return np.asarray((shades + random.uniform(-0.05, 0.12)).clip(random.uniform(-0.2, 0.2), 1))


def _blurred(planes: Array, sigma: float) -> Array:
    return np.asarray(cv2.GaussianBlur(planes, (0, 0), sigma)).reshape(planes.shape)


def _factor(random: np.random.Generator, spread: float) -> float:
    return math.exp(random.uniform(-spread, spread))
