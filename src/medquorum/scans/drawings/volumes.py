"""Masks stored as label volumes."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import stamp
from medquorum.scans.drawings.drawing import Drawing, Regions, regions_in
from medquorum.scans.grid import Array, Grid
from medquorum.scans.names import is_volume_file
from medquorum.scans.scan import Scan
from medquorum.scans.volumes import on_grid, read_voxels, shared_space

_MOST_VALUES = 256


@dataclass(frozen=True)
class LabelVolume(Drawing):
    """For a loop, `frame` is which of its `frames` the scan is."""

    frame: int = 0
    frames: int = 1

    def regions(self, scan: Scan) -> Regions:
        (file,) = self.files
        mask, fields = read_voxels(file) if scan.is_volume else _remembered(file, stamp([file]))
        regions: Regions = []
        layers = mask.pixels.shape[3]
        for layer in range(layers):
            codes = self._on(scan, mask.pixels[..., layer], mask.grid)
            names = _segment_names(fields, layer)
            values = values_in(codes)
            if values is None:
                raise MedquorumError(
                    f"{file} looks like a scan or a map of probabilities, not a mask. "
                    "Export the labels as whole numbers."
                )
            # Without names, several layers are one label each.
            unnamed = {value: str(layer + 1 if layers > 1 else value) for value in values}
            regions += regions_in(codes, unnamed | names)
        return regions

    def _on(self, scan: Scan, codes: Array, grid: Grid) -> Array:
        if not scan.is_volume:
            if grid.shape != (self.frames, *scan.grid.shape):
                raise self.misfit(grid, scan)
            return np.asarray(codes[self.frame])
        alike = grid.shape == scan.grid.shape
        if _has_no_place(grid) and not _has_no_place(scan.grid):
            # Saved from a bare array, which has the order of voxels of the file it came from.
            if alike and scan.source and is_volume_file(scan.source):
                return codes
            raise self.elsewhere(scan)
        if shared_space(grid, scan.grid) < (0.9 if alike else 0.5):
            raise self.elsewhere(scan)
        if _has_no_place(grid) and not alike:
            raise self.misfit(grid, scan)
        return on_grid(codes, grid, scan.grid)


def looks_like_label_volume(path: Path) -> bool:
    try:
        return values_in(read_voxels(path)[0].pixels[..., 0]) is not None
    except MedquorumError:
        return False


def values_in(codes: Array) -> list[int] | None:
    """The labels in a volume, or None if its values are not labels."""
    values: set[float] = set()
    for plane in codes if codes.ndim == 3 else [codes]:
        found = plane[plane != 0]
        if found.size:
            values |= {found[0].item()} if np.ptp(found) == 0 else set(np.unique(found).tolist())
        if len(values) > _MOST_VALUES:
            return None
    whole = all(value > 0 and value == int(value) for value in values)
    return sorted(map(int, values)) if whole else None


@lru_cache(maxsize=2)
def _remembered(file: Path, version: str) -> tuple[Scan, dict[str, str]]:
    return read_voxels(file)


def _has_no_place(grid: Grid) -> bool:
    affine = grid.placement.affine if grid.placement else np.eye(4)
    return grid.spacing == (1, 1, 1) and not affine[:3, 3].any()


def _segment_names(fields: dict[str, str], layer: int) -> dict[int, str]:
    """3D Slicer names its segments in the header."""
    segments = [key[:-5] for key in fields if re.fullmatch(r"Segment\d+_Name", key)]
    return {
        int(value): fields[f"{each}_Name"]
        for each in segments
        if fields.get(f"{each}_Layer", "0") == str(layer)
        and (value := fields.get(f"{each}_LabelValue", "1")).isdigit()
    }
