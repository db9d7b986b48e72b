"""Volume files as scans, and one volume brought onto another's grid."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from medquorum.scans.grid import Array, Grid, Placement
from medquorum.scans.intensities import HOUNSFIELD, looks_hounsfield
from medquorum.scans.itk import read_itk
from medquorum.scans.nifti import read_nifti
from medquorum.scans.scan import Scan

NO_ORIENTATION = "The file states no orientation, so left and right may be swapped."


def read_voxels(path: Path) -> tuple[Scan, dict[str, str]]:
    """A volume with no claim about its units, and its header's free fields."""
    if ".nii" in path.name.lower()[-7:]:
        voxels, placement, oriented = read_nifti(path)
        fields: dict[str, str] = {}
    else:
        (voxels, placement, fields), oriented = read_itk(path), True
    if voxels.dtype.kind == "f":
        # Tools write "not a number" outside the body.
        voxels = voxels.astype(np.float32, copy=False)
        if not (finite := np.isfinite(voxels)).all():
            voxels[~finite] = voxels.min(where=finite, initial=0)
    grid = Grid.placed(voxels.shape[:3], placement, path)
    return Scan(voxels, grid, path, doubts=() if oriented else (NO_ORIENTATION,)), fields


def read_volume(path: Path) -> Scan:
    scan = read_voxels(path)[0]
    if scan.pixels.shape[3] == 1 and looks_hounsfield(scan.pixels):
        return replace(scan, modality="CT", units=HOUNSFIELD)
    return scan


def shared_space(one: Grid, other: Grid) -> float:
    """The share of the smaller of two volumes that lies within the other."""

    def share_within(inner: Grid, outer: Grid) -> float:
        lattice = np.array(list(product(np.linspace(0.025, 0.975, 20), repeat=3)))
        found = _placed(outer).indexes(_points(inner, lattice * inner.shape - 0.5))
        return float(((found >= -0.5) & (found <= np.array(outer.shape) - 0.5)).all(axis=1).mean())

    return max(share_within(one, other), share_within(other, one))


def on_grid(voxels: Array, grid: Grid, target: Grid, *, smooth: bool = False) -> Array:
    """The voxels at the target's places in the patient: the nearest ones, or interpolated."""
    turned = target.upright.undo(grid.upright.apply(voxels))
    if turned.shape == target.shape and np.allclose(_corners(grid), _corners(target), atol=0.05):
        return np.ascontiguousarray(turned)

    from scipy import ndimage

    own, other = _placed(grid), _placed(target)
    matrix = np.linalg.solve(own.affine, other.affine)
    result = np.empty(target.shape, voxels.dtype)
    for index in range(len(result)):
        start = own.indexes(_points(target, np.array([[other.depth_of(index), 0, 0]])))[0]
        ndimage.affine_transform(
            voxels,
            matrix[:3, :3],
            start,
            output=result[index : index + 1],
            order=int(smooth),
            mode="grid-constant",
        )
    return result


def _placed(grid: Grid) -> Placement:
    return grid.placement or Placement(np.eye(4))


def _points(grid: Grid, indexes: Array) -> Array:
    affine = _placed(grid).affine
    return np.asarray(indexes @ affine[:3, :3].T + affine[:3, 3])


def _corners(grid: Grid) -> Array:
    """In an order that does not depend on how the volume is stored."""
    ends = np.array(list(product(*((0, side - 1) for side in grid.shape)))).reshape(2, 2, 2, 3)
    return _points(grid, grid.upright.apply(ends).reshape(-1, 3))
