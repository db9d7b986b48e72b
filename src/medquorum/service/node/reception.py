"""Instances onto the disk, and which series have gone quiet."""

import hashlib
import shutil
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from medquorum.base.files import WriteError, flush_names, replacing
from medquorum.pacs.arrival import Arrival, Status
from medquorum.pacs.settings import Settings
from medquorum.service.logs import LOG
from medquorum.store.database import NotFoundError, now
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

    def wake(self, series: str) -> None:
        """Have it answered again."""
        self.site.inbox.change(series, state="waiting", job=None)
        self.waiting.setdefault(series, Waiting()).last = time.monotonic()

    def quiet(self) -> Iterator[tuple[Series, bool, float]]:
        """Each series, whether its transfer broke off or stalled, and when the last of it came."""
        seconds = self.settings.quiet_seconds
        for name, own in list(self.waiting.items()):
            if (idle := time.monotonic() - (last := own.last)) < seconds or own.writing:
                continue
            series, senders = self.site.inbox.get(name), list(own.open)
            # One association may bring a whole archive, and is done with a series long before.
            moved_on = [each.last - last >= seconds and each.vouches(name) for each in senders]
            unended = series.cut or any(each.shares[name].changed for each in senders)
            cut = bool(unended and not (senders and all(moved_on)))
            if not cut or idle >= PATIENCE * seconds:
                yield series, cut, last


@dataclass
class _Share:
    """What one transfer brought of one series. `marked` says that the series is stored as cut."""

    names: set[str] = field(default_factory=set)
    changed: bool = False
    marked: bool = False
    refused: bool = False


class Transfer:
    def __init__(self, reception: Reception, caller: str) -> None:
        self._reception, self._site, self._caller = reception, reception.site, caller
        self.shares: dict[str, _Share] = defaultdict(_Share)
        self.last = time.monotonic()

    def receive(self, arrival: Arrival, stream: IO[bytes]) -> Status:
        """It is stored only once a power cut could no longer take it."""
        if arrival.is_own:
            return Status.STORED
        series, inbox = arrival.series_id, self._site.inbox
        file, share = inbox.folder(series) / arrival.file_name, self.shares[series]
        share.names.add(file.name)
        try:
            with self._writing(arrival):
                if _holds(file, stream):
                    return Status.STORED
                if not share.marked:
                    with self._site.database.promised():
                        inbox.change(series, cut=True)
                    share.changed = share.marked = True
                self._write(file, stream)
        except (WriteError, OSError, sqlite3.OperationalError):
            if not share.refused:
                LOG.warning("Turned down an instance: the disk is full, or cannot be written.")
            share.refused = True
            return Status.OUT_OF_RESOURCES
        return Status.STORED

    def vouches(self, series: str) -> bool:
        """Whether its good end would show that the series' sender has finished."""
        share = self.shares[series]
        held = (file.name for file in self._site.inbox.files(series))
        return not share.refused and (share.changed or share.names.issuperset(held))

    def close(self, *, whole: bool) -> None:
        reception, inbox = self._reception, self._site.inbox
        for series, share in self.shares.items():
            # On a full disk it stays marked as cut.
            with reception.lock, suppress(sqlite3.OperationalError, NotFoundError):
                senders = reception.waiting.get(series, Waiting()).open
                was_open = self in senders
                senders.discard(self)
                if whole and self.vouches(series):
                    if inbox.get(series).cut:
                        inbox.change(series, cut=False)
                        reception.wake(series)
                elif was_open and share.changed:
                    inbox.change(series, cut=True)

    @contextmanager
    def _writing(self, arrival: Arrival) -> Iterator[None]:
        reception, series = self._reception, arrival.series_id
        with reception.lock:
            own = reception.waiting.get(series) or Waiting()
            if self not in own.open:
                self._site.inbox.expect(self._row(arrival))
                self.shares[series].marked = False
            reception.waiting[series] = own
            own.open.add(self)
            own.writing += 1
        try:
            yield
        finally:
            with reception.lock:
                own.writing -= 1
                own.last = self.last = time.monotonic()

    def _row(self, arrival: Arrival) -> Series:
        tags = {
            "study_uid": arrival.study,
            "series_uid": arrival.series,
            "patient": arrival.patient[0],
            "modality": arrival.modality,
            "body_part": arrival.body_part,
            "description": arrival.description,
        }
        cells: Any = {name: tag[:_LONGEST_TAG] for name, tag in tags.items()}
        return Series(arrival.series_id, caller=self._caller, received=now(), **cells)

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
