"""What an output folder holds, so that a batch resumes and overwrites only its own files."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from medquorum.base.files import database, unused, write_csv
from medquorum.datasets.own_files import JOURNAL

Row = dict[str, Any]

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
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._committed = time.monotonic()

    def find(self, name: str) -> Record | None:
        query = "SELECT source, stamp, row FROM results WHERE name = ?"
        for source, stamp, row in self._connection.execute(query, [os.fsencode(name)]):
            return Record(Path(os.fsdecode(source)), stamp, json.loads(row))
        return None

    def note(self, name: str, record: Record) -> None:
        self._connection.execute(
            "INSERT INTO results VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE "
            "SET source = excluded.source, stamp = excluded.stamp, row = excluded.row",
            [os.fsencode(name), os.fsencode(record.source), record.stamp, json.dumps(record.row)],
        )
        if time.monotonic() > self._committed + 1:
            self.commit()

    def forget_failures(self) -> None:
        self._connection.execute("UPDATE results SET row = 'null' WHERE stamp IS NULL")

    def commit(self) -> None:
        self._connection.commit()
        self._committed = time.monotonic()

    def keep_if_edited(self, table: Path) -> Path | None:
        """Move a table that is not as we wrote it out of the way, and return where it went."""
        query = "SELECT 1 FROM tables WHERE digest = ?"
        if table.exists() and not self._connection.execute(query, [_digest(table)]).fetchone():
            return table.rename(unused(table.with_stem(f"{table.stem}-edited")))
        return None

    def rows(self) -> Iterator[Row]:
        query = "SELECT row FROM results WHERE row != 'null' ORDER BY rowid"
        return (json.loads(row) for (row,) in self._connection.execute(query))

    def write_table(self, table: Path, columns: Sequence[str], more: Iterable[Row]) -> None:
        self.commit()
        # Earlier results of another panel may have other columns.
        known = dict.fromkeys(chain(columns, (key for row in self.rows() for key in row)))
        known.pop("labels", None)
        write_csv(table, list(known), chain(self.rows(), more))
        self._connection.execute("INSERT OR IGNORE INTO tables VALUES (?)", [_digest(table)])
        self.commit()


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    with database(folder / JOURNAL, _SCHEMA, 1) as connection:
        yield Journal(connection)
