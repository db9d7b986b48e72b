"""python -m medquorum.service.worker QUEUE RAY [PANEL ...]: runs a queue's jobs, one at a time."""

import json
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import psutil
from filelock import FileLock

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.machine import reuse_freed_memory
from medquorum.base.progress import Progress
from medquorum.base.text import plain_value
from medquorum.service.logs import LOG, start_logging
from medquorum.service.tasks import TASKS
from medquorum.store.jobs import Job, Standing
from medquorum.store.site import Site

_REPORT_SECONDS, _MOST_MESSAGES = 0.3, 40


class _CancelledError(BaseException):
    """No `except Exception` on the way out may take it for a failed case."""


class _Reporting(Progress):
    def __init__(self, site: Site, job: Job) -> None:
        self._site, self._job, self._standing, self._due = site, job, Standing("Starting"), 0.0
        self.report()

    def discreet(self, text: str) -> str:
        site, job = self._site, self._job
        datasets = [site.datasets.folder(own)] if (own := job.request.get("dataset")) else []
        names = dict.fromkeys(
            [site.upload(job.id), site.jobs.folder(job.id), *datasets], "the upload"
        )
        names[site.database.place("accepted", job.subject)] = "the accepted cases"
        if sent := job.request.get("sent"):
            names[site.inbox.folder(sent["series"])] = "the series"
        return site.without_paths(text, names)

    def say(self, message: str) -> None:
        self._standing.messages = [*self._standing.messages, self.discreet(message)][
            :_MOST_MESSAGES
        ]
        self.report()

    def update(self, stage: str, fraction: float, seconds_left: float | None = None) -> None:
        own = self._standing
        due = stage != own.stage or time.monotonic() > self._due
        own.stage, own.fraction, own.seconds_left = stage, fraction, seconds_left
        if due:
            self.report()

    def found(self, kind: Literal["curves", "ranking"], rows: Sequence[Mapping[str, Any]]) -> None:
        setattr(self._standing, kind, [dict(row) for row in rows])
        self.report()

    def report(self) -> None:
        self._due = time.monotonic() + _REPORT_SECONDS
        if not self._site.jobs.report(self._job.id, self._standing):
            raise _CancelledError

    def published(self, value: Any) -> Any:
        """An outcome as plain values, without this computer's paths."""
        if isinstance(value, dict):
            return {name: self.published(own) for name, own in value.items()}
        if isinstance(value, list):
            return [self.published(each) for each in value]
        return (
            self.discreet(value).encode(errors="replace").decode()
            if isinstance(value, str)
            else value
        )


def _run(site: Site, job: Job) -> None:
    try:
        progress = _Reporting(site, job)
        outcome = json.loads(json.dumps(TASKS[job.kind](site, job, progress), default=plain_value))
        site.jobs.end(job.id, "done", progress.published(outcome))
    except _CancelledError:
        pass
    except (MedquorumError, OSError) as error:
        site.jobs.end(job.id, "failed", progress.published({"error": explain(error)}))
    except Exception as error:
        LOG.exception("Job %s failed.", job.id)
        message = f"Unexpected {type(error).__name__}. The service's log says where."
        site.jobs.end(job.id, "failed", {"error": message})
    finally:
        site.jobs.tidy(job.id)


def _follow_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)


def main(queue: str, ray: str, *folders: str) -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    start_logging()
    reuse_freed_memory()
    if queue == "models":
        # Training takes only the time that reading scans leaves over.
        windows = getattr(psutil, "IDLE_PRIORITY_CLASS", None)
        psutil.Process().nice(19 if windows is None else windows)
    site = Site([Path(folder) for folder in folders], ray or None)
    with FileLock(site.database.folder / f"{queue}.lock"):
        site.jobs.run = partial(_run, site)
        site.jobs.resume(queue)
        site.jobs.queues[queue].create_consumer(
            periodic=False, initial_delay=0.05, max_delay=0.2
        ).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
