"""Instances onto the disk, and which series have gone quiet."""

import hashlib
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from medquorum.base.files import WriteError, flush_names, replacing
from medquorum.pacs.arrival import Arrival, Status
from medquorum.pacs.settings import Settings
from medquorum.service.logs import LOG
from medquorum.store.database import now
from medquorum.store.series import Series
from medquorum.store.site import Site

# A sender whose transfer broke off usually tries again, so it gets this many quiet periods.
PATIENCE = 10

_LONGEST_TAG = 64


@dataclass
class Waiting:
    last: float = field(default_factory=time.monotonic)
    writing: int = 0
    open: set["Transfer"] = field(default_factory=set)


class Reception:
    """Whoever changes a series' row or deletes its files holds the `lock`."""

    def __init__(self, site: Site, settings: Settings) -> None:
        self.site, self.settings, self.lock = site, settings, threading.Lock()
        self.waiting = {each.id: Waiting() for each in site.inbox.unanswered()}

    def transfer(self, caller: str) -> "Transfer":
        return Transfer(self, caller)

    def quiet(self) -> Iterator[tuple[Series, bool, float]]:
        """Each series, whether its transfer broke off, and when the last of it came."""
        seconds = self.settings.quiet_seconds
        for name, own in list(self.waiting.items()):
            if (idle := time.monotonic() - (last := own.last)) >= seconds and not own.writing:
                series = self.site.inbox.get(name)
                cut = bool(series.cut and not own.open)
                if not cut or idle >= PATIENCE * seconds:
                    yield series, cut, last


class Transfer:
    def __init__(self, reception: Reception, caller: str) -> None:
        self._reception, self._site, self._caller = reception, reception.site, caller
        self._touched: set[str] = set()
        self._changed: set[str] = set()
        self._refused: set[str] = set()

    def receive(self, arrival: Arrival, stream: IO[bytes]) -> Status:
        """It is stored only once a power cut could no longer take it."""
        if arrival.is_own:
            return Status.STORED
        series, inbox = arrival.series_id, self._site.inbox
        file = inbox.folder(series) / arrival.file_name
        try:
            with self._writing(arrival):
                if _holds(file, stream):
                    return Status.STORED
                if series not in self._changed:
                    with self._site.database.promised():
                        inbox.change(series, cut=True)
                    self._changed.add(series)
                self._write(file, stream)
        except (WriteError, OSError, sqlite3.OperationalError):
            if not self._refused:
                LOG.warning("Turned down an instance: the disk is full, or cannot be written.")
            self._refused.add(series)
            return Status.OUT_OF_RESOURCES
        return Status.STORED

    def close(self, *, whole: bool) -> None:
        with self._reception.lock:
            for series in self._touched:
                ended_well = whole and series not in self._refused
                # On a full disk it stays marked as cut.
                with suppress(sqlite3.OperationalError):
                    if ended_well or series in self._changed:
                        self._site.inbox.change(series, cut=not ended_well)
                if own := self._reception.waiting.get(series):
                    own.open.discard(self)

    @contextmanager
    def _writing(self, arrival: Arrival) -> Iterator[None]:
        reception, series = self._reception, arrival.series_id
        with reception.lock:
            own = reception.waiting.get(series) or Waiting()
            if self not in own.open:
                tags = (arrival.study, arrival.series, self._caller, arrival.modality)
                cells: Any = [
                    t[:_LONGEST_TAG] for t in (*tags, arrival.body_part, arrival.description)
                ]
                self._site.inbox.expect(Series(series, *cells, received=now()))  # type: ignore[misc]
            reception.waiting[series] = own
            own.open.add(self)
            own.writing += 1
            self._touched.add(series)
        try:
            yield
        finally:
            with reception.lock:
                own.writing, own.last = own.writing - 1, time.monotonic()

    def _write(self, file: Path, stream: IO[bytes]) -> None:
        free = shutil.disk_usage(self._site.database.folder).free - stream.seek(0, 2)
        # Room is left to answer what has been taken.
        if free < self._reception.settings.keep_free_gb * 10**9:
            raise WriteError
        first = not file.parent.exists()
        stream.seek(0)
        with replacing(file, private=True) as partial, partial.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        flush_names(file.parents[:3] if first else [file.parent])


def _holds(file: Path, stream: Any) -> bool:
    if not file.exists():
        return False
    stream.seek(0)
    with file.open("rb") as own:
        return len({hashlib.file_digest(each, "sha256").digest() for each in (own, stream)}) == 1
