"""A received series through a panel, however often it is sent."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import WriteError
from medquorum.pacs.arrival import id_of
from medquorum.pacs.completeness import checked
from medquorum.scans.dicom.images import slices_of
from medquorum.scans.dicom.results.origin import Origin
from medquorum.service.answering import Answerer, Order
from medquorum.service.dicom_files import origin_of
from medquorum.store.database import NotFoundError
from medquorum.store.jobs import Job
from medquorum.store.results import Reading
from medquorum.store.site import Site
from medquorum.workflows.inputs import Input

# No token's name has a slash.
OWNER = "pacs/"


@dataclass(frozen=True)
class Sent:
    """`kinds` go to the destination, which has `expected` instances of the series."""

    series: str
    kinds: list[str]
    expected: int | None
    doubt: str | None


class SeriesAnswerer(Answerer):
    def __init__(self, site: Site, job: Job) -> None:
        request = dict(job.request)
        self._sent = Sent(**request.pop("sent"))
        self._series = site.inbox.get(self._sent.series)
        folder = site.inbox.folder(self._series.id)
        super().__init__(site, Order(**request), folder, job.owner, job.id)
        self._instances: set[str] = set()

    def inputs(self, file: Path | None = None) -> tuple[list[Input], list[str]]:
        sent = self._sent
        if self._series.job != self._job:
            return [], ["More of the series came, and is answered with it."]
        # Counted first: a file that comes later must not pass for one that was read.
        received = len(self._site.inbox.files(sent.series))
        try:
            found, skipped = super().inputs()
        except WriteError:
            raise
        except MedquorumError as error:
            # Scouts and dose reports come with every study.
            return [], [explain(error)]
        self._instances = {s.header.instance for each in found for s in slices_of(each.source)}
        return [
            replace(each, source=checked(each.source, received, sent.expected, sent.doubt))
            for each in found
        ], skipped

    def id_of(self, each: Input) -> str:
        """By what is in it, so that a series that is sent again is not answered twice."""
        content: object = each.name
        # One that cannot be read fails when it is answered.
        with suppress(MedquorumError):
            scan = each.reading.scan(each.source)
            pixels = hashlib.sha256(np.ascontiguousarray(scan.pixels).data).digest()
            content = (pixels, scan.grid, scan.doubts, Origin.of(each.source))
        return id_of(self._series.id, content, self._order, self._panel and self._panel.id)

    def name_of(self, each: Input) -> str:
        series, slices = self._series, slices_of(each.source)
        image = "" if each.source.is_volume else f"image {slices[0].header.order[1]:.0f}"
        words = (each.source.tags.get("patient id"), series.modality, series.description, image)
        return " ".join(filter(None, [*words, each.source.part])).encode(errors="replace").decode()

    def keep(self, reading: Reading) -> None:
        site = self._site
        with site.database.promised():
            site.results.add(reading)
            site.inbox.link(self._series.id, reading.id)
            if self._sent.kinds and reading.dicom:
                site.outbox.add(reading.id, self._sent.kinds)

    def finish(self, results: Collection[str]) -> None:
        """An answer to fewer of the slices gives way, unless someone has worked on it."""
        site = self._site
        for result in set(site.inbox.results(self._series.id)) - set(results) if results else ():
            with suppress(NotFoundError):
                earlier = site.results.get(result)
                if earlier.status == "accepted" or earlier.corrected or not earlier.dicom:
                    continue
                if {each.instance for each in origin_of(site, earlier).planes} <= self._instances:
                    site.results.delete(result)
        site.inbox.change(self._series.id, answered_by=self._job)
