"""Masks stored as pictures, however an annotation tool saved them."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from medquorum.base.errors import MedquorumError
from medquorum.scans.drawings.drawing import MAX_LABELS, Drawing, Regions, regions_in
from medquorum.scans.grid import Array
from medquorum.scans.pictures import opened
from medquorum.scans.scan import Scan

WHITE = 255
# A code is a pixel value, or this bit plus an RGB colour.
_COLOUR = 1 << 24
# Shades nearer than this to a label's are that label, blurred by compression.
_SAME_SHADE = 40
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MaskPictures(Drawing):
    """A scan's mask files, laid over each other. `checked` refuses those that seem inverted."""

    checked: bool = True

    def regions(self, scan: Scan) -> Regions:
        merged = np.zeros(scan.grid.shape[-2:], np.int32)
        for path in self.files:
            with opened(path) as image:
                if image.size[::-1] != merged.shape or merged.size != np.prod(scan.grid.shape):
                    raise MaskPictures((path,)).misfit(f"{image.width}×{image.height}", scan)
                codes = _codes(image, path)
            np.copyto(merged, codes, where=codes > 0)
        if self.checked:
            _check_background(merged, self.files[0])
        names = {code: _code_name(code) for code in sorted(_codes_in(merged))}
        return regions_in(merged.reshape(scan.grid.shape), names)


def _check_background(codes: Array, path: Path) -> None:
    """Refuse a mask that is drawn on white or on a colour, which would be learnt as a label."""
    frame = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    if np.count_nonzero(frame) > 0.98 * frame.size and np.ptp(codes):
        commonest = np.unique(frame, return_counts=True)[1].max()
        if commonest > 0.98 * frame.size:
            raise MedquorumError(
                f"Mask {path} seems inverted, or drawn on a colour. Make its background black."
            )


def looks_like_mask(path: Path) -> bool:
    """Whether nearly all of a picture is in a few flat shades."""
    try:
        with opened(path) as image:
            counts = sorted(image.convert("L").histogram())
    except MedquorumError:
        return False
    return sum(counts[-8:]) > 0.9 * sum(counts)


def _codes_in(codes: Array) -> set[int]:
    found = codes[codes > 0]
    if found.size and found.min() == found.max():
        return {int(found[0])}
    return set(np.unique(found).tolist())


def _code_name(code: int) -> str:
    return f"#{code - _COLOUR:06x}" if code >= _COLOUR else str(code)


def _codes(image: Image.Image, path: Path) -> Array:
    lossy = image.format == "JPEG"
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode.startswith(("I", "F")):
        values = np.rint(np.asarray(image)).astype(np.int32)
        return np.where(values == 65535, WHITE, values)
    if image.mode == "P" and _is_indexed(image):
        return np.asarray(image)
    grey = image.mode == "L" and not image.has_transparency_data
    shades = np.asarray(image)[..., None] if grey else _flattened(image)
    codes = _packed(shades)
    found = _codes_in(codes)
    if not lossy and (len(found) <= 1 or max(found) <= MAX_LABELS):
        return codes
    if lossy and 0 < shades.max() <= _SAME_SHADE:
        raise MedquorumError(f"JPEG has blurred the small values in {path}. Export it as PNG.")
    solid = _solid_shades(shades, codes, lossy)
    if len(solid) > MAX_LABELS or (len(found) > MAX_LABELS and _is_textured(shades, solid)):
        raise MedquorumError(f"{path} looks like a picture, not a mask. Export the labels alone.")
    snapped: Array = _packed(solid)[_distances(shades, solid)[1]]
    return snapped


def _is_indexed(image: Image.Image) -> bool:
    """Whether palette positions are the labels, rather than an optimiser's order of greys."""
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    used = palette[np.flatnonzero(image.histogram()[: len(palette)])]
    return bool(not palette[0].any() and np.ptp(used, axis=1).any())


def _flattened(image: Image.Image) -> Array:
    """The colours as they look on black, with one channel if all are grey."""
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3]
    if alpha.min() < 255:
        if not colours[alpha > 0].any() and alpha.min() == 0:
            return np.ascontiguousarray(alpha)[..., None]
        colours = cv2.multiply(colours, cv2.merge([alpha] * 3), scale=1 / max(int(alpha.max()), 1))
    red, green, blue = cv2.split(colours)
    flat: Array = red[..., None] if (red == green).all() and (red == blue).all() else colours
    return flat


def _packed(shades: Array) -> Array:
    if shades.shape[-1] == 1:
        return shades[..., 0]
    red, green, blue = np.moveaxis(shades.astype(np.int32), -1, 0)
    grey = (red == green) & (red == blue)
    return np.asarray(np.where(grey, red, _COLOUR | red << 16 | green << 8 | blue))


def _solid_shades(shades: Array, codes: Array, lossy: bool) -> Array:
    """Black and the shades that were painted, without those of soft edges and JPEG ringing."""
    brightness = shades.sum(axis=2, dtype=np.uint16)
    low, high = cv2.erode(brightness, _NEIGHBOURS), cv2.dilate(brightness, _NEIGHBOURS)
    _, first, which, counts = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    # Painted pixels have a flat neighbourhood or, in a thin line, are its brightest.
    flat = np.bincount(which.ravel(), (low == high).ravel())
    crest = np.bincount(which.ravel(), (brightness == high).ravel())
    painted = flat > 0 if flat[1:].any() and (lossy or len(counts) > 8) else crest > 0.9 * counts
    candidates = shades.reshape(-1, shades.shape[2])[first].astype(np.int16)
    tolerance = _SAME_SHADE if lossy or len(counts) > MAX_LABELS else 0
    solid = [np.zeros(shades.shape[2], np.int16)]
    by_area = np.argsort(-counts, kind="stable")
    for shade in candidates[by_area[painted[by_area]]]:
        if np.abs(np.array(solid) - shade).max(axis=1).min() > tolerance:
            solid.append(np.where(shade > WHITE - tolerance // 4, WHITE, shade))
        if len(solid) > MAX_LABELS:
            break
    if len(solid) == 1 and shades.max() > WHITE // 2:
        solid.append(np.full(shades.shape[2], WHITE, np.int16))
    return np.array(solid)


def _distances(shades: Array, solid: Array) -> tuple[Array, Array]:
    """For each pixel, the distance to the nearest solid shade, and which that is."""
    least = np.full(shades.shape[:2], np.iinfo(np.int32).max, np.int32)
    nearest = np.zeros(shades.shape[:2], np.uint8)
    for index, shade in enumerate(solid):
        distance = np.abs(shades - shade).sum(axis=2, dtype=np.int32)
        nearest[distance < least] = index
        np.minimum(least, distance, out=least)
    return least, nearest


def _is_textured(shades: Array, solid: Array) -> bool:
    return bool((_distances(shades, solid)[0] > 4 * shades.shape[2]).mean() > 0.4)
