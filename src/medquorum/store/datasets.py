"""Folders that were uploaded to train or score on."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medquorum.store.database import Database, now


@dataclass(frozen=True)
class Upload:
    """`options` say how to read it, as on the command line."""

    id: str
    name: str
    owner: str
    created: str
    options: dict[str, Any]


class Datasets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def folder(self, dataset: str) -> Path:
        return self._database.place("datasets", dataset)

    def root(self, dataset: str) -> Path:
        """Within the one folder or zip that was uploaded, if it was one."""
        first, *rest = self.folder(dataset).iterdir()
        return (
            first
            if not rest and (first.is_dir() or first.suffix.lower() == ".zip")
            else first.parent
        )

    def add(self, dataset: str, name: str, owner: str) -> None:
        with self._database.promised():
            self._database.rows(
                "INSERT INTO datasets VALUES (?, ?, ?, ?, '{}')", dataset, name, owner, now()
            )

    def get(self, dataset: str) -> Upload:
        return _upload(
            self._database.row("data set", "SELECT * FROM datasets WHERE id = ?", dataset)
        )

    def all(self) -> list[Upload]:
        return [
            _upload(row)
            for row in self._database.rows("SELECT * FROM datasets ORDER BY rowid DESC")
        ]

    def choose(self, dataset: str, options: Mapping[str, Any]) -> None:
        self._database.rows(
            "UPDATE datasets SET options = ? WHERE id = ?", json.dumps(options), dataset
        )

    def delete(self, dataset: str) -> None:
        self._database.row("data set", "DELETE FROM datasets WHERE id = ? RETURNING id", dataset)
        shutil.rmtree(self.folder(dataset), ignore_errors=True)


def _upload(row: Any) -> Upload:
    return Upload(**dict(row) | {"options": json.loads(row["options"])})
