"""The work list: each answered scan, and people's corrections of it."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.scans.grid import Array
from medquorum.scans.scan import Mask
from medquorum.store.database import WAITING, Database, NotFoundError
from medquorum.store.stacks import MASK, Stack

Status = Literal["ok", "review", "accepted"]

_COLUMNS = ("id", "job", "owner", "created", "name", "panel", "status", "label", "patient")
_SHORTEST_WORD = 3


@dataclass(frozen=True)
class Voter:
    """`answer` is its own class, or what it outlined."""

    name: str
    id: str
    weight: float
    answer: str


@dataclass(frozen=True)
class Viewing:
    """What a viewer needs: the planes' count, rows and columns, and where to start.

    `sided` says that the patient's right is known to be on the left of each plane.
    """

    kind: Literal["picture", "volume", "slide"]
    shape: list[int]
    spacing: list[float] | None
    units: str | None
    window: list[float]
    start: int
    layers: list[str]
    sided: bool = False
    sequences: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reading:
    """`label` and `measurements` follow a person's correction; `predicted` is the panel's label.

    `dicom` lists the kinds of DICOM result that it can have, and `no_dicom` says why not others.
    """

    id: str
    job: str | None
    owner: str
    created: str
    name: str
    panel: str
    status: Status
    label: str
    patient: str | None
    task: str
    labels: list[str]
    viewing: Viewing
    predicted: str
    message: str = ""
    probability: float | None = None
    agreement: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    measurements: dict[str, int | float | str | None] = field(default_factory=dict)
    members: list[Voter] = field(default_factory=list)
    of_lungs: bool = False
    accepted_by: str | None = None
    corrected: bool = False
    dicom: list[str] = field(default_factory=list)
    no_dicom: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    """Give `next` as `before` to get the following page."""

    results: list[Reading]
    next: int | None


def result_file(folder: Path, result: str) -> Path:
    return folder / "results" / result[:2] / f"{result}.zip"


class Results:
    def __init__(self, database: Database) -> None:
        self._database = database

    def file(self, result: str) -> Path:
        return result_file(self._database.folder, result)

    def add(self, reading: Reading) -> None:
        """After its file is written. A job that runs again adds nothing twice."""
        query = f"INSERT OR IGNORE INTO results ({', '.join(_COLUMNS)}, details) VALUES "
        self._database.rows(query + f"({'?, ' * len(_COLUMNS)}?)", *_cells(reading))

    def get(self, result: str) -> Reading:
        return _reading(self._database.row("result", "SELECT * FROM results WHERE id = ?", result))

    def among(self, results: Iterable[str]) -> list[str]:
        """Those that exist, oldest first."""
        query = (
            "SELECT id FROM results WHERE id IN (SELECT value FROM json_each(?)) ORDER BY number"
        )
        return [result for (result,) in self._database.rows(query, json.dumps(list(results)))]

    def untouched(self, owners: str, before: str) -> list[str]:
        """Of owners whose names start so: those that nobody worked on, and that need no sending."""
        query = (
            "SELECT id FROM results WHERE instr(owner, ?) = 1 AND created < ? "
            "AND status != 'accepted' AND NOT json_extract(details, '$.corrected') "
            "AND id NOT IN (SELECT result FROM deliveries WHERE due IS NOT NULL)"
        )
        return [result for (result,) in self._database.rows(query, owners, before)]

    def page(self, search: str, before: int | None, most: int) -> Page:
        """Those that wait for review first, and then the newest. Every word must be found."""
        words = "".join(each if each.isprintable() else " " for each in search).split()
        indexed = [word.replace('"', '""') for word in words if len(word) >= _SHORTEST_WORD]
        conditions, values = ["words.rowid < ?"], list[object]([before or 2 * WAITING])
        if indexed:
            conditions.append("words MATCH ?")
            values.append(" ".join(f'"{word}"' for word in indexed))
        for word in (word for word in words if len(word) < _SHORTEST_WORD):
            conditions.append("instr(lower(text), lower(?))")
            values.append(word)
        rows = self._database.rows(
            "SELECT results.* FROM words CROSS JOIN results ON place = words.rowid "
            f"WHERE {' AND '.join(conditions)} ORDER BY words.rowid DESC LIMIT ?",
            *values,
            most + 1,
        )
        return Page([*map(_reading, rows[:most])], rows[most - 1]["place"] if rows[most:] else None)

    def accepted(self, panel: str) -> Iterator[Reading]:
        query = "SELECT * FROM results WHERE panel = ? AND status = 'accepted' ORDER BY number"
        return map(_reading, self._database.rows(query, panel))

    def count_accepted(self, panel: str) -> int:
        query = "SELECT count(*) FROM results WHERE panel = ? AND status = 'accepted'"
        return int(self._database.rows(query, panel)[0][0])

    def change(self, reading: Reading, planes: Mapping[int, Array] | None = None) -> None:
        assignments = ", ".join(f"{name} = ?" for name in (*_COLUMNS, "details"))
        with self._database.promised():
            query = f"UPDATE results SET {assignments} WHERE id = ? RETURNING id"
            self._database.row("result", query, *_cells(reading), reading.id)
            for number, labels in (planes or {}).items():
                row = (reading.id, number, zlib.compress(labels.tobytes()))
                self._database.rows("INSERT OR REPLACE INTO corrections VALUES (?, ?, ?)", *row)

    def stack(self, reading: Reading) -> Stack:
        try:
            return Stack(self.file(reading.id))
        except FileNotFoundError as error:
            raise NotFoundError("result") from error
        except BadZipFile as error:
            raise MedquorumError("This result's file is damaged. Send the scan again.") from error

    def corrections(self, reading: Reading, plane: int | None = None) -> dict[int, Array]:
        query = (
            "SELECT plane, labels FROM corrections WHERE result = ? AND plane = coalesce(?, plane)"
        )
        return {
            number: np.frombuffer(zlib.decompress(blob), np.uint8).reshape(
                reading.viewing.shape[1:]
            )
            for number, blob in self._database.rows(query, reading.id, plane)
        }

    def mask(self, reading: Reading, planes: Mapping[int, Array] | None = None) -> Mask:
        """As corrected, and with any further planes in their places."""
        if reading.task != "segment":
            raise MedquorumError("This result is a class, and has no outline.")
        with self.stack(reading) as stack:
            return Mask(
                stack.whole(MASK, {**self.corrections(reading), **(planes or {})}), stack.grid()
            )

    def delete(self, result: str) -> None:
        with self._database.promised():
            self._database.row("result", "DELETE FROM results WHERE id = ? RETURNING id", result)
        self.file(result).unlink(missing_ok=True)
        # The log of changes would keep its name.
        self._database.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def sweep(self) -> None:
        """Delete the files of a result that a stop cut off as it was being added or deleted."""
        known = {f"{result}.zip" for (result,) in self._database.rows("SELECT id FROM results")}
        for file in self._database.folder.glob("results/*/*"):
            if file.name not in known:
                file.unlink()


def _cells(reading: Reading) -> list[object]:
    details = asdict(reading)
    return [*(details.pop(name) for name in _COLUMNS), json.dumps(details)]


def _reading(row: Any) -> Reading:
    fields = json.loads(row["details"]) | {name: row[name] for name in _COLUMNS}
    fields["members"] = [Voter(**each) for each in fields["members"]]
    return Reading(**fields | {"viewing": Viewing(**fields["viewing"])})
