"""Each case's scores beside the report, so that `evaluate` resumes and skips what is unchanged."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import medquorum
from medquorum.base.files import database
from medquorum.datasets.dataset import Case
from medquorum.datasets.survey import stamp_of

_FILE = ".medquorum-scores.sqlite"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS scores (
    side TEXT, name BLOB, stamp TEXT, outcome TEXT, PRIMARY KEY (side, name));
"""


@dataclass
class ScoreCache:
    """For one `side` of a comparison. `terms` are all besides the case that its scores rest on."""

    connection: sqlite3.Connection
    side: str
    terms: object
    _committed: float = 0

    def stamp(self, case: Case, terms: object) -> str:
        parts = (self.terms, terms, stamp_of(case.entry), case.normal)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def find(self, case: Case, stamp: str) -> Any:
        query = "SELECT outcome FROM scores WHERE side = ? AND name = ? AND stamp = ?"
        row = self.connection.execute(query, [self.side, os.fsencode(case.name), stamp]).fetchone()
        return row and json.loads(row[0])

    def note(self, case: Case, stamp: str, outcome: object) -> None:
        row = [self.side, os.fsencode(case.name), stamp, json.dumps(outcome)]
        self.connection.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", row)
        if time.monotonic() > self._committed + 1:
            self.connection.commit()
            self._committed = time.monotonic()


@contextmanager
def open_score_cache(folder: Path, side: str, terms: object) -> Iterator[ScoreCache]:
    with database(folder / _FILE, _SCHEMA, 1) as connection:
        try:
            yield ScoreCache(connection, side, (medquorum.__version__, terms))
        finally:
            connection.commit()
