"""Long work and its state. The table is the truth; the queue only wakes a worker."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from huey import SqliteHuey

from medquorum.base.errors import MedquorumError
from medquorum.store.database import Database, now

State = Literal["queued", "running", "done", "failed", "cancelled"]

# Each has a process of its own, so that no scan waits for training.
QUEUES = ("scans", "folders", "models")
MOST_WAITING = 100

_OPEN = "state IN ('queued', 'running')"
_MOST_CRASHES = 2


class FullError(MedquorumError):
    """There is too much to do already."""


@dataclass
class Standing:
    """`curves` and `ranking` fill as training goes."""

    stage: str = "Waiting"
    fraction: float = 0.0
    seconds_left: float | None = None
    messages: list[str] = field(default_factory=list)
    curves: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """`subject` is the panel or data set that it is about."""

    id: str
    kind: str
    state: State
    owner: str
    created: str
    title: str
    subject: str
    request: dict[str, Any]
    progress: Standing
    outcome: dict[str, Any] | None


def queue_of(kind: str) -> str:
    return {"predict": "scans", "inspect": "folders"}.get(kind, "models")


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database, file = database, str(database.folder / "queue.sqlite")
        self.queues = {
            name: SqliteHuey(name, filename=file, results=False, timeout=60, strict_fifo=True)
            for name in QUEUES
        }
        self._wake = {n: q.task(name="job")(self._woken) for n, q in self.queues.items()}
        # A worker puts its own function here.
        self.run: Callable[[Job], None] = lambda job: None

    def folder(self, job: str) -> Path:
        return self._database.place("jobs", job)

    def count_open(self, queue: str) -> int:
        kinds = self._database.rows(f"SELECT kind FROM jobs WHERE {_OPEN}")
        return sum(queue_of(kind) == queue for (kind,) in kinds)

    def check_room(self, kind: str) -> None:
        if self.count_open(queue_of(kind)) >= MOST_WAITING:
            raise FullError(f"{MOST_WAITING} jobs are waiting already. Try again in a minute.")

    def add(
        self, job: str, kind: str, owner: str, title: str, subject: str, request: object
    ) -> Job:
        with self._database.promised():
            self.check_room(kind)
            self._database.rows(
                "INSERT INTO jobs (id, kind, state, owner, created, title, subject, request, "
                "progress) VALUES (?, ?, 'queued', ?, ?, ?, ?, ?, '{}')",
                *(job, kind, owner, now(), title, subject, json.dumps(request)),
            )
        self._wake[queue_of(kind)](job)
        return self.get(job)

    def get(self, job: str) -> Job:
        return _job(self._database.row("job", "SELECT * FROM jobs WHERE id = ?", job))

    def open(self) -> list[Job]:
        return self._all(f"WHERE {_OPEN} ORDER BY number")

    def latest(self, kinds: list[str], subject: str | None = None, most: int = 50) -> list[Job]:
        about = "subject = ?2" if subject else "?2 IS NULL"
        conditions = f"WHERE {about} AND kind IN (SELECT value FROM json_each(?1))"
        return self._all(
            f"{conditions} ORDER BY number DESC LIMIT ?3", json.dumps(kinds), subject, most
        )

    def report(self, job: str, standing: Standing) -> bool:
        """Whether it is still wanted."""
        query = "UPDATE jobs SET progress = ? WHERE id = ? AND state = 'running' RETURNING id"
        return bool(self._database.rows(query, json.dumps(asdict(standing)), job))

    def end(self, job: str, state: State, outcome: object = None) -> None:
        query = f"UPDATE jobs SET state = ?, outcome = ? WHERE id = ? AND {_OPEN}"
        with self._database.promised():
            self._database.rows(query, state, json.dumps(outcome), job)

    def delete(self, job: str) -> None:
        self._database.rows("DELETE FROM jobs WHERE id = ?", job)
        self.tidy(job)

    def tidy(self, job: str) -> None:
        """Once it has ended, its upload goes, and so do its files unless it was done."""
        shutil.rmtree(self._database.place("uploads", job), ignore_errors=True)
        if not self._database.rows("SELECT 1 FROM jobs WHERE id = ? AND state = 'done'", job):
            shutil.rmtree(self.folder(job), ignore_errors=True)

    def resume(self, queue: str) -> None:
        """For a worker that starts: queue again whatever the last one left."""
        self.queues[queue].flush()
        for job in self.open():
            if queue_of(job.kind) == queue:
                self._database.rows(
                    f"UPDATE jobs SET state = 'queued' WHERE id = ? AND {_OPEN}", job.id
                )
                self._wake[queue](job.id)

    def blame(self, queue: str) -> None:
        """Its worker died by itself. A job that keeps doing that would do it for ever."""
        for job in self.open():
            if job.state == "running" and queue_of(job.kind) == queue:
                query = "UPDATE jobs SET crashes = crashes + 1 WHERE id = ? RETURNING crashes"
                if self._database.row("job", query, job.id)[0] > _MOST_CRASHES:
                    error = "It ended its worker three times. The computer may lack the memory."
                    self.end(job.id, "failed", {"error": error})
                    self.tidy(job.id)

    def _woken(self, job: str) -> None:
        query = "UPDATE jobs SET state = 'running' WHERE id = ? AND state = 'queued' RETURNING *"
        for row in self._database.rows(query, job):
            self.run(_job(row))

    def _all(self, conditions: str, *values: object) -> list[Job]:
        return [
            _job(row) for row in self._database.rows(f"SELECT * FROM jobs {conditions}", *values)
        ]


def _job(row: Any) -> Job:
    plain = (row[name] for name in ("id", "kind", "state", "owner", "created", "title", "subject"))
    request, progress, outcome = (
        json.loads(row[n] or "null") for n in ("request", "progress", "outcome")
    )
    return Job(*plain, request, Standing(**progress), outcome)  # type: ignore[call-arg]
