"""What a folder's tables say about each scan."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from medquorum.base.errors import MedquorumError, Problem
from medquorum.datasets.name_index import NameIndex, without_padding
from medquorum.datasets.sheets import Sheet, plain, read_sheets

# In order of how surely they name a patient.
_PATIENT_COLUMNS = [
    re.compile(pattern)
    for pattern in (
        r".*(patient|subject|participant|person|pat)(id|no|nr|number|code|key)",
        r"patient|subject|participant|pid|mrn",
        r"patients?name",
        r"case(id|no|nr|number|code)?",
    )
]
_SCAN_COLUMN = re.compile(r"(image|img|picture|scan|file)(file)?(name|id|path|no|nr|number)?|path")
_PIXEL_SIZE_COLUMN = re.compile(r"(pixelsize|pixelspacing|spacing|[mcuμ]mperpixel).*")
_MILLIMETRES_PER_UNIT = {
    r"mm|millimet(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"[uμ]m|microns?|micromet(er|re)s?": 0.001,
}
_NO_VALUE = frozenset({"", "na", "nan", "null", "none", "unknown", "notavailable"})


@dataclass
class Facts:
    """One scan's cells by column name, and what we understand of it. `label` is its class."""

    cells: dict[str, str] = field(default_factory=dict)
    patient: str | None = None
    pixel_size: float | None = None
    label: str | None = None
    side: str | None = None

    def cell(self, column: str) -> str | None:
        return next((v for c, v in self.cells.items() if plain(c) == plain(column)), None)


def has_value(cell: str) -> bool:
    return plain(cell) not in _NO_VALUE


def is_patient_column(column: str) -> bool:
    return any(pattern.fullmatch(plain(column)) for pattern in _PATIENT_COLUMNS)


def read_facts(
    root: Path, tables: Iterable[Path], tags: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, Facts], list[Problem]]:
    """Facts by scan name, from the tables and then from the scans' own `tags`.

    A table speaks of the scans at or below its own folder, if any are.
    """
    facts = {name: Facts() for name in tags}
    patients = {name: own.get("patient id", "") for name, own in tags.items()}
    indexes: dict[PurePosixPath, NameIndex] = {}
    problems = []
    for table in tables:
        folder = PurePosixPath(table.parent.relative_to(root).as_posix())
        if folder not in indexes:
            below = [name for name in tags if name.startswith(f"{folder}/")]
            indexes[folder] = NameIndex(below or tags, patients)
        sheets = None
        try:
            sheets = read_sheets(table)
            facts |= _with_table(table, sheets, indexes[folder], facts)
        except MedquorumError as error:
            # One that can be read is about these scans, and training would be wrong without it.
            unclear = Problem(str(table), "unclear table", str(error), "stops")
            problems.append(unclear if sheets else Problem(str(table), "unreadable", str(error)))
    for name, own in tags.items():
        facts[name].cells |= {tag: v for tag, v in own.items() if not facts[name].cell(tag)}
    return facts, problems


def _with_table(
    table: Path, sheets: list[Sheet], index: NameIndex, known: Mapping[str, Facts]
) -> dict[str, Facts]:
    added: dict[str, Facts] = {}
    for sheet in sheets:
        for name, cells in join(table, sheet, index).items():
            facts = added.get(name, known[name])
            earlier, new = _patient(facts.cells), _patient(cells)
            if earlier and new and earlier.rank == new.rank and earlier != new:
                raise MedquorumError(
                    f"Table {table} gives {name} another patient than an earlier table does. "
                    "Correct or remove one of them."
                )
            merged = facts.cells | {c: v for c, v in cells.items() if v or c not in facts.cells}
            patient = _patient(merged) if facts.cells else new
            size = _pixel_size(table, name, cells, [s for s in sheets if s is not sheet])
            added[name] = Facts(merged, patient.id if patient else None, size or facts.pixel_size)
    return added


def join(table: Path, sheet: Sheet, index: NameIndex) -> dict[str, dict[str, str]]:
    """The cells of each scan that the sheet names. Empty if it is about something else."""
    if max(map(len, sheet), default=0) < 2:
        return {}
    find, hits = index.find, _hits(sheet, index.find)
    # A row may also stand for a patient, a loop or a folder, and so for all its scans.
    holding = _hits(sheet, index.find_all)
    if max(map(len, holding.values()), default=0) > max(map(len, hits.values()), default=1):
        find, hits = index.find_all, holding
    if not hits:
        return {}
    key = _key_column(table, sheet, hits, find)
    # A column of classes matches class folders, but does not tell its rows apart.
    repeats = sum(len(row) > key and row[key] in hits[key] for row in sheet) > 2 * len(hits[key])
    if find == index.find_all and repeats and not _titled_patient(sheet, key):
        return {}
    header, rows = _split_header(table, sheet, key, hits[key])

    if find == index.find and _PATIENT_COLUMNS[-1].fullmatch(plain("".join(header[key : key + 1]))):
        # A "case" column that names the pictures says nothing of who is in them.
        header[key] = "picture"

    joined: dict[str, dict[str, str]] = {}
    for row in rows:
        if len(row) <= key or row[key] not in hits[key]:
            continue
        cells = {column: cell for column, cell in zip(header, row, strict=False) if column}
        scans = find(row[key])
        if len(scans) > 1 and find == index.find:
            raise MedquorumError(
                f"Table {table} names {row[key]}, which could be {scans[0]} or {scans[1]}. "
                "Write the folder too."
            )
        for scan in scans:
            earlier = joined.setdefault(scan, cells)
            if _patient(earlier) != _patient(cells):
                raise MedquorumError(f"Table {table} gives {row[key]} two patients. Keep one row.")
            # A scan listed once per lesion keeps what its rows agree on.
            joined[scan] = {c: v for c, v in earlier.items() if cells.get(c, "") == v}
    return joined


def _hits(sheet: Sheet, find: Callable[[str], list[str]]) -> dict[int, set[str]]:
    """For each column, its cells that name a scan."""
    cells = {(column, cell) for row in sheet for column, cell in enumerate(row) if cell}
    hits: dict[int, set[str]] = defaultdict(set)
    for column, cell in sorted(cells):
        if find(cell):
            hits[column].add(cell)
    return hits


def _key_column(
    table: Path, sheet: Sheet, hits: dict[int, set[str]], find: Callable[[str], list[str]]
) -> int:
    """The column that names the scans. Where they are numbered, any column of numbers seems to."""
    most = max(map(len, hits.values()))
    columns = [column for column in hits if 2 * len(hits[column]) >= most]
    cells = {c: [row[c] if len(row) > c else "" for row in sheet] for c in columns}

    def counts_rows(column: int) -> bool:
        numbers = [int(cell) for cell in cells[column] if cell.isdecimal()]
        return len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))

    for preferred in (
        lambda column: not all(cell.isdecimal() for cell in hits[column]),
        lambda column: any(_SCAN_COLUMN.fullmatch(plain(cell)) for cell in cells[column][:10]),
        lambda column: not counts_rows(column),
        lambda column: not _titled_patient(sheet, column),
    ):
        columns = list(filter(preferred, columns)) or columns
    first, *rest = sorted(columns, key=lambda c: (-len(hits[c]), -sum(map(len, hits[c]))))
    for other in (column for column in rest if len(hits[column]) == len(hits[first])):
        for one, another in zip(cells[first], cells[other], strict=True):
            if one in hits[first] and another in hits[other] and find(one) != find(another):
                raise MedquorumError(
                    f"In table {table}, columns {first + 1} and {other + 1} "
                    "could both name the scans. Give the right one the title 'image'."
                )
    return first


def _titled_patient(sheet: Sheet, key: int) -> bool:
    return any(is_patient_column("".join(row[key : key + 1])) for row in sheet[:10])


def _split_header(table: Path, sheet: Sheet, key: int, names: set[str]) -> tuple[list[str], Sheet]:
    """The header is the first full row above the scans: titles and notes fill fewer cells."""
    first = next(n for n, row in enumerate(sheet) if len(row) > key and row[key] in names)
    filled = [sum(map(bool, row)) for row in sheet[:first]]
    if not filled:
        raise MedquorumError(f"Table {table} has no header. Add a row that names its columns.")
    position = next(n for n, count in enumerate(filled) if count > 0.75 * max(filled))
    header = sheet[position]
    repeated = [name for name, count in Counter(map(plain, header)).items() if name and count > 1]
    if any(pattern.fullmatch(name) for name in repeated for pattern in _PATIENT_COLUMNS):
        raise MedquorumError(f"Table {table} has two patient columns of one name. Keep one.")
    return header, sheet[position + 1 :]


class _Patient(NamedTuple):
    rank: int
    id: str


def _patient(cells: dict[str, str]) -> _Patient | None:
    for rank, pattern in enumerate(_PATIENT_COLUMNS):
        for column, cell in cells.items():
            if pattern.fullmatch(plain(column)) and has_value(cell):
                return _Patient(rank, without_padding(cell.casefold()))
    return None


def _pixel_size(table: Path, name: str, cells: dict[str, str], others: list[Sheet]) -> float | None:
    for column, cell in cells.items():
        if not _PIXEL_SIZE_COLUMN.fullmatch(plain(column)) or not re.search(r"\d", cell):
            continue
        number = re.fullmatch(
            r"(\d*[.,]?\d+(?:e-?\d+)?)\s*([^\W\d]*)", _one_of_equal(cell.casefold())
        )
        size = float(number[1].replace(",", ".")) if number else 0
        if not number or not size:
            raise MedquorumError(
                f"Table {table} gives {name} the {column} {cell!r}. Write one number above 0."
            )
        # A workbook may explain its columns on another sheet.
        notes = (
            " ".join(r) for sheet in others for r in sheet[:200] if plain(r[0]) == plain(column)
        )
        unit = _unit(number[2]) or _unit(column) or next(filter(None, map(_unit, notes)), None)
        # DICOM's keyword, which is always in millimetres.
        unit = unit or (1.0 if column == "PixelSpacing" else None)
        if unit is None:
            raise MedquorumError(
                f"Table {table} does not give the unit of {column}. Name it '{column} (mm)', "
                "or with cm or um."
            )
        return size * unit
    return None


def _one_of_equal(text: str) -> str:
    """DICOM exports give a square pixel's size twice."""
    pair = re.fullmatch(r"[\[(]?([\d.]+)(?:\\|, )\1[\])]?", text)
    return pair[1] if pair else text


def _unit(text: str) -> float | None:
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    for pattern, millimetres in _MILLIMETRES_PER_UNIT.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return millimetres
    return None
