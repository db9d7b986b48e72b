"""What a result must know of the images that it was made from."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

from pydicom.multival import MultiValue

from medquorum.scans.dicom.files import parse, reading
from medquorum.scans.dicom.header import Vector
from medquorum.scans.dicom.images import slices_of
from medquorum.scans.names import DICOM_RESULTS
from medquorum.scans.source import Source

# A result must have these, if only blank.
IDENTITY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
DETAILS = ("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription")

_ABOUT_IMAGES = (
    "SeriesInstanceUID",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
    "BodyPartExamined",
    "Laterality",
    "ImageLaterality",
    "LossyImageCompression",
    "BurnedInAnnotation",
)


@dataclass(frozen=True)
class Plane:
    """`frame` counts from 1, in a file that has several."""

    sop_class: str
    instance: str
    frame: int | None
    position: Vector | None


@dataclass(frozen=True)
class Origin:
    """`planes` are in the order of the scan's slices. `number` places a picture in its series."""

    tags: dict[str, str]
    planes: list[Plane]
    number: int
    orientation: Vector | None
    spacing: Vector | None
    thickness: float | None

    @classmethod
    def of(cls, source: Source) -> "Origin":
        slices = slices_of(source)
        header, frame = slices[0].header, slices[0].frame
        with reading(header.file) as stream:
            found = parse(stream, header.file)
            tags = {
                keyword: "\\".join(map(str, own)) if isinstance(own, MultiValue) else str(own)
                for keyword in (*IDENTITY, *DETAILS, *_ABOUT_IMAGES)
                if (own := found.get(keyword))
            }
        planes = [
            Plane(
                each.header.sop_class,
                each.header.instance,
                each.number + 1 if len(each.header.frames) > 1 else None,
                each.frame.position,
            )
            for each in slices
        ]
        number = 1 if source.is_volume else planes[0].frame or int(header.order[1]) or 1
        return cls(tags, planes, number, frame.orientation, frame.spacing, frame.thickness)

    @classmethod
    def decoded(cls, stored: bytes) -> "Origin":
        fields = json.loads(stored)
        return cls(**fields | {"planes": [Plane(**each) for each in fields["planes"]]})

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @property
    def series(self) -> str:
        return self.tags["SeriesInstanceUID"]


def obstacles(source: Source) -> dict[str, str]:
    """Why each kind of result that a scan cannot have is out of reach."""
    if not (slices := slices_of(source)):
        return dict.fromkeys(DICOM_RESULTS, "it is not DICOM, so there is no study to join")
    header, found = slices[0].header, {}
    named = all(each.header.instance and each.header.sop_class for each in slices)
    if not (named and header.study and header.series):
        return dict.fromkeys(DICOM_RESULTS, "its study, series or images have no UID")
    if not source.is_volume and len(header.frames) > 1:
        found["seg"] = "the frames of a loop have no frame of reference"
    if not (source.is_volume and header.modality == "CT" and header.space):
        found["rtstruct"] = "only a CT with a frame of reference has one"
    return found


def left_out(barred: Mapping[str, str], kinds: Collection[str]) -> str:
    """Which of the results that were asked for a scan does not get, and why."""
    reasons: dict[str, list[str]] = {}
    for kind, reason in barred.items():
        if kind in kinds:
            reasons.setdefault(reason, []).append(kind if kind == "overlay" else kind.upper())
    return " ".join(f"It gets no DICOM {' or '.join(own)}: {why}." for why, own in reasons.items())
