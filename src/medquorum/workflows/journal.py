"""What an output folder holds, so that a batch resumes and overwrites only its own files."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medquorum.base.files import database

Row = dict[str, Any]

_FILE = ".medquorum.sqlite"
_SCHEMA = "CREATE TABLE IF NOT EXISTS results (name BLOB PRIMARY KEY, stamp TEXT, row TEXT);"


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._committed = time.monotonic()

    @staticmethod
    def exists_in(folder: Path) -> bool:
        return (folder / _FILE).exists()

    def find(self, name: str) -> tuple[str | None, Row | None] | None:
        """The stamp and row under a name: both None if it is only claimed, and None if not ours."""
        query = "SELECT stamp, row FROM results WHERE name = ?"
        found = self._connection.execute(query, [os.fsencode(name)]).fetchone()
        return found and (found[0], found[1] and json.loads(found[1]))

    def record(self, name: str, stamp: str | None = None, row: Row | None = None) -> None:
        """Note a result or, with no row, claim the name before its files are written."""
        self._connection.execute(
            "INSERT INTO results VALUES (?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET stamp = excluded.stamp, row = excluded.row",
            [os.fsencode(name), stamp, row and json.dumps(row)],
        )
        if time.monotonic() > self._committed + 1:
            self.commit()

    def forget_failures(self) -> None:
        self._connection.execute("UPDATE results SET row = NULL WHERE stamp IS NULL")

    def commit(self) -> None:
        self._connection.commit()
        self._committed = time.monotonic()

    def rows(self) -> Iterator[Row]:
        query = "SELECT row FROM results WHERE row IS NOT NULL ORDER BY rowid"
        return (json.loads(row) for (row,) in self._connection.execute(query))


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    with database(folder / _FILE, _SCHEMA, 1) as connection:
        yield Journal(connection)
