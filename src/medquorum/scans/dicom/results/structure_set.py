"""An outline as an RTSTRUCT."""

from collections.abc import Iterator

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from medquorum.scans.dicom.header import MAKER
from medquorum.scans.dicom.results.anatomy import anatomy
from medquorum.scans.dicom.results.answer import Answer, instance, item, reference, short
from medquorum.scans.drawings.contours import traced
from medquorum.scans.overlay import colour_of

_STUDY_COMPONENT = "1.2.840.10008.3.1.2.3.2"
_CONTOUR_DATA = Tag("ContourData")


def structure_set(answer: Answer) -> Dataset:
    origin, numbered = answer.origin, list(enumerate(answer.labels, 1))
    space = origin.tags["FrameOfReferenceUID"]
    series = item(
        SeriesInstanceUID=origin.series,
        ContourImageSequence=[reference(plane) for plane in origin.planes],
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_COMPONENT,
        ReferencedSOPInstanceUID=origin.tags["StudyInstanceUID"],
        RTReferencedSeriesSequence=[series],
    )
    return instance(
        answer,
        "rtstruct",
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        OperatorsName="",
        FrameOfReferenceUID=space,
        PositionReferenceIndicator=origin.tags.get("PositionReferenceIndicator", ""),
        StructureSetLabel="RESEARCH REVIEW" if answer.status == "review" else "RESEARCH",
        StructureSetName=answer.description("rtstruct"),
        StructureSetDescription=short(answer.standing, 1024),
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=space,
                ROIName=short(label),
                ROIGenerationAlgorithm=answer.method,
                ROIGenerationDescription=short(f"{MAKER} {answer.model_names}"),
            )
            for number, label in numbered
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ROIDisplayColor=list(colour_of(number)),
                ContourSequence=list(_contours(answer, number)) or None,
            )
            for number, _ in numbered
        ],
        RTROIObservationsSequence=[
            item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType="ORGAN" if anatomy(label, origin).is_organ else "",
                ROIInterpreter="",
            )
            for number, label in numbered
        ],
    )


def _contours(answer: Answer, number: int) -> Iterator[Dataset]:
    origin = answer.origin
    down_and_across = np.reshape(origin.orientation or (), (2, 3))[::-1]
    steps = down_and_across * np.reshape(origin.spacing or (), (2, 1))
    for plane, labels in zip(origin.planes, answer.outline, strict=True):
        for polygon in traced(labels == number):
            points = (polygon @ steps + plane.position).ravel().tolist()
            contour = item(
                ContourImageSequence=[reference(plane)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(polygon),
            )
            # Ready to be written, since pydicom would make an object of every number.
            text = (b"%.3f\\" * len(points) % tuple(points))[:-1]
            text += b" " * (len(text) % 2)
            contour[_CONTOUR_DATA] = RawDataElement(
                _CONTOUR_DATA, "DS", len(text), text, 0, True, True
            )
            contour.set_original_encoding(True, True, "iso8859")
            yield contour
