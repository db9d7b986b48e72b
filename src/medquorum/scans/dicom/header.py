"""What is kept of a DICOM file once its tags have been read."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from pydicom import uid
from pydicom.dataset import Dataset

from medquorum.base.errors import MedquorumError
from medquorum.base.zips import size_of, unreadable
from medquorum.scans.dicom.files import numbers, parse, reading, text, value
from medquorum.scans.dicom.ultrasound import Imaging, imaging_region
from medquorum.scans.grid import check_size
from medquorum.scans.scan import Acquisition

MAX_FRAMES = 20_000
MAKER = "medquorum"

Vector = tuple[float, ...]

_PIXEL_TAGS = {
    "rows": "Rows",
    "columns": "Columns",
    "samples_per_pixel": "SamplesPerPixel",
    "photometric_interpretation": "PhotometricInterpretation",
    "planar_configuration": "PlanarConfiguration",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
}
_PIXEL_KEYWORDS = {0x10: "PixelData", 0x08: "FloatPixelData", 0x09: "DoubleFloatPixelData"}
# What anonymisers put in every patient's place.
_NOBODY = re.compile(r"[\W_0]*|[\W_]*(anon[a-z]*|unknown|none|removed|n/?a|patient( ?id)?)[\W_]*")


@dataclass(frozen=True, slots=True)
class Frame:
    """One plane's place, and the scale of its values."""

    position: Vector | None
    orientation: Vector | None
    spacing: Vector | None
    thickness: float | None
    slope: float
    intercept: float
    units: str


@dataclass(frozen=True, slots=True)
class Encoding:
    """Where the pixels start in the file, and pydicom's options for decoding them."""

    syntax: uid.UID
    offset: int | None
    options: dict[str, Any]
    padding: tuple[int, int] | None
    has_table: bool


@dataclass(frozen=True, eq=False, slots=True)
class Header:
    """`refers_to` holds the series and images that a structure set or segmentation was drawn on."""

    file: Path
    sop_class: str
    instance: str
    series: str
    study: str
    space: str
    modality: str
    patient: str
    scanner: str
    site: str
    description: str
    series_number: str
    order: tuple[float, float]
    image_type: str
    frames: tuple[Frame, ...]
    encoding: Encoding | None
    imaging: Imaging | None
    refers_to: frozenset[str]
    acquisition: Acquisition

    @property
    def kind(self) -> str:
        return _kind(self.sop_class)

    @property
    def is_own(self) -> bool:
        return self.scanner.startswith(MAKER)

    @property
    def is_drawing(self) -> bool:
        return self.modality in ("RTSTRUCT", "SEG")


def read_header(path: Path) -> Header:
    with reading(path) as stream:
        tags = parse(stream, path)
        sop_class = text(tags, "SOPClassUID") or text(tags.file_meta, "MediaStorageSOPClassUID")
        kind = _kind(sop_class)
        modality = text(tags, "Modality").upper()
        encoding = _encoding(tags, stream, path)
        if not encoding and (
            "Image" in kind or "Rows" in tags or not (modality or "Directory" in kind)
        ):
            raise unreadable(path, EOFError("it ends before its pixels"))
        patient = text(tags, "PatientID")
        return Header(
            file=path,
            sop_class=sop_class,
            instance=text(tags, "SOPInstanceUID"),
            series=text(tags, "SeriesInstanceUID"),
            study=text(tags, "StudyInstanceUID"),
            space=text(tags, "FrameOfReferenceUID"),
            modality=modality,
            patient="" if _NOBODY.fullmatch(patient.lower()) else patient,
            scanner=f"{text(tags, 'Manufacturer')} {text(tags, 'ManufacturerModelName')}".strip(),
            site=text(tags, "InstitutionName"),
            description=text(tags, "SeriesDescription"),
            series_number=text(tags, "SeriesNumber"),
            order=(_number(tags, "AcquisitionNumber"), _number(tags, "InstanceNumber")),
            image_type=text(tags, "ImageType").upper(),
            frames=_frames(tags, encoding.options["number_of_frames"]) if encoding else (),
            encoding=encoding,
            imaging=imaging_region(tags) if "SequenceOfUltrasoundRegions" in tags else None,
            refers_to=frozenset(_references(tags) if modality in ("RTSTRUCT", "SEG") else ()),
            acquisition=_acquisition(tags) if modality == "CT" else Acquisition(),
        )


def _acquisition(tags: Dataset) -> Acquisition:
    groups = [
        each[0]
        for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
        if (each := value(tags, keyword))
    ]
    kernel = value(_within(groups, "CTReconstructionSequence", tags), "ConvolutionKernel", "")
    agents = [text(each, "CodeMeaning") for each in value(tags, "ContrastBolusAgentSequence", [])]
    return Acquisition(
        kernel if isinstance(kernel, str) else " ".join(kernel),
        _number(_within(groups, "PixelMeasuresSequence", tags), "SliceThickness") or None,
        text(tags, "ContrastBolusAgent") or ", ".join(agents),
    )


def _within(groups: list[Dataset], sequence: str, tags: Dataset) -> Dataset:
    """Where an enhanced image keeps some tags, or else the plain image's own."""
    return next((found[0] for each in groups if (found := each.get(sequence))), tags)


@cache
def _kind(sop_class: str) -> str:
    return uid.UID(sop_class).name.removesuffix(" Storage")


def _number(tags: Dataset, keyword: str, default: float = 0) -> float:
    found = value(tags, keyword)
    return float(found) if isinstance(found, int | float) else default


def _encoding(tags: Dataset, stream: IO[bytes], path: Path) -> Encoding | None:
    if "Rows" not in tags:
        return None
    options = {name: value(tags, keyword, 0) for name, keyword in _PIXEL_TAGS.items()}
    frames = options["number_of_frames"] = int(_number(tags, "NumberOfFrames")) or 1
    options["samples_per_pixel"] = options["samples_per_pixel"] or 1
    plane = options["rows"] * options["columns"]
    check_size(path, plane, frames)
    if not 0 < frames <= MAX_FRAMES:
        raise MedquorumError(f"{path} has over {MAX_FRAMES:,} frames. Export it in parts.")

    implicit, little = tags.original_encoding
    plain = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    syntax = value(tags.file_meta, "TransferSyntaxUID", plain)
    offset = None
    if syntax != uid.DeflatedExplicitVRLittleEndian:
        start = stream.read(8 if implicit else 12)
        if len(start) < 8:
            return None
        options["pixel_keyword"] = _PIXEL_KEYWORDS[
            struct.unpack("><"[bool(little)] + "2H", start[:4])[1]
        ]
        options["pixel_vr"] = "OW" if implicit else start[4:6].decode()
        offset = stream.tell()
        # Subsampled colour is the least that plain pixels can take, and 1 bit the least for others.
        least = (
            plane * frames * options["bits_allocated"] * min(options["samples_per_pixel"], 2) // 8
        )
        if size_of(path) - offset < (8 * frames if syntax.is_compressed else least):
            raise unreadable(path, EOFError("its pixels are cut short"))
    return Encoding(syntax, offset, options, _padding(tags), "ModalityLUTSequence" in tags)


def _padding(tags: Dataset) -> tuple[int, int] | None:
    if "PixelPaddingValue" not in tags:
        return None
    ends = [tags.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    known = [end for end in ends if isinstance(end, int)]
    return (min(known), max(known)) if known else None


def _frames(tags: Dataset, count: int) -> tuple[Frame, ...]:
    shared = tags.get("SharedFunctionalGroupsSequence") or []
    own = tags.get("PerFrameFunctionalGroupsSequence") or []
    if own and len(own) != count:
        raise ValueError(f"it describes {len(own)} frames, but holds {count}")
    if own:
        return tuple(_frame([groups, *shared], tags) for groups in own)
    return (_frame(list(shared), tags),) * count


def _frame(groups: list[Dataset], tags: Dataset) -> Frame:
    def within(sequence: str) -> Dataset:
        return _within(groups, sequence, tags)

    measures, scale = within("PixelMeasuresSequence"), within("PixelValueTransformationSequence")
    spacing = numbers(measures, "PixelSpacing", 2)
    thickness = _number(measures, "SpacingBetweenSlices") or _number(measures, "SliceThickness")
    scaled = value(scale, "RescaleIntercept") is not None
    return Frame(
        position=numbers(within("PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=numbers(within("PlaneOrientationSequence"), "ImageOrientationPatient", 6),
        spacing=spacing if spacing and min(spacing) > 0 else None,
        thickness=abs(thickness) or None,
        slope=_number(scale, "RescaleSlope") or 1,
        intercept=_number(scale, "RescaleIntercept"),
        units=text(scale, "RescaleType").upper() if scaled else "NONE",
    )


def _references(tags: Dataset) -> Iterator[str]:
    for space in tags.get("ReferencedFrameOfReferenceSequence") or []:
        yield text(space, "FrameOfReferenceUID")
        for study in space.get("RTReferencedStudySequence") or []:
            for series in study.get("RTReferencedSeriesSequence") or []:
                yield text(series, "SeriesInstanceUID")
    for structure in tags.get("StructureSetROISequence") or []:
        yield text(structure, "ReferencedFrameOfReferenceUID")
    yield text(tags, "FrameOfReferenceUID")
    for series in tags.get("ReferencedSeriesSequence") or []:
        yield text(series, "SeriesInstanceUID")
        for image in series.get("ReferencedInstanceSequence") or []:
            yield text(image, "ReferencedSOPInstanceUID")
