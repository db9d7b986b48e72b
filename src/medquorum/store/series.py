"""Series that were sent to the node, and their files."""

import shutil
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

from medquorum.store.database import Database

_DROPPED = (
    "answered_by IS NOT job "
    "AND EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job AND jobs.state = 'failed')"
)


@dataclass(frozen=True)
class Series:
    """`cut` says that the last transfer of it did not end well.

    `job` is to answer it, and is also `answered_by` once it has been through every scan.
    """

    id: str
    study_uid: str
    series_uid: str
    caller: str
    patient: str
    modality: str
    body_part: str
    description: str
    received: str
    state: Literal["waiting", "no rule", "taken"] = "waiting"
    cut: bool = False
    job: str | None = None
    answered_by: str | None = None


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def folder(self, series: str) -> Path:
        return self._database.place("received", series)

    def files(self, series: str) -> list[Path]:
        return list(self.folder(series).glob("*.dcm"))

    def expect(self, series: Series) -> None:
        """Before its files are written, so that none is ever without an owner."""
        with self._database.promised():
            self._database.rows(
                "INSERT INTO series VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE "
                "SET caller = excluded.caller, received = excluded.received, state = 'waiting', "
                "modality = excluded.modality, body_part = excluded.body_part, "
                "description = excluded.description, job = NULL",
                *astuple(series),
            )

    def change(self, series: str, **cells: object) -> None:
        assignments = ", ".join(f"{name} = ?" for name in cells)
        query = f"UPDATE series SET {assignments} WHERE id = ?"
        self._database.rows(query, *cells.values(), series)

    def get(self, series: str) -> Series:
        return Series(*self._database.row("series", "SELECT * FROM series WHERE id = ?", series))

    def link(self, series: str, result: str) -> None:
        self._database.rows("INSERT OR IGNORE INTO answers VALUES (?, ?)", result, series)

    def results(self, series: str) -> list[str]:
        """Also from before its files were last deleted."""
        query = "SELECT result FROM answers WHERE series = ?"
        return [result for (result,) in self._database.rows(query, series)]

    def unanswered(self) -> list[Series]:
        """Also those that no rule took, since the rules may have changed."""
        return self._all("WHERE state != 'taken' ORDER BY received")

    def dropped(self) -> list[Series]:
        """Those whose job failed through no fault of the scans', such as a full disk."""
        return self._all(f"WHERE {_DROPPED}")

    def is_shared(self, series: Series) -> bool:
        """Whether images of another patient came under its UIDs."""
        conditions = "WHERE series_uid = ? AND study_uid = ? AND id != ?"
        return bool(self._all(conditions, series.series_uid, series.study_uid, series.id))

    def latest(self, most: int) -> list[Series]:
        return self._all("ORDER BY received DESC, rowid DESC LIMIT ?", most)

    def done_before(self, time: str) -> list[Series]:
        return self._all(
            f"WHERE received <= ? AND state != 'waiting' AND NOT ({_DROPPED}) AND NOT EXISTS "
            "(SELECT 1 FROM jobs WHERE jobs.id = job AND jobs.state IN ('queued', 'running'))",
            time,
        )

    def delete(self, series: str) -> None:
        shutil.rmtree(self.folder(series), ignore_errors=True)
        self._database.rows("DELETE FROM series WHERE id = ?", series)

    def _all(self, conditions: str, *values: object) -> list[Series]:
        rows = self._database.rows(f"SELECT * FROM series {conditions}", *values)
        return [Series(*row) for row in rows]
