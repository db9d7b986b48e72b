"""Finding the scans in files, folders and archives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from medquorum.base import zips
from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, walk
from medquorum.base.machine import Mapper
from medquorum.base.packed import Packed
from medquorum.base.text import listed
from medquorum.scans.crop import Crop
from medquorum.scans.grid import Grid
from medquorum.scans.intensities import HOUNSFIELD, could_be_hounsfield, modality_code
from medquorum.scans.names import (
    DICOM,
    FORMATS,
    SLIDES,
    has_dicom_start,
    is_picture,
    is_volume_file,
    whole_of,
)
from medquorum.scans.scan import Scan, check_pixel_size
from medquorum.scans.source import FileSource, Source

if TYPE_CHECKING:
    from medquorum.scans.dicom.header import Header

_NEVER_DICOM = frozenset(
    {".csv", ".tsv", ".xlsx", ".json", ".txt", ".xml", ".html", ".pdf", ".raw", ".zraw", ".mqm"}
)


@dataclass
class Found:
    """`scans` holds every picture and volume file, also those that a layout will call masks."""

    scans: list[Source] = field(default_factory=list)
    dicom_drawings: list["Header"] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def as_folder(path: Path) -> Path | None:
    """The folder or archive that a path stands for, if any. A DICOMDIR stands for its folder."""
    if path.name.upper() == "DICOMDIR" and path.is_file():
        return path.parent
    return path if path.is_dir() or (zips.is_zip(path) and path.is_file()) else None


def files_in(folder: Path) -> tuple[Iterable[Path], list[Problem]]:
    """The files of a folder or archive, with those of the archives in it."""
    if zips.is_zip(folder):
        return zips.members(folder), []
    files, problems = Packed[Path](), []
    for file in walk(folder):
        if not zips.is_zip(file):
            files.append(file)
            continue
        try:
            packed = zips.members(file)
        except MedquorumError as error:
            problems.append(Problem(str(file), "unreadable", str(error)))
            continue
        if _is_unpacked(file, packed):
            message = f"Skipped {file}: its files are beside it."
            problems.append(Problem(str(file), "skipped archive", message, "note"))
        else:
            files.extend(packed)
    return files, problems


def _is_unpacked(archive: Path, packed: Sequence[Path]) -> bool:
    names = [file.relative_to(archive) for file in packed[:20]]
    places = (archive.parent, archive.with_suffix(""))
    return bool(names) and any(all((place / n).exists() for n in names) for place in places)


def is_scan_file(file: Path) -> bool:
    """Whether its name alone shows it to be a picture, a volume or a slide."""
    return is_picture(file) or is_volume_file(file) or file.suffix.lower() in SLIDES


def find_scans(files: Iterable[Path], *, named: bool = False, mapper: Mapper = map) -> Found:
    """Files that the user `named` are tried as pictures, whatever their endings.

    DICOM headers are read through `mapper`.
    """
    found, dicom = Found(), []
    for file in files:
        if is_scan_file(file):
            found.scans.append(FileSource.of(file))
        elif file.name.upper() != "DICOMDIR" and _is_dicom(file):
            dicom.append(file)
        elif named:
            found.scans.append(FileSource.of(file))
        else:
            found.others.append(file)
    if dicom:
        from medquorum.scans.dicom.series import sort_files

        # An empty file among DICOM files of the same ending is a copy that failed.
        kinds = {(file.parent, file.suffix) for file in dicom}
        alike = (file for file in found.others if (file.parent, file.suffix) in kinds)
        dicom += [file for file in alike if zips.exists(file) and not zips.size_of(file)]
        result = sort_files(dicom, mapper)
        found.scans += result.scans
        found.dicom_drawings, found.problems = result.drawings, result.problems
    return found


def _is_dicom(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in DICOM or suffix in _NEVER_DICOM:
        return suffix in DICOM
    try:
        # Opening a pipe would wait for ever.
        readable = file.is_file() or zips.is_packed(file)
        return readable and has_dicom_start(zips.read_file(file, 132))
    except MedquorumError:
        # So that it is reported.
        return True


@dataclass(frozen=True)
class Reading:
    """What the user says of scans whose files do not say it."""

    pixel_size: float | None = None
    crop: Crop = field(default_factory=Crop)
    modality: str | None = None

    def scan(self, source: Source) -> Scan:
        scan = source.read()
        if self.pixel_size and not scan.grid.spacing:
            scan = replace(scan, grid=Grid(scan.grid.shape, (self.pixel_size,) * 2))
        stated = modality_code(self.modality)
        if stated and not scan.modality:
            calibrated = stated == "CT" and scan.is_volume and could_be_hounsfield(scan.pixels)
            scan = replace(scan, modality=stated, units=HOUNSFIELD if calibrated else None)
        return self.crop.apply(scan)


def read(
    path: PathLike,
    pixel_size: float | None = None,
    *,
    crop: str | None = None,
    modality: str | None = None,
) -> Scan:
    """Read a picture, a volume, or the one scan in a DICOM file, folder or zip.

    One of several is chosen by the name that `predict` gives it, such as `loop.dcm#frame003`.
    `pixel_size` is in millimetres.
    """
    check_pixel_size(pixel_size)
    whole = Path(whole_of(str(path)))
    folder = as_folder(whole)
    found = find_scans(files_in(folder)[0] if folder else [whole], named=not folder)
    scans = [each for each in found.scans if whole == Path(path) or each.name == str(Path(path))]
    broken = [problem for problem in found.problems if problem.effect != "note"]
    if len(scans) > 1:
        names = listed((each.name for each in scans), 3)
        raise MedquorumError(f"{path} holds {len(scans)} scans. Name one of them: {names}.")
    if broken or not scans:
        raise MedquorumError(broken[0].message if broken else no_scan(Path(path), found))
    return Reading(pixel_size, Crop.of(crop), modality).scan(scans[0])


def no_scan(path: Path, found: Found) -> str:
    if found.problems:
        return f"{path} holds no usable scan. {found.problems[0].message}"
    if found.dicom_drawings:
        return (
            f"{path} holds outlines, but no scan. Put the images that they were drawn on beside it."
        )
    return f"{path} holds no scan in {FORMATS}. Check the name, or export it again."
