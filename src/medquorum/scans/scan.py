"""Pixels and labels that travel with their geometry."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.scans.grid import Array, Grid

Region = tuple[slice, slice]

# In a reference mask: nobody looked here, so it is neither a label nor background.
UNLABELLED = 255


@dataclass(frozen=True, slots=True)
class Acquisition:
    """What a CT's densities depend on, as far as its files say."""

    kernel: str = ""
    thickness: float | None = None
    contrast: str = ""


@dataclass(frozen=True, eq=False)
class Scan:
    """A picture as rows × columns × channels, or a volume as slices × rows × columns × channels.

    A picture has one channel for grey and three for RGB; a volume one for each sequence.
    `region` is the part of a picture that models may see, and `doubts` what is amiss with the scan.
    """

    pixels: Array
    grid: Grid
    source: Path | None = None
    modality: str | None = None
    units: str | None = None
    sequences: tuple[str, ...] = ()
    region: Region | None = None
    doubts: tuple[str, ...] = ()
    acquisition: Acquisition = field(default_factory=Acquisition)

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

    @property
    def is_volume(self) -> bool:
        return len(self.grid.shape) == 3

    def imaged(self) -> "Scan":
        """The scan within its region."""
        if self.region is None:
            return self
        part = Scan.from_array(self.pixels[self.region])
        grid = Grid(part.grid.shape, self.grid.spacing)
        return replace(self, pixels=part.pixels, grid=grid, region=None)

    def framed(self, plane: Array, outside: int = 0) -> Array:
        """A plane that covers the region, put back on the whole frame."""
        if self.region is None:
            return plane
        whole = np.full(self.grid.shape, outside, plane.dtype)
        whole[self.region] = plane
        return whole

    def digest(self) -> str:
        """Names the pixels, whatever file holds them and whichever way up a volume is stored."""
        pixels = self.grid.upright.apply(self.pixels) if self.is_volume else self.pixels
        hashed = hashlib.sha256(str(pixels.shape).encode())
        for plane in pixels if self.is_volume else [pixels]:
            hashed.update(np.ascontiguousarray(plane, np.float32 if self.is_volume else None).data)
        return hashed.hexdigest()[:32]

    def as_8bit(self, channels: int) -> Array:
        """A picture's grey or RGB bytes. Deeper ones are stretched over their range."""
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

    def found(self, names: Sequence[str]) -> list[str]:
        return [name for number, name in enumerate(names, 1) if (self.labels == number).any()]


def check_pixel_size(millimetres: float | None) -> None:
    if millimetres is not None and not 0 < millimetres < np.inf:
        raise MedquorumError(f"A pixel size must be above 0 mm, not {millimetres}.")


def windowed(values: Array, low: float, high: float) -> Array:
    """Bytes from 0 at `low` to 255 at `high`."""
    scaled = (values.astype(np.float32) - low) * (255 / max(high - low, 1e-20)) + 0.5
    return np.asarray(scaled.clip(0, 255), np.uint8)
