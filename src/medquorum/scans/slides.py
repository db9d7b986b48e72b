"""Whole slides, read a tile at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.base.zips import is_packed, unreadable
from medquorum.scans.grid import MAX_PIXELS, Array
from medquorum.scans.names import SLIDES
from medquorum.scans.resizing import resized

MAX_TILES = 4_000_000

_TILE_WIDTH = 322
_BLOCK = 2048
_OVERVIEW = 1600
_TISSUE_SHARE = 0.3


def is_slide(path: Path) -> bool:
    """By its ending or, for TIFF, by being tiled and more than a picture."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with (
            suppress(OSError, SyntaxError, ValueError),
            TiffImagePlugin.TiffImageFile(path) as tiff,
        ):
            large = tiff.is_animated or tiff.width * tiff.height > MAX_PIXELS
            return _TILE_WIDTH in tiff.tag_v2 and large
    return path.suffix.lower() in SLIDES


@contextmanager
def open_slide(path: Path, tile_mm: float, pixel_size: float | None) -> Iterator["Slide"]:
    try:
        import openslide
    except ImportError as error:
        raise MedquorumError(
            f"{path} is a whole slide. Run: pip install 'medquorum[slides]'"
        ) from error
    if is_packed(path):
        raise MedquorumError(f"{path} is a whole slide in an archive. Unpack it first.")
    try:
        with openslide.OpenSlide(path) as opened:
            yield Slide(opened, path, tile_mm, pixel_size)
    except openslide.OpenSlideError as error:
        raise unreadable(path, error) from error


class Slide:
    """Cut into `shape` square tiles, each `side` of its finest pixels wide."""

    def __init__(self, opened: Any, path: Path, tile_mm: float, pixel_size: float | None) -> None:
        self._opened = opened
        microns = float(opened.properties.get("openslide.mpp-x") or 0)
        # Programs that know no scale write a screen's, such as 72 dots an inch.
        millimetres = microns / 1000 if 0 < microns < 20 else pixel_size
        if not millimetres:
            raise MedquorumError(f"{path} does not state its scale. Give --pixel-size in mm.")
        self.side = round(tile_mm / millimetres)
        width, height = opened.dimensions
        if (
            self.side < 8
            or self.side > min(width, height)
            or width * height > MAX_TILES * self.side**2
        ):
            raise MedquorumError(
                f"{path} is {width}×{height} pixels, and a tile would be {self.side}. "
                "Check --tile-mm and --pixel-size."
            )
        self.shape = height // self.side, width // self.side

    def tile(self, row: int, column: int, size: int) -> Array:
        return self._part(row, column, 1, 1, min(size, self.side))

    def survey(self) -> tuple[Array, Array]:
        """Which tiles hold tissue, and a picture of all tiles."""
        each = min(self.side, max(2, _OVERVIEW // max(self.shape)))
        shrink = self._opened.level_downsamples[self._level(each)]
        step = max(1, int(_BLOCK * shrink / self.side))
        overview = np.empty((self.shape[0] * each, self.shape[1] * each, 3), np.uint8)

        def fill(corner: tuple[int, ...]) -> None:
            top, left = corner
            rows, columns = min(step, self.shape[0] - top), min(step, self.shape[1] - left)
            place = np.s_[top * each : (top + rows) * each, left * each : (left + columns) * each]
            overview[place] = self._part(top, left, rows, columns, each)

        list(in_parallel(fill, product(*(range(0, side, step) for side in self.shape))))
        # Stain has colour, which glass, shadows and black borders lack.
        saturation = cv2.cvtColor(overview, cv2.COLOR_RGB2HSV)[..., 1]
        stained = (saturation > 18) & (overview.max(axis=2) > 40)
        return resized(stained.astype(np.float32), self.shape) >= _TISSUE_SHARE, overview

    def _level(self, size: int) -> int:
        return int(self._opened.get_best_level_for_downsample(1.05 * self.side / size))

    def _part(self, top: int, left: int, rows: int, columns: int, size: int) -> Array:
        """Some tiles as RGB, with `size` pixels to a tile."""
        level = self._level(size)
        side = self.side / self._opened.level_downsamples[level]
        extent = (math.ceil(columns * side), math.ceil(rows * side))
        region = self._opened.read_region((left * self.side, top * self.side), level, extent)
        on_white = Image.new("RGB", extent, "white")
        on_white.paste(region, mask=region)
        return resized(np.asarray(on_white), (rows * size, columns * size))
