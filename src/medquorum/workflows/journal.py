"""What an output folder holds, so that a batch resumes and overwrites only its own files."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from medquorum.base.files import database, is_filled, unused, write_csv
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.own_files import JOURNAL

Row = dict[str, Any]

_UNSHOWN = ("labels", "digest")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS results (name BLOB PRIMARY KEY, source BLOB, stamp TEXT, row TEXT);
CREATE TABLE IF NOT EXISTS tables (digest TEXT PRIMARY KEY);
"""


@dataclass(frozen=True)
class Record:
    """Whose results go under a name. Without a stamp they are only claimed, or failed."""

    source: Path
    stamp: str | None = None
    row: Row | None = None


class Journal:
    def __init__(self, connection: sqlite3.Connection, folder: Path, progress: Progress) -> None:
        self._connection, self._folder, self._progress = connection, folder, progress
        self._committed = time.monotonic()

    def find(self, name: str) -> Record | None:
        query = "SELECT source, stamp, row FROM results WHERE name = ?"
        for source, stamp, row in self._connection.execute(query, [os.fsencode(name)]):
            return Record(Path(os.fsdecode(source)), stamp, json.loads(row))
        return None

    def note(self, name: str, record: Record) -> None:
        row = record.row
        if row and row.get("mask"):
            with suppress(FileNotFoundError):
                row = row | {"digest": _digest(self._folder / row["mask"])}
        self._connection.execute(
            "INSERT INTO results VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE "
            "SET source = excluded.source, stamp = excluded.stamp, row = excluded.row",
            [os.fsencode(name), os.fsencode(record.source), record.stamp, json.dumps(row)],
        )
        if time.monotonic() > self._committed + 1:
            self.commit()

    def forget_failures(self) -> None:
        self._connection.execute("UPDATE results SET row = 'null' WHERE stamp IS NULL")

    def commit(self) -> None:
        self._connection.commit()
        self._committed = time.monotonic()

    def keep_if_edited(self, table: Path) -> None:
        """Move a table that is not as we wrote it out of the way."""
        query = "SELECT 1 FROM tables WHERE digest = ?"
        if table.exists() and not self._connection.execute(query, [_digest(table)]).fetchone():
            self._keep(table, unused(table.with_stem(f"{table.stem}-edited")))

    def keep_if_corrected(self, name: str) -> None:
        """The same for the mask under a name. An empty file is what a power cut leaves."""
        row = (known.row if (known := self.find(name)) else None) or {}
        mask = self._folder / row["mask"] if "digest" in row else None
        if not mask or not is_filled(mask) or _digest(mask) == row["digest"]:
            return
        ending = row["mask"].removeprefix(name)
        numbers = chain([""], (f"-{number}" for number in count(2)))
        places = (self._folder / f"{name}-edited{number}{ending}" for number in numbers)
        self._keep(mask, next(place for place in places if not place.exists()))

    def _keep(self, file: Path, place: Path) -> None:
        self._progress.say(f"Your edited {file.name} is kept as {file.rename(place)}.")

    def row_count(self) -> int:
        query = "SELECT count(*) FROM results WHERE row != 'null'"
        return int(self._connection.execute(query).fetchone()[0])

    def rows(self) -> Iterator[Row]:
        query = "SELECT row FROM results WHERE row != 'null' ORDER BY rowid"
        return (json.loads(row) for (row,) in self._connection.execute(query))

    def write_table(self, table: Path, columns: Sequence[str], more: Iterable[Row]) -> None:
        self.commit()
        # Earlier results of another panel may have other columns.
        known = dict.fromkeys(chain(columns, (key for row in self.rows() for key in row)))
        shown = [column for column in known if column not in _UNSHOWN]
        write_csv(table, shown, chain(self.rows(), more))
        self._connection.execute("INSERT OR IGNORE INTO tables VALUES (?)", [_digest(table)])
        self.commit()


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def open_journal(folder: Path, progress: Progress = SILENT) -> Iterator[Journal]:
    with database(folder / JOURNAL, _SCHEMA, 1) as connection:
        yield Journal(connection, folder, progress)
