"""Pixels and labels that travel with their geometry."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from medquorum.base.errors import MedquorumError

Array = NDArray[Any]


@dataclass(frozen=True)
class Grid:
    """Rows and columns, and the millimetres between them where known."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None

    def __str__(self) -> str:
        return "×".join(str(side) for side in reversed(self.shape))


@dataclass(frozen=True, eq=False)
class Scan:
    """A picture as rows × columns × channels, with one channel for grey and three for RGB."""

    pixels: Array
    grid: Grid
    source: Path | None = None

    @classmethod
    def from_array(
        cls, pixels: Array, pixel_size: float | None = None, source: Path | None = None
    ) -> "Scan":
        """Wrap a grey or RGB array. `pixel_size` is in millimetres."""
        name = source or "The array"
        if pixels.ndim == 2:
            pixels = pixels[..., None]
        if pixels.ndim != 3 or pixels.shape[2] not in (1, 3) or not pixels.size:
            raise MedquorumError(
                f"{name} has shape {pixels.shape}. Expected rows × columns, or rows × columns × 3."
            )
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise MedquorumError(f"{name} holds pixels that are not numbers. Export it again.")
        check_pixel_size(pixel_size)
        if pixels.shape[2] == 3 and (pixels[..., 1:] == pixels[..., :-1]).all():
            pixels = pixels[..., :1]
        spacing = (pixel_size, pixel_size) if pixel_size else None
        return cls(np.ascontiguousarray(pixels), Grid(pixels.shape[:2], spacing), source)

    def digest(self) -> str:
        """Names the pixels, whatever file holds them."""
        hashed = hashlib.sha256(str(self.pixels.shape).encode())
        hashed.update(self.pixels.data)
        return hashed.hexdigest()[:32]

    def as_8bit(self, channels: int) -> Array:
        """Grey or RGB bytes. Deeper pixels are stretched over their own range, never clipped."""
        pixels = self.pixels
        if pixels.dtype != np.uint8:
            deep = pixels.astype(np.float32)
            pixels = ((deep - deep.min()) * (255 / (np.ptp(deep) or 1)) + 0.5).astype(np.uint8)
        if pixels.shape[2] != channels:
            conversion = cv2.COLOR_RGB2GRAY if channels == 1 else cv2.COLOR_GRAY2RGB
            pixels = cv2.cvtColor(pixels, conversion).reshape(*self.grid.shape, channels)
        return pixels


@dataclass(frozen=True, eq=False)
class Mask:
    """One label per pixel: 0 is background, and 1 the first of a model's or dataset's labels."""

    labels: Array
    grid: Grid


def check_pixel_size(millimetres: float | None) -> None:
    if millimetres is not None and not 0 < millimetres < np.inf:
        raise MedquorumError(f"A pixel size must be above 0 mm, not {millimetres}.")


def resized(plane: Array, shape: tuple[int, ...]) -> Array:
    """Resample rows and columns, averaging where they shrink and interpolating where they grow."""
    shrinks = shape[0] * shape[1] < plane.shape[0] * plane.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    result: Array = cv2.resize(plane, shape[::-1], interpolation=method)
    return result.reshape(*shape, *plane.shape[2:])


def resized_labels(labels: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))


def shrunk(plane: Array, long_side: int) -> Array:
    """The same picture, no longer than `long_side`."""
    scale = long_side / max(plane.shape[:2])
    if scale >= 1:
        return plane
    return resized(plane, tuple(max(1, round(side * scale)) for side in plane.shape[:2]))
