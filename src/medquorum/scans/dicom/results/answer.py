"""What is to be said of a scan, and the tags with which every kind of object starts."""

import hashlib
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from importlib import metadata
from typing import Any

import numpy as np
from pydicom import config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.sr.coding import Code
from pydicom.tag import BaseTag, Tag

from medquorum.scans.dicom.header import MAKER
from medquorum.scans.dicom.results.origin import DETAILS, IDENTITY, Origin, Plane
from medquorum.scans.grid import Array
from medquorum.scans.names import DICOM_RESULTS
from medquorum.scans.scan import Scan

RESEARCH = "For research use only. Not for diagnosis."
VERSION = metadata.version("medquorum")

Measures = Mapping[str, float | str | None]

_TITLES = {"seg": "Segmentation", "rtstruct": "Contours", "sr": "Report", "overlay": "Overlay"}
_FIRST_SERIES = 9001
_PROCESSING = Code("109102", "DCM", "Processing Equipment")


@dataclass(frozen=True, eq=False)
class Answer:
    """An outline has a `mask` and `measures` by label; a class has `probabilities`.

    `models` are names and ids. `picture` draws the overlay that `predict` writes.
    """

    origin: Origin
    scan: Scan
    labels: Sequence[str]
    label: str
    status: str
    message: str
    models: Sequence[tuple[str, str]]
    created: datetime
    picture: Callable[[], Array]
    mask: Array | None
    measures: Mapping[str, Measures]
    probabilities: Mapping[str, float]
    corrected: bool = False

    @property
    def outline(self) -> Array:
        """As planes, of which a picture has one."""
        return np.asarray(self.mask).reshape(-1, *self.scan.grid.shape[-2:])

    @property
    def model_names(self) -> str:
        return ", ".join(name for name, _ in self.models) or "no model"

    @property
    def method(self) -> str:
        return "MANUAL" if not self.models else "SEMIAUTOMATIC" if self.corrected else "AUTOMATIC"

    @property
    def standing(self) -> str:
        if self.status == "review":
            return f"REVIEW: {self.message or 'Someone should look at this result.'}"
        if self.status == "accepted":
            return f"{'Corrected and accepted' if self.corrected else 'Accepted'} by a person."
        return "Nobody has checked this result."

    def description(self, kind: str) -> str:
        status = "" if self.status == "ok" else f"{self.status.upper()} "
        return short(f"{status}{_TITLES[kind]}, research only: {self.model_names}")

    def uid(self, *parts: object) -> str:
        """The same answer has the same UIDs, so an archive that gets it twice keeps it once."""
        return uid_from(self._digest, *parts)

    def series_uid(self, kind: str) -> str:
        """The results of one series' pictures share a series, as their sources do."""
        if self.scan.is_volume:
            return self.uid(kind, "series")
        patient = self.origin.tags.get("PatientID")
        return uid_from(patient, self.origin.series, self.models, self.description(kind))

    @cached_property
    def _digest(self) -> str:
        figures = (self.measures, self.probabilities)
        said = (self.labels, self.label, self.standing, self.models, figures, VERSION)
        hashed = hashlib.sha256(self.origin.encoded() + ascii(said).encode())
        if self.mask is not None:
            hashed.update(np.ascontiguousarray(self.mask).data)
        return hashed.hexdigest()


def uid_from(*parts: object) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ascii((MAKER, *parts))).int}"


def short(text: str, most: int = 64) -> str:
    """As one value of a tag, where a backslash would start another."""
    line = " ".join(text.replace("\\", "/").split())
    return line.encode(errors="replace")[:most].decode(errors="ignore").strip()


def item(**tags: Any) -> Dataset:
    """Tags that are None are left out. A source's values are copied, valid or not."""
    known = ((*_entry(keyword), own) for keyword, own in tags.items() if own is not None)
    return Dataset(
        {tag: DataElement(tag, vr, own, validation_mode=config.IGNORE) for tag, vr, own in known}
    )


@cache
def _entry(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), "OB" if keyword == "PixelData" else dictionary_VR(keyword)


def coded(code: Code, **more: Any) -> list[Dataset]:
    return [
        item(
            CodeValue=code.value,
            CodingSchemeDesignator=code.scheme_designator,
            CodeMeaning=short(code.meaning),
            **more,
        )
    ]


def decimals(numbers: Iterable[float]) -> list[str]:
    """Within the 16 characters that DICOM allows."""
    return [f"{number:.10g}" for number in numbers]


def reference(plane: Plane, **more: Any) -> Dataset:
    return item(
        ReferencedSOPClassUID=plane.sop_class,
        ReferencedSOPInstanceUID=plane.instance,
        ReferencedFrameNumber=plane.frame,
        **more,
    )


def instances(origin: Origin) -> list[Dataset]:
    """Each of the source's files once."""
    whole = (Plane(each.sop_class, each.instance, None, None) for each in origin.planes)
    return [reference(each) for each in dict.fromkeys(whole)]


def instance(answer: Answer, kind: str, sop_class: str, part: object = 0, /, **own: Any) -> Dataset:
    """An object of the source's patient and study, with its `own` tags."""
    source, created = answer.origin.tags, answer.created.astimezone()
    tags: dict[str, Any] = {
        **{keyword: source.get(keyword, "") for keyword in IDENTITY},
        **{keyword: source.get(keyword) for keyword in DETAILS},
        "SOPClassUID": sop_class,
        "SOPInstanceUID": answer.uid(kind, part),
        "InstanceNumber": answer.origin.number,
        "SeriesInstanceUID": answer.series_uid(kind),
        "SeriesNumber": _FIRST_SERIES + DICOM_RESULTS.index(kind),
        "SeriesDescription": answer.description(kind),
        "Manufacturer": MAKER,
        "ManufacturerModelName": MAKER,
        "SoftwareVersions": VERSION,
        "ContributingEquipmentSequence": [_model(*each) for each in answer.models] or None,
    }
    when = "StructureSet" if kind == "rtstruct" else "Content"
    tags |= {f"{when}Date": f"{created:%Y%m%d}", f"{when}Time": f"{created:%H%M%S}"}
    # An archive may match names byte by byte, so the source's encoding stays where it can.
    measured = (str(each) for group in answer.measures.values() for each in group.values())
    if not "".join([answer.standing, answer.model_names, *answer.labels, *measured]).isascii():
        tags["SpecificCharacterSet"] = "ISO_IR 192"
    dataset = item(**tags | own)
    dataset.file_meta = FileMetaDataset()
    # A long contour does not fit an explicit length.
    plain = uid.ImplicitVRLittleEndian if kind == "rtstruct" else uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = plain
    dataset.file_meta.MediaStorageSOPClassUID = uid.UID(sop_class)
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.preamble = bytes(128)
    return dataset


def _model(name: str, model_id: str) -> Dataset:
    return item(
        PurposeOfReferenceCodeSequence=coded(_PROCESSING),
        Manufacturer=MAKER,
        ManufacturerModelName=short(name),
        DeviceSerialNumber=short(model_id),
        ContributionDescription=RESEARCH,
    )
