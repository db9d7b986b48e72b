"""A folder's scans with their masks and table rows, found without opening a picture."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import walk
from medquorum.base.text import listed
from medquorum.datasets import layouts, sheets
from medquorum.datasets.own_files import without_own
from medquorum.datasets.sheets import plain
from medquorum.datasets.tables import Facts, read_facts
from medquorum.scans import pictures
from medquorum.scans.scan import Scan

Where = Mapping[str, object] | Sequence[str] | str

_CLASS_COLUMN = re.compile(
    r"(class(ification)?|label|category|diagnosis|pathology|findings?|type|group)(name)?"
)
_NORMAL = re.compile(r"normals?|healthy|no(lesion|finding|tumou?r)s?")
_CREDIT_FILE = re.compile(r"(licen[cs]e|citation|credits?|attribution)(\.(txt|md|cff))?")


@dataclass(frozen=True)
class Entry:
    """One scan. `name` is its path within the folder."""

    name: str
    path: Path
    masks: tuple[Path, ...]
    facts: Facts

    def scan(self) -> Scan:
        return pictures.read(self.path, self.facts.pixel_size)

    @property
    def declared_normal(self) -> bool:
        """Whether a class folder or a table says that there is nothing to outline."""
        classes = [v for c, v in self.facts.cells.items() if _CLASS_COLUMN.fullmatch(plain(c))]
        folders = PurePosixPath(self.name).parts[:-1]
        return any(_NORMAL.fullmatch(plain(word)) for word in (*classes, *folders))

    def cell(self, column: str) -> str | None:
        return next((v for c, v in self.facts.cells.items() if plain(c) == plain(column)), None)


@dataclass(frozen=True)
class Catalogue:
    root: Path
    pictures: list[Path]
    entries: list[Entry]
    problems: list[Problem]
    credit_files: list[Path]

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


def catalogue(root: Path, skip: Path | None = None, *, use_tables: bool = True) -> Catalogue:
    """List a folder, less the sub-folder `skip`."""
    if not root.is_dir():
        state = "is a file" if root.exists() else "does not exist"
        raise MedquorumError(f"{root} {state}. Give the folder that holds the pictures.")
    files = without_own(list(walk(root)))
    if skip and skip.resolve() != root.resolve() and skip.resolve().is_relative_to(root.resolve()):
        inner = root / skip.resolve().relative_to(root.resolve())
        files = [file for file in files if not file.is_relative_to(inner)]
    all_pictures = [file for file in files if pictures.is_picture(file)]
    layout = layouts.match(
        [PurePosixPath(file.relative_to(root).as_posix()) for file in all_pictures]
    )
    if not all_pictures:
        raise MedquorumError(f"{root} holds no PNG, JPEG, TIFF or BMP scans. Check the folder.")

    tables = [file for file in files if use_tables and file.suffix.lower() in sheets.SUFFIXES]
    facts = read_facts(root, tables, [str(scan) for scan in layout.masks_of])
    entries = [
        Entry(str(scan), root / scan, tuple(root / mask for mask in masks), facts[str(scan)])
        for scan, masks in layout.masks_of.items()
    ]
    problems = [
        Problem(
            str(mask), "mask without image", f"Mask {root / mask} has no image. Add or remove it."
        )
        for mask in layout.orphans
    ] + [
        Problem(str(mask), "ambiguous mask", f"Mask {root / mask} fits {listed(fits)}. Keep one.")
        for mask, fits in layout.ambiguous.items()
    ]
    credits = [f for f in files if f.parent == root and _CREDIT_FILE.fullmatch(f.name.lower())]
    return Catalogue(root, all_pictures, entries, problems, credits)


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
