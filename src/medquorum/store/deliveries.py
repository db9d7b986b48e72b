"""Results on their way to the destination. Their objects are made when they are sent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from medquorum.store.database import Database


@dataclass(frozen=True)
class Delivery:
    """`due` is when to try next, and None once it has arrived. `note` is what went wrong.

    `outdated` says that the result has changed since it was last read to be sent.
    """

    result: str
    kinds: list[str]
    due: float | None
    tries: int
    note: str
    outdated: bool


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, result: str, kinds: Sequence[str]) -> None:
        query = "INSERT OR REPLACE INTO deliveries VALUES (?, ?, ?, 0, '', 0)"
        self._database.rows(query, result, " ".join(kinds), time.time())

    def of(self, result: str) -> Delivery | None:
        return self._first("result = ?", result)

    def next(self) -> Delivery | None:
        if found := self._first("due <= ? ORDER BY due", time.time()):
            self._database.rows("UPDATE deliveries SET outdated = 0 WHERE result = ?", found.result)
        return found

    def last_failed(self) -> Delivery | None:
        return self._first("due IS NOT NULL AND tries > 0 ORDER BY due DESC")

    def count_waiting(self) -> int:
        query = "SELECT count(*) FROM deliveries WHERE due IS NOT NULL"
        return int(self._database.rows(query)[0][0])

    def tried(self, delivery: Delivery, note: str, again_in: float | None = None) -> None:
        """Unless it was asked for anew meanwhile."""
        self._database.rows(
            "UPDATE deliveries SET due = ?, tries = tries + 1, note = ? "
            "WHERE result = ? AND due = ?",
            *(again_in and time.time() + again_in, note, delivery.result, delivery.due),
        )

    def hurry(self) -> None:
        """A new start may bring a new destination."""
        self._database.rows("UPDATE deliveries SET due = min(due, ?) WHERE due > 0", time.time())

    def _first(self, conditions: str, *values: object) -> Delivery | None:
        query = f"SELECT * FROM deliveries WHERE {conditions} LIMIT 1"
        for result, kinds, due, tries, note, outdated in self._database.rows(query, *values):
            return Delivery(result, kinds.split(), due, tries, note, bool(outdated))
        return None
