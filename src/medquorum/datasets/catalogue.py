"""A folder's scans with their drawings and facts, found without reading any pixels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import natural_order
from medquorum.base.machine import Mapper
from medquorum.base.text import listed
from medquorum.datasets import sheets
from medquorum.datasets.classes import (
    CLASS_COLUMN,
    HAS_LESION,
    NORMAL,
    assign_classes,
    named_classes,
)
from medquorum.datasets.descriptions import Documents, read_documents
from medquorum.datasets.folders import read_folders
from medquorum.datasets.options import Choices
from medquorum.datasets.own_files import without_own
from medquorum.datasets.pairing import pair
from medquorum.datasets.patients import assign_patients
from medquorum.datasets.sequences import stacked
from medquorum.datasets.sheets import plain
from medquorum.datasets.tables import Facts, read_facts
from medquorum.scans.drawings.drawing import Drawing, Regions, Renamed
from medquorum.scans.finding import (
    Found,
    Reading,
    as_folder,
    files_in,
    find_scans,
    is_scan_file,
    no_scan,
)
from medquorum.scans.intensities import modality_code
from medquorum.scans.names import is_volume_name
from medquorum.scans.scan import Scan
from medquorum.scans.source import FileSource, Source

Where = Mapping[str, object] | Sequence[str] | str

_CREDIT_FILE = re.compile(r"(licen[cs]e|citation|credits?|attribution)(\.(txt|md|cff))?")


@dataclass(frozen=True)
class Entry:
    """One scan. `name` is its path within the folder."""

    name: str
    source: Source
    drawings: tuple[Drawing, ...]
    facts: Facts
    reading: Reading

    def scan(self) -> Scan:
        return self.reading.scan(self.source)

    def regions(self, scan: Scan) -> Regions:
        return [region for drawing in self.drawings for region in drawing.regions(scan)]

    @property
    def files(self) -> list[Path]:
        return [*self.source.files, *(file for each in self.drawings for file in each.files)]

    @property
    def value_names(self) -> Mapping[str, str]:
        """What the dataset's description calls the values in its masks."""
        return next((each.names for each in self.drawings if isinstance(each, Renamed)), {})

    @property
    def declared_normal(self) -> bool:
        """Whether a class folder or a table says that there is nothing to outline."""
        classes = [v for c, v in self.facts.cells.items() if CLASS_COLUMN.fullmatch(plain(c))]
        words = (self.facts.label or "", *classes, *self.name.split("/")[:-1])
        ill = any(HAS_LESION.fullmatch(plain(word)) for word in words[: len(classes) + 1])
        return not ill and any(NORMAL.fullmatch(plain(word)) for word in words)

    def cell(self, column: str) -> str | None:
        return self.facts.cell(column)


class _Sources(Mapping[str, Source]):
    """A plain file is held as no more than its name, since a folder may have a million."""

    def __init__(self, root: Path, known: Mapping[str, Source | None]) -> None:
        self._root, self._known = root, known

    def __getitem__(self, name: str) -> Source:
        return self._known[name] or FileSource.of(self._root / name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)


@dataclass(frozen=True)
class Listing:
    """Every file of a folder that could be a scan, by name, and its other files.

    `found` covers only the files whose names do not say that they are scans.
    """

    root: Path
    sources: Mapping[str, Source]
    found: Found
    documents: Documents

    def reading(self, source: Source, given: Reading, pixel_size: float | None) -> Reading:
        description = self.documents.describing(source.path)
        stated = description.channels if description else []
        modality = stated[0] if len(set(map(modality_code, stated))) == 1 else None
        return Reading(given.pixel_size or pixel_size, given.crop, given.modality or modality)

    @property
    def tables(self) -> list[Path]:
        return [file for file in self.found.others if file.suffix.lower() in sheets.SUFFIXES]

    def facts(self, names: Sequence[str]) -> tuple[dict[str, Facts], list[Problem]]:
        return read_facts(self.root, self.tables, {name: self.sources[name].tags for name in names})


def list_folder(
    path: Path,
    skip: Sequence[Path],
    sequences: Sequence[str] | None,
    *,
    drawings: bool = True,
    mapper: Mapper = map,
) -> Listing:
    """List a folder, an archive or one file, less the sub-folders in `skip`.

    Sequences are joined, and narrowed to `sequences`, unless that is None.
    """
    if not path.exists():
        raise MedquorumError(f"{path} does not exist. Give the folder that holds the scans.")
    folder = as_folder(path)
    root = folder or path.parent
    files, problems = files_in(folder) if folder else ([path], [])
    inner = [
        root / skipped.relative_to(root.resolve())
        for skipped in map(Path.resolve, skip)
        if skipped != root.resolve() and skipped.is_relative_to(root.resolve())
    ]
    known: dict[str, Source | None] = {}
    rest = []
    for file in without_own(files):
        if not any(map(file.is_relative_to, inner)):
            if is_scan_file(file):
                known[file.relative_to(root).as_posix()] = None
            else:
                rest.append(file)
    found = find_scans(rest, named=not folder, mapper=mapper)
    documents = read_documents(found.others, drawings=drawings)
    found.problems += problems + documents.problems
    known |= {source.name_in(root): source for source in found.scans}
    volumes = any(own.is_volume if own else is_volume_name(name) for name, own in known.items())
    if sequences is not None and volumes:
        channels = {folder: each.channels for folder, each in documents.descriptions.items()}
        joined = stacked(dict(_Sources(root, known)), channels, sequences)
        known = {each.name_in(root): each for each in joined}
    if any(source.tags for source in found.scans):
        known = {name: known[name] for name in sorted(known, key=natural_order)}
    return Listing(root, _Sources(root, known), found, documents)


@dataclass(frozen=True)
class Catalogue:
    """`patients_from` and `classes_from` say in words where those were found."""

    root: Path
    entries: list[Entry]
    problems: list[Problem]
    credit_files: list[Path]
    patients_from: str | None
    classes_from: str | None

    def select(self, where: Where) -> list[Entry]:
        """The entries that meet every column's condition. Values of one column are alternatives."""
        chosen = self.entries
        for column, values in _conditions(where).items():
            present = {entry.cell(column) for entry in self.entries} - {None}
            if not present:
                columns = dict.fromkeys(c for entry in self.entries for c in entry.facts.cells)
                known = f"Its columns are {listed(columns, 30)}" if columns else "It has no table"
                raise MedquorumError(f"{self.root} has no column {column!r}. {known}.")
            if missing := values - {_tidy(cell) for cell in present}:
                raise MedquorumError(
                    f"No case in {self.root} has {column}={min(missing)}. "
                    f"The values are {listed(sorted(map(repr, present)))}."
                )
            chosen = [entry for entry in chosen if _tidy(entry.cell(column)) in values]
        if where and not chosen:
            raise MedquorumError(f"No case in {self.root} meets every --where. Leave one out.")
        return chosen


def catalogue(path: Path, choices: Choices | None = None, skip: Sequence[Path] = ()) -> Catalogue:
    choices = choices or Choices()
    listing = list_folder(path, skip, choices.sequences)
    root, found = listing.root, listing.found
    # From here on, each scan is one object.
    listing = replace(listing, sources=dict(listing.sources))
    if not listing.sources:
        raise MedquorumError(no_scan(path, found))
    pairs = pair(root, listing.sources, listing.documents, found.dicom_drawings)
    names = list(pairs.drawings)
    facts, unusable = listing.facts(names)
    series = {n for n, s in listing.sources.items() if s.tags and s.path not in s.files}
    folders = read_folders(names, series, outlined=any(pairs.drawings.values()))
    for name, side in folders.sides.items():
        facts[name].side = side
    patients_from = assign_patients(facts, listing.sources, folders.patients, choices.patient_from)
    # A single folder is a class only to a model that has one of that name.
    filed = folders.classes or named_classes(list(facts), root, choices.model_classes)
    classes_from, doubts = assign_classes(root, facts, filed, choices.label_column)
    entries = [
        Entry(
            name,
            source := listing.sources[name],
            tuple(drawings),
            facts[name],
            listing.reading(source, choices.reading, facts[name].pixel_size),
        )
        for name, drawings in pairs.drawings.items()
    ]
    problems = [_within(root, each) for each in found.problems + pairs.problems + unusable] + doubts
    credits = [
        file
        for file in found.others
        if file.parent == root and _CREDIT_FILE.fullmatch(file.name.lower())
    ]
    return Catalogue(root, entries, problems, credits, patients_from, classes_from)


def _within(root: Path, problem: Problem) -> Problem:
    file = Path(problem.file)
    inside = file.is_relative_to(root)
    return replace(problem, file=file.relative_to(root).as_posix()) if inside else problem


def _conditions(where: Where) -> dict[str, set[str]]:
    if isinstance(where, Mapping):
        return {
            column: set(map(_tidy, value if isinstance(value, list | tuple | set) else [value]))
            for column, value in where.items()
        }
    conditions: dict[str, set[str]] = {}
    for text in [where] if isinstance(where, str) else where:
        column, equals, value = text.partition("=")
        if not equals:
            raise MedquorumError(f"--where takes COLUMN=VALUE, not {text!r}.")
        conditions.setdefault(column.strip(), set()).add(_tidy(value))
    return conditions


def _tidy(value: object) -> str:
    return " ".join(normalize("NFKC", str(value)).casefold().split())
