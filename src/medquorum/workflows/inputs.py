"""The scans that a batch works through, each with a name for its outputs that no other has."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.machine import in_parallel
from medquorum.base.zips import is_zip
from medquorum.datasets.catalogue import list_folder
from medquorum.datasets.layouts import match
from medquorum.datasets.sequences import stacked
from medquorum.scans.drawings.pictures import looks_like_mask
from medquorum.scans.drawings.volumes import looks_like_label_volume
from medquorum.scans.finding import Found, Reading, as_folder, find_scans, no_scan
from medquorum.scans.names import stem_of
from medquorum.scans.scan import Scan
from medquorum.scans.source import FileSource, Source


@dataclass(frozen=True)
class Input:
    source: Source
    name: str
    reading: Reading


@dataclass(frozen=True, eq=False, kw_only=True)
class _Unreadable(Source):
    """A file that failed while it was being sorted, and takes its place among the results."""

    message: str

    def read(self) -> Scan:
        raise MedquorumError(self.message)


@dataclass
class _Batch:
    readings: dict[Source, Reading] = field(default_factory=dict)
    skipped: list[Problem] = field(default_factory=list)

    def note(self, found: Found, reading: Reading) -> None:
        for problem in found.problems:
            if problem.effect == "note":
                self.skipped.append(problem)
            else:
                self.fail(Path(problem.file), problem.message, reading)
        for header in found.dicom_drawings:
            message = f"Skipped {header.file}: {header.modality} holds outlines, not a scan."
            self.skipped.append(Problem(str(header.file), "skipped series", message, "note"))

    def fail(self, file: Path, message: str, reading: Reading) -> None:
        self.readings[_Unreadable(path=file, files=(file,), is_volume=False, message=message)] = (
            reading
        )


def find_inputs(
    paths: Sequence[Path], output: Path, reading: Reading, sequences: Sequence[str] | None
) -> tuple[list[Input], list[Problem]]:
    """Files as given, and folders' scans without their masks; and what was passed over.

    Sub-folders are mirrored. Sequences are joined unless `sequences` is None.
    """
    if not any(path.exists() for path in paths):
        raise MedquorumError(
            f"{paths[0] if paths else 'The input'} does not exist. Check the name."
        )
    batch = _Batch()
    named = find_scans([path for path in paths if not as_folder(path)], named=True)
    scans = named.scans
    if sequences is not None:
        scans = stacked(
            {f"{n}/{each.path.name}": each for n, each in enumerate(scans)}, {}, sequences
        )
    batch.readings |= dict.fromkeys(scans, reading)
    batch.note(named, reading)
    for path in filter(as_folder, paths):
        try:
            _add_folder(batch, path, output, reading, sequences)
        except MedquorumError as error:
            if len(paths) == 1 or not is_zip(path):
                raise
            batch.fail(path, str(error), reading)
    if not batch.readings:
        raise MedquorumError(f"There is nothing to predict. {batch.skipped[0].message}")

    order = {path: place for place, path in enumerate(paths)}
    unique: dict[tuple[Path, str], Source] = {}
    for source in sorted(batch.readings, key=lambda source: _place_in(order, source)):
        unique.setdefault((_absolute(source.path), source.part), source)
    sources = list(unique.values())
    names = _unique_names(_relative_names(sources, paths))
    inputs = [Input(s, name, batch.readings[s]) for s, name in zip(sources, names, strict=True)]
    return inputs, batch.skipped


def _add_folder(
    batch: _Batch, path: Path, output: Path, reading: Reading, sequences: Sequence[str] | None
) -> None:
    listing = list_folder(path, [output], sequences, drawings=False)
    sources = listing.sources
    if not sources and not listing.found.problems:
        raise MedquorumError(no_scan(path, listing.found))
    certain = {name for name, source in sources.items() if not isinstance(source, FileSource)}
    scans = match(list(sources), scans=certain).masks_of
    # A name such as p1_lesion.png suggests a mask, but only the pixels can say so.
    others = [name for name in sources if name not in scans]
    masks = set(compress(others, in_parallel(lambda name: _is_mask(sources[name]), others)))
    if masks and len(masks) == len(sources):
        raise MedquorumError(f"{path} holds only masks. Give the folder of scans.")
    facts, unusable = listing.facts(list(scans), use_tables=not reading.pixel_size)
    # A table only adds millimetres here.
    batch.skipped += [replace(problem, effect="note") for problem in unusable]
    for name, source in sources.items():
        if name not in masks:
            size = facts[name].pixel_size if name in facts else None
            batch.readings[source] = listing.reading(source, reading, size)
    batch.note(listing.found, reading)


def _is_mask(source: Source) -> bool:
    return (looks_like_label_volume if source.is_volume else looks_like_mask)(source.path)


def _place_in(order: dict[Path, int], source: Source) -> int:
    """Results come in the order in which their inputs were given."""
    file = source.files[0]
    return order[file] if file in order else next((order[p] for p in file.parents if p in order), 0)


def _relative_names(sources: Sequence[Source], paths: Sequence[Path]) -> list[str]:
    """Each source's path below the folder that all inputs share."""
    folders = [_absolute(p if p.is_dir() else p.parent) for p in paths if p.exists()]
    one_drive = len({folder.anchor for folder in folders}) == 1
    top = Path(os.path.commonpath(folders)) if one_drive else None
    archives = {source: _archive_of(source) for source in sources}
    sharing = Counter(archives.values())
    names = []
    for source, archive in archives.items():
        # An archive of one scan is that scan.
        alone = archive is not None and sharing[archive] == 1
        path = _absolute(archive if archive and alone else source.path)
        below = path.relative_to(top if top and path.is_relative_to(top) else path.anchor)
        *above, last = below.parts or [path.name]
        last += f"#{source.part}" if source.part and not alone else ""
        names.append("/".join([*(map(stem_of, above) if archive else above), last]))
    return names


def _archive_of(source: Source) -> Path | None:
    if ".zip" not in str(source.path).lower():
        return None
    return next(filter(is_zip, reversed(source.files[0].parents)), None)


def _absolute(path: Path) -> Path:
    # Not resolved: a folder of links is named by the links.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _unique_names(paths: Sequence[str]) -> list[str]:
    """Unique even on a disk that ignores letter case."""
    stems = [stem_of(path) for path in paths]
    shared = Counter(stem.casefold() for stem in stems)
    taken: set[str] = set()
    names = []
    for path, stem in zip(paths, stems, strict=True):
        name = stem if shared[stem.casefold()] == 1 else path
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names
