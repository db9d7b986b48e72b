"""The service's folder and its SQLite database."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from medquorum.base.errors import MedquorumError
from medquorum.base.files import database
from medquorum.base.home import home

VERSION = 2

# A result's `place` is its number, raised by this while it waits for review.
WAITING = 2**40

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS tokens (
    name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE, role TEXT NOT NULL, created TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, state TEXT NOT NULL,
    owner TEXT NOT NULL, created TEXT NOT NULL, title TEXT NOT NULL, subject TEXT NOT NULL,
    request TEXT NOT NULL, progress TEXT NOT NULL, outcome TEXT,
    crashes INTEGER NOT NULL DEFAULT 0);
CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state);
CREATE INDEX IF NOT EXISTS jobs_by_subject ON jobs (subject, kind);
CREATE TABLE IF NOT EXISTS results (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, job TEXT,
    owner TEXT NOT NULL, created TEXT NOT NULL, name TEXT NOT NULL, panel TEXT NOT NULL,
    status TEXT NOT NULL, label TEXT NOT NULL, patient TEXT, details TEXT NOT NULL,
    place INTEGER GENERATED ALWAYS AS (number + {WAITING} * (status = 'review')));
CREATE UNIQUE INDEX IF NOT EXISTS results_by_place ON results (place);
CREATE INDEX IF NOT EXISTS results_by_job ON results (job) WHERE job IS NOT NULL;
CREATE INDEX IF NOT EXISTS accepted ON results (panel) WHERE status = 'accepted';
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (text, tokenize = 'trigram');
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON results BEGIN
    INSERT INTO words (rowid, text) SELECT place, name || ' ' || panel || ' ' || label || ' '
    || coalesce(patient, '') FROM results WHERE number = new.number; END;
CREATE TRIGGER IF NOT EXISTS changed AFTER UPDATE ON results BEGIN
    DELETE FROM words WHERE rowid = old.place;
    INSERT INTO words (rowid, text) SELECT place, name || ' ' || panel || ' ' || label || ' '
    || coalesce(patient, '') FROM results WHERE number = new.number; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON results BEGIN
    DELETE FROM words WHERE rowid = old.place;
    DELETE FROM corrections WHERE result = old.id; END;
CREATE TABLE IF NOT EXISTS corrections (
    result TEXT, plane INTEGER, labels BLOB NOT NULL, PRIMARY KEY (result, plane));
CREATE TABLE IF NOT EXISTS datasets (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, owner TEXT NOT NULL, created TEXT NOT NULL,
    options TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS panels (name TEXT PRIMARY KEY, task TEXT NOT NULL, labels TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS series (
    id TEXT PRIMARY KEY, study_uid TEXT NOT NULL, series_uid TEXT NOT NULL, caller TEXT NOT NULL,
    patient TEXT NOT NULL, modality TEXT NOT NULL, body_part TEXT NOT NULL,
    description TEXT NOT NULL, received TEXT NOT NULL, state TEXT NOT NULL, cut INTEGER NOT NULL,
    job TEXT, answered_by TEXT);
CREATE INDEX IF NOT EXISTS series_by_uid ON series (series_uid);
CREATE TABLE IF NOT EXISTS answers (result TEXT PRIMARY KEY, series TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS answers_by_series ON answers (series);
CREATE TABLE IF NOT EXISTS deliveries (
    result TEXT PRIMARY KEY, kinds TEXT NOT NULL, due REAL, tries INTEGER NOT NULL,
    note TEXT NOT NULL, outdated INTEGER NOT NULL);
CREATE TRIGGER IF NOT EXISTS outdating AFTER UPDATE ON results BEGIN
    UPDATE deliveries SET outdated = 1 WHERE result = old.id; END;
CREATE INDEX IF NOT EXISTS undelivered ON deliveries (due) WHERE due IS NOT NULL;
CREATE TRIGGER IF NOT EXISTS withdrawn AFTER DELETE ON results BEGIN
    DELETE FROM answers WHERE result = old.id;
    DELETE FROM deliveries WHERE result = old.id; END;
"""


class NotFoundError(MedquorumError):
    def __init__(self, kind: str) -> None:
        super().__init__(f"There is no such {kind}. It may have been deleted.")


def new_id() -> str:
    return secrets.token_hex(12)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Database:
    """Each thread keeps a connection of its own."""

    def __init__(self) -> None:
        self.folder = home().absolute() / "service"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._file, self._own = self.folder / "service.sqlite", threading.local()
        with database(self._file, _SCHEMA, VERSION) as connection:
            connection.execute("PRAGMA journal_mode = WAL")

    def place(self, kind: str, name: str) -> Path:
        """Where a thing's files are. `name` must be one of our own making."""
        return self.folder / kind / name

    def rows(self, query: str, *values: object) -> list[Any]:
        if not hasattr(self._own, "connection"):
            connection = sqlite3.connect(self._file, timeout=60, isolation_level=None)
            connection.row_factory = sqlite3.Row
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL;")
            self._own.connection = connection
        return list(self._own.connection.execute(query, values))

    def row(self, kind: str, query: str, *values: object) -> Any:
        if not (found := self.rows(query, *values)):
            raise NotFoundError(kind)
        return found[0]

    @contextmanager
    def promised(self) -> Iterator[None]:
        """One transaction that outlasts a power cut, for what could not be made again."""
        self.rows("PRAGMA synchronous = FULL")
        self.rows("BEGIN IMMEDIATE")
        try:
            with self._own.connection:
                yield
        finally:
            self.rows("PRAGMA synchronous = NORMAL")
