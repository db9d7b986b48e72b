"""Sorting a heap of DICOM files into scans, drawings and what is neither."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.machine import Mapper
from medquorum.base.text import counted
from medquorum.scans.dicom.header import Header, read_header
from medquorum.scans.dicom.images import DicomPicture, DicomVolume, Slice, normal_of
from medquorum.scans.source import Source

_TOMOGRAPHIC = ("CT", "MR", "PT")
_SAME_PLACE_MM = 0.01


@dataclass
class Sorted:
    scans: list[Source] = field(default_factory=list)
    drawings: list[Header] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def _header_or_problem(file: Path) -> Header | Problem:
    try:
        return read_header(file)
    except MedquorumError as error:
        return Problem(str(file), "unreadable", str(error))


def sort_files(files: Sequence[Path], mapper: Mapper = map) -> Sorted:
    found = Sorted()
    series: dict[tuple[str, ...], list[Slice]] = defaultdict(list)
    skipped: dict[tuple[str, ...], list[Header]] = defaultdict(list)
    for header in mapper(_header_or_problem, files):
        if isinstance(header, Problem):
            found.problems.append(header)
        elif header.is_drawing and not _is_unchecked(header):
            found.drawings.append(header)
        elif reason := _why_not_a_scan(header):
            skipped[reason, header.series].append(header)
        elif _is_placed(header):
            key = (header.patient, header.study, header.series or str(header.file.parent))
            series[key] += [Slice(header, number) for number in range(len(header.frames))]
        else:
            found.scans += _pictures(header)

    volumes = []
    for slices in series.values():
        stacks = _parallel(slices)
        for stack in stacks:
            if len(stack) == 1 and max(map(len, stacks)) > 3:
                header = stack[0].header
                skipped["a plan of its series' slices", header.series].append(header)
            else:
                volumes += [each for copy in _by_folder(stack) for each in _volumes(copy)]
    broken = {Path(problem.file).parent: Path(problem.file).name for problem in found.problems}
    found.scans += _told_apart([_beside_broken(volume, broken) for volume in volumes])
    for (reason, _), headers in skipped.items():
        more = f" and {counted(len(headers) - 1, 'more file')}" if len(headers) > 1 else ""
        file = headers[0].file
        message = f"Skipped {file}{more}: {reason}."
        found.problems.append(Problem(str(file), "skipped series", message, "note"))
    return found


def _is_unchecked(header: Header) -> bool:
    """A study comes out of a PACS with our results in it, which must not pass for its truth."""
    return header.is_own and not header.description.startswith("ACCEPTED")


def _why_not_a_scan(header: Header) -> str | None:
    if header.is_own:
        return "it is a result of medquorum's"
    if not header.encoding:
        return f"{header.kind} holds no image"
    if header.modality == "RTDOSE":
        return "a dose map is not a scan"
    if "Whole Slide" in header.kind:
        return "whole slides are not read from DICOM"
    if "LOCALIZER" in header.image_type:
        return "a scout view is not a scan of slices"
    if header.modality in _TOMOGRAPHIC:
        if "PROJECTION" in header.image_type:
            return "a projection is not a scan of slices"
        if not _is_placed(header):
            return "a screen capture or report has no place in the patient"
    return None


def _is_placed(header: Header) -> bool:
    """Whether these are grey slices at known places in the patient."""
    grey = header.encoding and "MONO" in str(header.encoding.options["photometric_interpretation"])
    placed = all(frame.position and frame.orientation and frame.spacing for frame in header.frames)
    # Frames that share one description all claim one place.
    apart = len(header.frames) == 1 or header.frames[0] is not header.frames[1]
    return bool(grey and placed and apart and (header.modality in _TOMOGRAPHIC or header.space))


def _common(header: Header) -> dict[str, Any]:
    tags = {
        "patient id": header.patient,
        "modality": header.modality,
        "series description": header.description,
        "scanner": header.scanner,
        "institution": header.site,
    }
    return {
        "tags": {name: tag for name, tag in tags.items() if tag},
        "ties": (header.study or str(header.file),),
    }


def _pictures(header: Header) -> Iterator[Source]:
    count, common = len(header.frames), _common(header)
    for number in range(count):
        yield DicomPicture(
            path=header.file,
            part=f"frame{number + 1:03}" if count > 1 else "",
            files=(header.file,),
            is_volume=False,
            slice=Slice(header, number),
            **common,
        )


def _parallel(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Slices of one size and direction, to within the rounding of their tags."""
    exact: dict[tuple[Any, ...], list[Slice]] = defaultdict(list)
    for each in slices:
        options = each.header.encoding.options if each.header.encoding else {}
        size = (options["rows"], options["columns"])
        exact[*size, *each.frame.spacing or (), *each.frame.orientation or ()].append(each)
    keys = np.array(list(exact))
    stacks: dict[int, list[Slice]] = defaultdict(list)
    for key, alike in zip(keys, exact.values(), strict=True):
        stacks[int((np.abs(keys - key).max(axis=1) < 1e-3).argmax())] += alike
    return list(stacks.values())


def _by_folder(slices: list[Slice]) -> list[list[Slice]]:
    """A series may be spread over folders, but folders that repeat its places hold copies."""
    folders: dict[Path, list[Slice]] = defaultdict(list)
    for each in slices:
        folders[each.header.file.parent].append(each)
    places = [{each.frame.position for each in own} for own in folders.values()]
    repeated = len(set().union(*places)) <= 0.75 * sum(map(len, places))
    return list(folders.values()) if repeated else [slices]


def _volumes(slices: list[Slice]) -> Iterator[DicomVolume]:
    """One volume or, where every place was imaged several times, one for each time or echo."""
    depths = np.array([each.frame.position for each in slices]) @ normal_of(slices[0].frame)
    order = np.argsort(depths, kind="stable")
    starts = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE_MM) + 1
    places = [
        sorted((slices[n] for n in place), key=lambda each: (each.header.order, each.number))
        for place in np.split(order, starts)
    ]
    if len(places) > 1:
        places = [_distinct(place) for place in places]
    counts = Counter(map(len, places))
    times, doubts = min(counts), []
    if len(counts) > 1:
        times = 1
        repeated = sum(len(place) > 1 for place in places)
        doubts.append(
            f"It has several images at {counted(repeated, 'place')}; the first were used."
        )
    for time in range(times):
        chosen = tuple(place[time] for place in places)
        files = tuple(dict.fromkeys(each.header.file for each in chosen))
        yield DicomVolume(
            path=files[0] if len(files) == 1 else _folder_of(files),
            files=files,
            is_volume=True,
            slices=chosen,
            doubts=tuple(doubts),
            **_common(chosen[0].header),
        )


def _distinct(place: list[Slice]) -> list[Slice]:
    """The same image saved twice is one image."""
    return list({(s.header.instance or s.header.file, s.number): s for s in place}.values())


def _folder_of(files: Sequence[Path]) -> Path:
    folders = {file.parent for file in files}
    if len({folder.is_absolute() for folder in folders}) > 1:
        folders = {folder.absolute() for folder in folders}
    return Path(os.path.commonpath(folders))


def _beside_broken(volume: DicomVolume, broken: dict[Path, str]) -> DicomVolume:
    """A lost first or last slice leaves no gap to tell by."""
    names = (broken[file.parent] for file in volume.files if file.parent in broken)
    if len(volume.files) > 1 and (name := next(names, None)):
        doubt = f"It may lack a slice: {name} beside it cannot be read."
        return replace(volume, doubts=(*volume.doubts, doubt))
    return volume


def _told_apart(volumes: Sequence[DicomVolume]) -> Iterator[Source]:
    sharing = Counter(volume.path for volume in volumes)
    taken: Counter[tuple[Path, str]] = Counter()
    for volume in volumes:
        if sharing[volume.path] > 1:
            number = volume.slices[0].header.series_number
            part = f"series{number if number.isdigit() else 0}"
            taken[volume.path, part] += 1
            again = taken[volume.path, part]
            volume = replace(volume, part=f"{part}-{again}" if again > 1 else part)
        yield volume
