"""An outline as a binary SEG on the source's own pixels."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag

from medquorum.scans.dicom.header import MAKER
from medquorum.scans.dicom.results.anatomy import anatomy
from medquorum.scans.dicom.results.answer import (
    Answer,
    coded,
    decimals,
    instance,
    instances,
    item,
    reference,
    short,
)
from medquorum.scans.grid import Array
from medquorum.scans.overlay import colour_of

_DERIVATION = coded(codes.DCM.SegmentationImageDerivation)
_PURPOSE = coded(codes.DCM.SourceImageForImageProcessingOperation)
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


def segmentation(answer: Answer) -> Dataset:
    origin, outline, placed = answer.origin, answer.outline, answer.scan.is_volume
    drawn = [index for index, plane in enumerate(outline) if plane.any()]
    # Empty frames are left out, but a SEG must have one.
    frames = [
        (number, index)
        for number in range(1, len(answer.labels) + 1)
        for index in drawn
        if (outline[index] == number).any()
    ] or [(1, 0)]
    ranks = {index: rank for rank, index in enumerate(drawn or [0], 1)}
    organisation, space = (
        answer.uid("dimensions"),
        placed and origin.tags.get("FrameOfReferenceUID"),
    )
    return instance(
        answer,
        "seg",
        uid.SegmentationStorage,
        Modality="SEG",
        DeviceSerialNumber="0",
        FrameOfReferenceUID=space or None,
        PositionReferenceIndicator=(
            origin.tags.get("PositionReferenceIndicator", "") if space else None
        ),
        PatientOrientation=None if placed else "",
        ImageType=["DERIVED", "PRIMARY"],
        ContentLabel="RESEARCH",
        ContentDescription=answer.description("seg"),
        ContentCreatorName="",
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[_segment(answer, *each) for each in enumerate(answer.labels, 1)],
        ReferencedSeriesSequence=[
            item(SeriesInstanceUID=origin.series, ReferencedInstanceSequence=instances(origin))
        ],
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organisation)],
        DimensionIndexSequence=[
            item(
                DimensionOrganizationUID=organisation,
                DimensionIndexPointer=Tag(keyword),
                FunctionalGroupPointer=Tag(group),
            )
            for keyword, group in list(_DIMENSIONS.items())[: 1 + placed]
        ],
        SharedFunctionalGroupsSequence=[_shared(answer)],
        PerFrameFunctionalGroupsSequence=[
            _frame(answer, number, index, ranks[index]) for number, index in frames
        ],
        LossyImageCompression=origin.tags.get("LossyImageCompression", "00"),
        NumberOfFrames=len(frames),
        Rows=outline.shape[1],
        Columns=outline.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        PixelData=b"".join(_packed(outline, frames)),
    )


def _packed(outline: Array, frames: Sequence[tuple[int, int]]) -> Iterator[bytes]:
    """Frames follow each other bit by bit, so eight of any size end on a byte."""
    for start in range(0, len(frames), 8):
        regions = [outline[index] == number for number, index in frames[start : start + 8]]
        yield np.packbits(regions, bitorder="little").tobytes()


def _segment(answer: Answer, number: int, label: str) -> Dataset:
    what = anatomy(label, answer.origin)
    side = coded(what.side) if what.side else None
    lab = cv2.cvtColor(np.array([[colour_of(number)]], np.uint8), cv2.COLOR_RGB2Lab)[0, 0]
    return item(
        SegmentNumber=number,
        SegmentLabel=short(label),
        SegmentAlgorithmType=answer.method,
        SegmentAlgorithmName=short(f"{MAKER} {answer.model_names}") if answer.models else None,
        SegmentedPropertyCategoryCodeSequence=coded(what.category),
        SegmentedPropertyTypeCodeSequence=coded(
            what.kind, SegmentedPropertyTypeModifierCodeSequence=side if what.is_organ else None
        ),
        AnatomicRegionSequence=(
            coded(what.site, AnatomicRegionModifierSequence=side)
            if what.site and not what.is_organ
            else None
        ),
        RecommendedDisplayCIELabValue=[257 * int(each) for each in lab],
        TrackingID=short(label),
        TrackingUID=answer.uid("finding", label),
    )


def _shared(answer: Answer) -> Dataset:
    origin, grid = answer.origin, answer.scan.grid
    if not (answer.scan.is_volume and origin.orientation and origin.spacing and grid.spacing):
        return item()
    thickness, step = decimals([origin.thickness or grid.spacing[0], grid.spacing[0]])
    even = grid.placement and grid.placement.depths is None
    measures = item(
        PixelSpacing=decimals(origin.spacing),
        SliceThickness=thickness,
        SpacingBetweenSlices=step if even else None,
    )
    return item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(origin.orientation))],
    )


def _frame(answer: Answer, number: int, index: int, rank: int) -> Dataset:
    plane = answer.origin.planes[index]
    place = plane.position if answer.scan.is_volume else None
    source = reference(
        plane, PurposeOfReferenceCodeSequence=_PURPOSE, SpatialLocationsPreserved="YES"
    )
    return item(
        DerivationImageSequence=[
            item(DerivationCodeSequence=_DERIVATION, SourceImageSequence=[source])
        ],
        FrameContentSequence=[item(DimensionIndexValues=[number, rank] if place else number)],
        PlanePositionSequence=[item(ImagePositionPatient=decimals(place))] if place else None,
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )
