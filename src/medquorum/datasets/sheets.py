"""CSV, TSV and Excel files as rows of text."""

import csv
import io
import re
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.zips import read_file, size_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

SUFFIXES = frozenset({".csv", ".tsv", ".xlsx"})
MAX_BYTES = 200_000_000

Sheet = list[list[str]]


def read_sheets(path: Path) -> list[Sheet]:
    """Each sheet's rows that are not empty, with cells trimmed."""
    try:
        _refuse_above_limit(path, size_of(path))
        sheets = _workbook(path) if path.suffix.lower() == ".xlsx" else [_delimited(path)]
    except (OSError, csv.Error, zipfile.BadZipFile) as error:
        raise _unreadable(path, error) from error
    trimmed = [
        [[normalize("NFKC", cell).strip() for cell in row] for row in sheet] for sheet in sheets
    ]
    return [[row for row in sheet if any(row)] for sheet in trimmed]


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", text).casefold())


def _unreadable(path: Path, error: Exception) -> MedquorumError:
    return MedquorumError(
        f"Table {path} cannot be read ({explain(error)}). Save it again, or move it elsewhere."
    )


def _refuse_above_limit(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise MedquorumError(f"Table {path} is over {MAX_BYTES // 10**6} MB. Move it elsewhere.")


def _delimited(path: Path) -> Sheet:
    from charset_normalizer import from_bytes

    data = read_file(path)
    # Left to guess, it takes a few accents in valid UTF-8 for Japanese.
    text = str(
        (from_bytes(data, cp_isolation=["utf_8"], threshold=1) or from_bytes(data)).best() or ""
    )
    lines = text.splitlines()[:50]

    def rows_split_alike(separator: str) -> tuple[int, int]:
        widths = [len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
        return max(((widths.count(width), width) for width in widths), default=(0, 0))

    separator = max("\t;,|", key=rows_split_alike)
    return list(
        csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    )


def _workbook(path: Path) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    stream = io.BytesIO(read_file(path))
    with zipfile.ZipFile(stream) as archive:
        _refuse_above_limit(path, sum(entry.file_size for entry in archive.infolist()))
    stream.seek(0)
    try:
        with CalamineWorkbook.from_filelike(stream) as book:
            sheets = [
                _unmerged(book.get_sheet_by_name(name, load_merged_cells=True))
                for name in book.sheet_names
            ]
    except CalamineError as error:
        raise _unreadable(path, error) from error
    return [[[_text(cell) for cell in row] for row in sheet] for sheet in sheets]


def _unmerged(sheet: "CalamineSheet") -> list[list[Any]]:
    """A cell merged over several rows holds for each of them."""
    rows: list[list[Any]] = sheet.to_python()
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        top, left, bottom = top - first_row, left - first_column, bottom - first_row
        if 0 <= top < len(rows) and 0 <= left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return rows


def _text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
