"""Where pixels lie: their shape and spacing and, for a volume, their place in the patient."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medquorum.base.errors import MedquorumError

Array = NDArray[Any]

MAX_PIXELS = 64_000_000
MAX_VOXELS = 1_000_000_000


@dataclass(frozen=True)
class Turn:
    """A volume's axes reordered, and then some of them reversed."""

    order: tuple[int, ...]
    reversed: tuple[int, ...]

    def apply(self, volume: Array) -> Array:
        return np.flip(volume.transpose(*self.order, *range(3, volume.ndim)), self.reversed)

    def undo(self, volume: Array) -> Array:
        back = np.argsort(self.order).tolist()
        return np.flip(volume, self.reversed).transpose(*back, *range(3, volume.ndim))


@dataclass(frozen=True, eq=False)
class Placement:
    """`affine` takes (slice, row, column, 1) to millimetres towards left, back and head.

    It spreads the slices evenly. Where they are not, `depths` has each one's place on that axis.
    """

    affine: Array
    depths: Array | None = None

    @cached_property
    def upright(self) -> Turn:
        """To slices from feet to head, rows from front to back, columns from right to left."""
        steps = self.affine[2::-1, :3]
        cosines = np.abs(steps) / np.linalg.norm(steps, axis=0)
        order = max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum())
        return Turn(order, tuple(n for n, axis in enumerate(order) if steps[n, axis] < 0))

    def indexes(self, points: Array) -> Array:
        """Points in the patient as (slice, row, column), with fractions."""
        found: Array = (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T
        if self.depths is not None:
            beyond = found[:, 0] - found[:, 0].clip(0, len(self.depths) - 1)
            found[:, 0] = np.interp(found[:, 0], self.depths, range(len(self.depths))) + beyond
        return found

    def depth_of(self, index: int) -> float:
        return index if self.depths is None else float(self.depths[index])


@dataclass(frozen=True)
class Grid:
    """Rows and columns, after slices if it is a volume, and the millimetres between them."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    placement: Placement | None = field(default=None, compare=False, repr=False)

    @classmethod
    def placed(cls, shape: tuple[int, ...], placement: Placement, source: object) -> "Grid":
        steps = placement.affine[:3, :3]
        spacing = np.linalg.norm(steps, axis=0)
        if not np.isfinite(placement.affine).all() or abs(np.linalg.det(steps)) <= (
            0.1 * spacing.prod()
        ):
            raise MedquorumError(f"{source} has no valid voxel size or direction. Export it again.")
        return cls(shape, tuple(spacing.tolist()), placement)

    @property
    def upright(self) -> Turn:
        return self.placement.upright if self.placement else Turn((0, 1, 2), ())

    def upright_sizes(self) -> tuple[list[int], list[float]]:
        """A volume's shape and spacing once it is upright."""
        order, spacing = self.upright.order, self.spacing or (1.0, 1.0, 1.0)
        return [self.shape[axis] for axis in order], [spacing[axis] for axis in order]

    def __str__(self) -> str:
        return "×".join(str(side) for side in reversed(self.shape))


def check_size(source: object, plane: int, planes: int = 1) -> None:
    """Refuse by the header, before any memory is taken."""
    if plane > MAX_PIXELS:
        raise MedquorumError(
            f"{source} has over {MAX_PIXELS // 10**6} million pixels. Shrink or crop it."
        )
    if plane * planes > MAX_VOXELS:
        raise MedquorumError(
            f"{source} has over {MAX_VOXELS // 10**6:,} million voxels. Shrink or crop it."
        )
