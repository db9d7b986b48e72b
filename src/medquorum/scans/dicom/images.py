"""DICOM frames as scans: each by itself, or stacked into a volume by their places."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.base.zips import is_packed
from medquorum.scans.dicom.header import Frame, Header
from medquorum.scans.dicom.pixels import real_values, stored_frames
from medquorum.scans.grid import Array, Grid, Placement, check_size
from medquorum.scans.intensities import HOUNSFIELD, looks_hounsfield, modality_code
from medquorum.scans.scan import Scan
from medquorum.scans.source import Sequences, Source

# Positions are written with few decimals, so gaps differ a little in every series.
_EVEN = 0.05
_PROJECTED = re.compile(r"(?<![A-Z])(MIP|(MIN|MAX)[ _]?IP)(?![A-Z])")


class Slice(NamedTuple):
    header: Header
    number: int

    @property
    def frame(self) -> Frame:
        return self.header.frames[self.number]


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomPicture(Source):
    """A single image, or one frame of a loop."""

    slice: Slice

    def read(self) -> Scan:
        header, frame = self.slice.header, self.slice.frame
        (stored,) = stored_frames(header, self.slice.number)
        scan = Scan.from_array(real_values(stored, header, frame), source=self.path)
        imaging = header.imaging
        return replace(
            scan,
            grid=Grid(scan.grid.shape, imaging.spacing if imaging else frame.spacing),
            modality=modality_code(header.modality),
            region=imaging.region if imaging else None,
            doubts=imaging.doubts if imaging else (),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomVolume(Source):
    """Parallel slices, in order along their normal."""

    slices: tuple[Slice, ...]
    doubts: tuple[str, ...] = ()

    def read(self) -> Scan:
        first = self.slices[0].header
        options = first.encoding.options if first.encoding else {}
        shape = (len(self.slices), options["rows"], options["columns"])
        check_size(self.name, shape[1] * shape[2], shape[0])
        placement, doubts = self._placement()
        if _PROJECTED.search(first.image_type):
            doubts += ("It is an intensity projection, whose values are not the tissue's.",)
        voxels = self._voxels(shape)
        kinds = {each.frame.units for each in self.slices}
        # Without rescale tags, only the values can tell whether they are calibrated.
        unstated = kinds <= {"NONE", "US"} and "DERIVED" not in first.image_type
        calibrated = kinds <= {"", "HU"} or (unstated and looks_hounsfield(voxels))
        in_hounsfield = first.modality == "CT" and options["bits_stored"] > 8 and calibrated
        return Scan(
            voxels[..., None],
            Grid.placed(shape, placement, self.name),
            self.path,
            modality_code(first.modality),
            HOUNSFIELD if in_hounsfield else None,
            doubts=self.doubts + doubts,
            acquisition=first.acquisition,
        )

    def _voxels(self, shape: tuple[int, ...]) -> Array:
        places: dict[Header, dict[int, int]] = defaultdict(dict)
        for place, each in enumerate(self.slices):
            places[each.header][each.number] = place

        def decoded(header: Header) -> list[tuple[int, Array]]:
            wanted = places[header]
            return [
                (wanted[number], real_values(stored, header, header.frames[number]))
                for number, stored in enumerate(stored_frames(header))
                if number in wanted
            ]

        first = self.slices[0].header
        # Plain pixels are only copied, which threads would slow down.
        costly = is_packed(first.file) or (first.encoding and first.encoding.syntax.is_compressed)
        voxels = None
        for planes in (in_parallel if costly else map)(decoded, places):
            for place, plane in planes:
                if voxels is None:
                    voxels = np.empty(shape, plane.dtype)
                elif not np.can_cast(plane.dtype, voxels.dtype):
                    voxels = voxels.astype(np.float32)
                voxels[place] = plane
        return np.asarray(voxels)

    def _placement(self) -> tuple[Placement, tuple[str, ...]]:
        frame, count = self.slices[0].frame, len(self.slices)
        affine = plane_affine(frame)
        if count == 1:
            return Placement(affine), ()
        positions = np.array([each.frame.position for each in self.slices])
        distances = (positions - positions[0]) @ normal_of(frame)
        # From first to last and not along the normal, which follows a tilted gantry.
        affine[:3, 0] = (positions[-1] - positions[0]) / (count - 1)
        depths = distances / distances[-1] * (count - 1)
        astray = np.abs(positions[0] + np.outer(depths, affine[:3, 0]) - positions).max()
        if astray > 2 * max(frame.spacing or [1]):
            raise MedquorumError(
                f"The slices of {self.name} do not lie in one line. Export each stack by itself."
            )
        gaps = np.diff(distances)
        usual = float(np.quantile(gaps, 0.5, method="lower"))
        odd = int(np.abs(gaps - usual).argmax())
        if abs(gaps[odd] - usual) <= max(_EVEN * usual, 0.011):
            return Placement(affine), ()
        doubt = (
            f"Its slices are uneven, so some may be missing: {gaps[odd]:.3g} mm lie between slices "
            f"{odd + 1} and {odd + 2}, where most are {usual:.3g} mm apart."
        )
        return Placement(affine, depths), (doubt,)


def normal_of(frame: Frame) -> Array:
    across, down = np.reshape(frame.orientation or (), (2, 3))
    normal = np.cross(across, down)
    return np.asarray(normal / (np.linalg.norm(normal) or 1))


def plane_affine(frame: Frame) -> Array:
    """The affine of a volume that has this frame as its only slice."""
    across, down = np.reshape(frame.orientation or (), (2, 3))
    rows, columns = frame.spacing or (1, 1)
    affine = np.eye(4)
    steps = (normal_of(frame) * (frame.thickness or 1), down * rows, across * columns)
    affine[:3] = np.column_stack([*steps, np.array(frame.position)])
    return affine


def slices_of(source: Source) -> tuple[Slice, ...]:
    """The DICOM frames on whose grid a source lies. Other formats have none."""
    if isinstance(source, Sequences):
        return slices_of(next(iter(source.members.values())))
    if isinstance(source, DicomVolume):
        return source.slices
    return (source.slice,) if isinstance(source, DicomPicture) else ()
