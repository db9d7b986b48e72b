"""The scans that a batch works through, each with a name for its outputs that no other has."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.machine import Mapper, in_parallel
from medquorum.base.packed import Packed
from medquorum.base.zips import is_zip
from medquorum.datasets.catalogue import Listing, list_folder
from medquorum.datasets.layouts import scans_among
from medquorum.datasets.sequences import stacked
from medquorum.scans.drawings.pictures import looks_like_mask
from medquorum.scans.drawings.volumes import looks_like_label_volume
from medquorum.scans.finding import Found, Reading, as_folder, find_scans, no_scan
from medquorum.scans.names import stem_of
from medquorum.scans.scan import Scan
from medquorum.scans.slides import is_slide
from medquorum.scans.source import FileSource, Source


@dataclass(frozen=True)
class Input:
    source: Source
    name: str
    reading: Reading

    @property
    def is_large(self) -> bool:
        return self.source.is_volume or is_slide(self.source.path)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Unreadable(Source):
    """A file that failed while it was being sorted, and takes its place among the results."""

    message: str

    def read(self) -> Scan:
        raise MedquorumError(self.message)


@dataclass
class _Batch:
    scans: Packed[tuple[Source, Reading]] = field(default_factory=Packed)
    skipped: list[Problem] = field(default_factory=list)

    def add(self, source: Source, reading: Reading) -> None:
        self.scans.append((source, reading))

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
        self.add(_Unreadable(path=file, files=(file,), is_volume=False, message=message), reading)

    def unique(self) -> Iterator[tuple[Source, Reading]]:
        seen = set()
        for source, reading in self.scans:
            if (key := f"{_absolute(source.path)}\0{source.part}") not in seen:
                seen.add(key)
                yield source, reading


def find_inputs(
    paths: Sequence[Path],
    output: Path,
    reading: Reading,
    sequences: Sequence[str] | None,
    mapper: Mapper = map,
) -> tuple[Packed[Input], list[Problem]]:
    """Files as given, and folders' scans without their masks; and what was passed over.

    Sub-folders are mirrored. Sequences are joined unless `sequences` is None.
    """
    if not any(path.exists() for path in paths):
        raise MedquorumError(
            f"{paths[0] if paths else 'The input'} does not exist. Check the name."
        )
    files = _Batch()
    named = find_scans([path for path in paths if not as_folder(path)], named=True, mapper=mapper)
    scans = named.scans
    if sequences is not None:
        scans = stacked(
            {f"{n}/{each.path.name}": each for n, each in enumerate(scans)}, {}, sequences
        )
    for source in scans:
        files.add(source, reading)
    files.note(named, reading)
    # Results come in the order in which their inputs were given.
    given, by_file = set(paths), defaultdict(list)
    for source, _ in files.scans:
        by_file[source.files[0] if source.files[0] in given else paths[0]].append(source)
    batch = _Batch(skipped=files.skipped)
    listed = partial(list_folder, skip=[output], sequences=sequences, drawings=False, mapper=mapper)
    for path in paths:
        for source in by_file.pop(path, ()):
            batch.add(source, reading)
        if not as_folder(path):
            continue
        try:
            _add_folder(batch, path, listed(path), reading)
        except MedquorumError as error:
            if len(paths) == 1 or not is_zip(path):
                raise
            batch.fail(path, str(error), reading)
    if not batch.scans:
        raise MedquorumError(f"There is nothing to predict. {batch.skipped[0].message}")

    unique = Packed(batch.unique())
    names = _unique_names(Packed(_relative_names(unique, paths)))
    inputs = (Input(s, name, own) for (s, own), name in zip(unique, names, strict=True))
    return Packed(inputs), batch.skipped


def _add_folder(batch: _Batch, path: Path, listing: Listing, reading: Reading) -> None:
    sources = listing.sources
    if not sources and not listing.found.problems:
        raise MedquorumError(no_scan(path, listing.found))
    certain = {name for name, source in sources.items() if not isinstance(source, FileSource)}
    scans = list(scans_among(sources, scans=certain))
    # A name such as p1_lesion.png suggests a mask, but only the pixels can say so.
    others = list(sources.keys() - scans) if len(scans) < len(sources) else []
    masks = set(compress(others, in_parallel(lambda name: _is_mask(sources[name]), others)))
    if masks and len(masks) == len(sources):
        raise MedquorumError(f"{path} holds only masks. Give the folder of scans.")
    # A table only adds millimetres here.
    tabled = listing.tables and not reading.pixel_size
    facts, unusable = listing.facts(scans) if tabled else ({}, [])
    batch.skipped += [replace(problem, effect="note") for problem in unusable]
    for name, source in sources.items():
        if name not in masks:
            size = facts[name].pixel_size if name in facts else None
            batch.add(source, listing.reading(source, reading, size))
    batch.note(listing.found, reading)


def _is_mask(source: Source) -> bool:
    return (looks_like_label_volume if source.is_volume else looks_like_mask)(source.path)


def _relative_names(
    scans: Iterable[tuple[Source, Reading]], paths: Sequence[Path]
) -> Iterator[str]:
    """Each source's path below the folder that all inputs share."""
    folders = [_absolute(p if p.is_dir() else p.parent) for p in paths if p.exists()]
    one_drive = len({folder.anchor for folder in folders}) == 1
    top = Path(os.path.commonpath(folders)) if one_drive else None
    sharing = Counter(_archive_of(source) for source, _ in scans)
    for source, _ in scans:
        archive = _archive_of(source)
        # An archive of one scan is that scan.
        alone = archive is not None and sharing[archive] == 1
        path = _absolute(archive if archive and alone else source.path)
        below = path.relative_to(top if top and path.is_relative_to(top) else path.anchor)
        *above, last = below.parts or [path.name]
        last += f"#{source.part}" if source.part and not alone else ""
        yield "/".join([*(map(stem_of, above) if archive else above), last])


def _archive_of(source: Source) -> Path | None:
    if ".zip" not in str(source.path).lower():
        return None
    return next(filter(is_zip, reversed(source.files[0].parents)), None)


def _absolute(path: Path) -> Path:
    # Not resolved: a folder of links is named by the links.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _unique_names(paths: Iterable[str]) -> Iterator[str]:
    """Unique even on a disk that ignores letter case."""
    stems = Counter(stem_of(path).casefold() for path in paths)
    shared = {stem for stem, count in stems.items() if count > 1}
    del stems
    taken: set[str] = set()
    for path in paths:
        name = path if (stem := stem_of(path)).casefold() in shared else stem
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        yield name
