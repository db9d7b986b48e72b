"""RTSTRUCT contours and DICOM SEG frames, on the grid of the scan that they were drawn on."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, partial

import cv2
import numpy as np
from pydicom.dataset import Dataset

from medquorum.base.errors import MedquorumError
from medquorum.scans.dicom.files import parse, reading, text
from medquorum.scans.dicom.header import Header
from medquorum.scans.dicom.images import plane_affine
from medquorum.scans.dicom.pixels import stored_frames
from medquorum.scans.drawings.contours import filled_with_holes
from medquorum.scans.drawings.drawing import Drawing, Regions
from medquorum.scans.grid import Array, Placement
from medquorum.scans.scan import Scan

_CONTOUR_DATA = 0x30060050


@dataclass(frozen=True)
class StructureSet(Drawing):
    partial = for_planning = True

    def regions(self, scan: Scan) -> Regions:
        with reading(self.files[0]) as stream:
            tags = parse(stream, self.files[0])
            names = {
                each.ROINumber: text(each, "ROIName") or str(each.ROINumber)
                for each in tags.StructureSetROISequence
            }
            return [
                (names[each.ReferencedROINumber], partial(self._filled, contours, scan))
                for each in tags.ROIContourSequence
                if (contours := _closed_contours(each))
            ]

    def _filled(self, contours: list[bytes], scan: Scan) -> Array:
        placement = _placement(self, scan)
        planes = defaultdict(list)
        for contour in contours:
            try:
                points = np.array(contour.strip(b"\0 ").split(b"\\"), float).reshape(-1, 3)
            except ValueError as error:
                raise MedquorumError(
                    f"{self.files[0]} has a damaged contour. Export it again."
                ) from error
            points = placement.indexes(points)
            if not np.ptp(points[:, 0]) < 0.5:
                raise self.elsewhere(scan)
            planes[round(float(points[:, 0].mean()), 1)].append(points[:, 1:])
        region = np.zeros(scan.grid.shape, bool)
        nearest = _nearest_planes(np.array(list(planes)), len(region), None)
        if not nearest:
            raise self.elsewhere(scan)
        for index, depth in nearest.items():
            region[index] = filled_with_holes(planes[depth], region.shape[1:])
        return region


def _closed_contours(structure: Dataset) -> list[bytes]:
    """As stored, since pydicom would make an object of every number."""
    stored = (
        each.get_item(_CONTOUR_DATA).value
        for each in structure.get("ContourSequence") or []
        if text(each, "ContourGeometricType").startswith("CLOSED") and _CONTOUR_DATA in each
    )
    return list(dict.fromkeys(filter(None, stored)))


@dataclass(frozen=True)
class _Plane:
    segment: int
    source: tuple[str, int] | None
    bits: Array
    number: int


@dataclass(frozen=True)
class Segmentation(Drawing):
    """For a picture, `image` is its instance and its frame number from 1."""

    header: Header
    image: tuple[str, int]
    partial = True

    def regions(self, scan: Scan) -> Regions:
        names, planes, shape = _segments(self.header)
        return [
            (name, partial(self._filled, [p for p in planes if p.segment == number], shape, scan))
            for number, name in names.items()
        ]

    def _filled(self, planes: list[_Plane], shape: tuple[int, int], scan: Scan) -> Array:
        def pixels(plane: _Plane) -> Array:
            return np.unpackbits(plane.bits, count=shape[0] * shape[1]).reshape(shape)

        region = np.zeros(scan.grid.shape, bool)
        if not scan.is_volume:
            if shape != region.shape:
                raise self.misfit(f"{shape[1]}×{shape[0]}", scan)
            for plane in planes:
                if (plane.source or (self.image[0], plane.number + 1)) == self.image:
                    region |= pixels(plane).view(bool)
            return region

        placement, at_depth, thickness = _placement(self, scan), {}, None
        for plane in planes:
            frame = self.header.frames[plane.number]
            if not (frame.position and frame.orientation):
                raise self.elsewhere(scan)
            affine = plane_affine(frame)
            moves = np.linalg.solve(placement.affine, affine)
            if np.abs(moves[0, 1:3]) @ shape > 0.5:
                raise self.elsewhere(scan)
            thickness = abs(moves[0, 0]) if frame.thickness else None
            depth = round(float(placement.indexes(affine[None, :3, 3])[0, 0]), 2)
            at_depth[depth] = plane, moves[[2, 1]][:, [2, 1, 3]]
        nearest = _nearest_planes(np.array(list(at_depth)), len(region), thickness)
        if planes and not nearest:
            raise self.elsewhere(scan)
        for index, depth in nearest.items():
            plane, moves = at_depth[depth]
            size = region.shape[:0:-1]
            region[index] = cv2.warpAffine(pixels(plane), moves, size, flags=cv2.INTER_NEAREST)
        return region


@lru_cache(maxsize=2)
def _segments(header: Header) -> tuple[dict[int, str], list[_Plane], tuple[int, int]]:
    with reading(header.file) as stream:
        tags = parse(stream, header.file)
        names = {
            int(each.SegmentNumber): text(each, "SegmentLabel") or str(each.SegmentNumber)
            for each in tags.SegmentSequence
            if each.SegmentNumber
        }
        shared = list(tags.get("SharedFunctionalGroupsSequence") or [])
        half = tags.get("MaximumFractionalValue", 1) / 2
        planes = []
        for number, stored in enumerate(stored_frames(header)):
            groups = [tags.PerFrameFunctionalGroupsSequence[number], *shared]
            if tags.SegmentationType == "LABELMAP":
                regions = {segment: stored == segment for segment in names}
            else:
                identity = next(
                    filter(None, (g.get("SegmentIdentificationSequence") for g in groups))
                )
                regions = {int(identity[0].ReferencedSegmentNumber): stored >= half}
            source = _source_of(groups)
            planes += [
                _Plane(segment, source, np.packbits(region), number)
                for segment, region in regions.items()
                if region.any()
            ]
        return names, planes, (tags.Rows, tags.Columns)


def _source_of(groups: list[Dataset]) -> tuple[str, int] | None:
    for derivation in (d for each in groups for d in each.get("DerivationImageSequence") or []):
        for image in derivation.get("SourceImageSequence") or []:
            return str(image.ReferencedSOPInstanceUID), int(image.get("ReferencedFrameNumber") or 1)
    return None


def _placement(drawing: Drawing, scan: Scan) -> Placement:
    if scan.grid.placement is None:
        raise drawing.elsewhere(scan)
    return scan.grid.placement


def _nearest_planes(depths: Array, slices: int, thickness: float | None) -> dict[int, float]:
    """For each slice that a drawn plane reaches, the depth of the nearest, counted in slices."""
    if not len(depths):
        return {}
    gap = np.diff(np.sort(depths)).min(initial=np.inf)
    reach = max(1.0, min(thickness or 1.0, gap)) / 2
    # Slightly off centre, so that a plane midway between two slices goes to one.
    distances = np.abs(np.arange(slices)[:, None] - depths + 1e-3)
    reached = np.flatnonzero(distances.min(axis=1) < reach)
    return {int(index): float(depths[distances[index].argmin()]) for index in reached}
