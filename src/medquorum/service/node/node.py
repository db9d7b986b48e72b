"""Starting the node, and its rounds: quiet series to jobs, results out, old files away."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.text import listed
from medquorum.pacs.completeness import BROKE_OFF, SHARED
from medquorum.pacs.dimse import DimseArchive, hang_up_all
from medquorum.pacs.listener import Listener
from medquorum.pacs.peer import Peer, UnreachableError, deliver
from medquorum.pacs.settings import Rule, read_settings
from medquorum.pacs.web import WebArchive
from medquorum.scans.dicom.results.origin import left_out
from medquorum.service.answering import Order
from medquorum.service.dicom_files import maker
from medquorum.service.logs import LOG, AuditLog
from medquorum.service.node.answering import OWNER, Sent
from medquorum.service.node.reception import Reception
from medquorum.store.database import NotFoundError, new_id
from medquorum.store.jobs import MOST_WAITING
from medquorum.store.series import Series
from medquorum.store.site import Site

_TICK_SECONDS, _FAULT_SECONDS, _TIDY_SECONDS, _RETRY_SECONDS = 0.05, 10, 60, 600
_LONGEST_WAIT_IF_DOWN, _LONGEST_WAIT_IF_REFUSED = 30, 900


class Node:
    def __init__(self, site: Site, file: Path, audit: AuditLog) -> None:
        self.settings = settings = read_settings(file)
        if unknown := {rule.panel for rule in settings.rules} - set(site.panels.names()):
            raise MedquorumError(
                f"{file} names the panel {min(unknown)}, which is not served. Give it with -m, or "
                f"choose from: {listed(site.panels.names())}."
            )
        self._site, self._audit, self.reception = site, audit, Reception(site, settings)
        self.peer: Peer | None = None
        if to := settings.destination:
            self.peer = WebArchive(to.url) if to.url else DimseArchive(settings, to)
        self.listener = Listener(settings, self.reception.transfer) if settings.callers else None
        self._ask_again = 0.0

    @property
    def address(self) -> str | None:
        own = self.settings
        return f"{own.ae_title}@{own.host}:{self.listener.port}" if self.listener else None

    def start(self, stopping: threading.Event) -> None:
        self._site.outbox.hurry()
        for work, seconds in (
            (self._take_quiet, _TICK_SECONDS),
            (self._deliver, _TICK_SECONDS),
            (self._take_again, _RETRY_SECONDS),
            (self._tidy, _TIDY_SECONDS),
        ):
            threading.Thread(target=_repeat, args=(work, seconds, stopping), daemon=True).start()
        if self.listener:
            self.listener.start()

    def stop(self) -> None:
        if self.listener:
            self.listener.stop()
        hang_up_all()

    def rule_for(self, series: Series) -> Rule | None:
        facts = (series.modality, series.body_part, series.description)
        return next((rule for rule in self.settings.rules if rule.takes(*facts)), None)

    def _take_quiet(self) -> None:
        site, reception = self._site, self.reception
        for series, cut, last in reception.quiet():
            # People who send scans by hand still find room in the queue.
            if site.jobs.count_open("scans") >= MOST_WAITING // 2:
                return
            rule = self.rule_for(series)
            expected = self._count(series) if rule else None
            with reception.lock:
                own = reception.waiting[series.id]
                if own.writing or own.last != last:
                    continue
                if rule:
                    self._queue(series, rule, expected, cut)
                site.inbox.change(series.id, state="taken" if rule else "no rule", cut=cut)
                del reception.waiting[series.id]

    def _take_again(self) -> None:
        site = self._site
        with self.reception.lock:
            dropped = site.inbox.dropped()
            for series in dropped:
                self.reception.wake(series.id)
                site.jobs.delete(series.job or "")
        if dropped:
            LOG.warning("%d series could not be answered, and are tried again.", len(dropped))

    def _count(self, series: Series) -> int | None:
        """An archive that is slow to answer is left alone for a while."""
        if not self.peer or (began := time.monotonic()) < self._ask_again:
            return None
        count = self.peer.count(series.study_uid, series.series_uid)
        if count is None and time.monotonic() - began > 1:
            self._ask_again = time.monotonic() + _LONGEST_WAIT_IF_DOWN
        return count

    def _queue(self, series: Series, rule: Rule, expected: int | None, cut: bool) -> None:
        job, owner = new_id(), f"{OWNER}{series.caller}"
        doubt = BROKE_OFF if cut else SHARED if self._site.inbox.is_shared(series) else None
        sent = Sent(series.id, list(rule.formats) if self.peer else [], expected, doubt)
        request = asdict(Order(rule.panel, crop=rule.crop, force=rule.force))
        self._site.inbox.change(series.id, job=job)
        title = f"{series.modality} series from {series.caller}"
        self._site.jobs.add(
            job, "predict", owner, title, rule.panel, request | {"sent": asdict(sent)}
        )
        self._audit.note(owner, "receive_series", {"job": job}, 202)

    def _deliver(self) -> None:
        site = self._site
        while self.peer and (delivery := site.outbox.next()):
            try:
                reading = site.results.get(delivery.result)
                kinds = [kind for kind in delivery.kinds if kind in reading.dicom]
                never = deliver(self.peer, kinds, maker(site, reading))
            except Exception as error:
                known = isinstance(error, MedquorumError)
                note = site.without_paths(explain(error)) if known else "See the service's log."
                if not delivery.tries:
                    LOG.warning("A result waits to be sent. %s", note, exc_info=not known)
                down = isinstance(error, UnreachableError)
                longest = _LONGEST_WAIT_IF_DOWN if down else _LONGEST_WAIT_IF_REFUSED
                site.outbox.tried(delivery, note, min(2 ** min(delivery.tries, 10), longest))
                continue
            site.outbox.tried(
                delivery, f"{left_out(reading.no_dicom, delivery.kinds)} {never}".strip()
            )
            self._audit.note(OWNER, "deliver_result", {"result": reading.id}, 200)

    def _tidy(self) -> None:
        site, settings = self._site, self.settings
        for series in site.inbox.done_before(_ago(hours=settings.keep_files_hours)):
            with self.reception.lock:
                if series.id not in self.reception.waiting and site.inbox.get(series.id) == series:
                    site.inbox.delete(series.id)
        if days := settings.keep_results_days:
            for result in site.results.untouched(OWNER, _ago(days=days)):
                with suppress(NotFoundError):
                    site.results.delete(result)
                    self._audit.note(OWNER, "delete_result", {"result": result}, 204)


def _ago(**span: float) -> str:
    return (datetime.now(UTC) - timedelta(**span)).isoformat(timespec="seconds")


def _repeat(work: Callable[[], None], seconds: float, stopping: threading.Event) -> None:
    pause = 0.0
    while not stopping.wait(pause):
        pause = seconds
        try:
            work()
        except Exception:
            LOG.exception("The node met a fault, and goes on.")
            pause = _FAULT_SECONDS
