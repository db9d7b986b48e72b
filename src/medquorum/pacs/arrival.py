"""An instance that is being sent to us, and the answers that DICOM has for it."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import IO, Protocol

from medquorum.scans.dicom.files import parse, text
from medquorum.scans.dicom.header import MAKER

_PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


class Status(IntEnum):
    STORED = 0x0000
    OUT_OF_RESOURCES = 0xA700
    NOT_UNDERSTOOD = 0xC000


@dataclass(frozen=True)
class Arrival:
    study: str
    series: str
    instance: str
    sop_class: str
    patient: tuple[str, ...]
    modality: str
    body_part: str
    description: str
    is_own: bool

    @classmethod
    def of(cls, stream: IO[bytes]) -> "Arrival | None":
        """None if it cannot be read, or has no place in a study."""
        try:
            tags = parse(stream, Path("instance"))
            study, series, instance = (text(tags, keyword) for keyword in _UIDS)
            found = cls(
                study,
                series,
                instance,
                text(tags, "SOPClassUID"),
                tuple(text(tags, keyword) for keyword in _PATIENT),
                text(tags, "Modality"),
                text(tags, "BodyPartExamined"),
                text(tags, "SeriesDescription") or text(tags, "StudyDescription"),
                text(tags, "Manufacturer") == MAKER,
            )
        except Exception:
            # pydicom fails in many ways.
            return None
        return found if study and series and instance else None

    @property
    def series_id(self) -> str:
        """The patient is part of it, since a faulty device can give two the same UIDs."""
        patient = [each.rstrip("^= ").casefold() for each in self.patient]
        return id_of(patient, self.study, self.series)

    @property
    def file_name(self) -> str:
        return f"{id_of(self.instance)}.dcm"


def id_of(*parts: object) -> str:
    """Safe in a path, whatever the parts hold."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class Transfer(Protocol):
    """One association or request."""

    def receive(self, arrival: Arrival, stream: IO[bytes]) -> Status: ...

    def close(self, *, whole: bool) -> None: ...
