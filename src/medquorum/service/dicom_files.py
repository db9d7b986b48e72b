"""A stored result as DICOM objects, with any correction."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial

from pydicom.dataset import Dataset

from medquorum.scans.dicom.results.answer import Answer
from medquorum.scans.dicom.results.objects import objects
from medquorum.scans.dicom.results.origin import Origin
from medquorum.service.answering import ORIGIN, overlay_of
from medquorum.store.results import Reading
from medquorum.store.site import Site
from medquorum.workflows.dicom_results import by_label


def origin_of(site: Site, reading: Reading) -> Origin:
    with site.results.stack(reading) as stack:
        return Origin.decoded(stack.read(ORIGIN))


def maker(site: Site, reading: Reading) -> Callable[[str, Sequence[str]], Iterator[Dataset]]:
    """It reads the scan once, and only when the first object is called for."""
    answer = cache(partial(_answer, site, reading))

    def make(kind: str, beside: Sequence[str]) -> Iterator[Dataset]:
        yield from objects(answer(), kind, beside)

    return make


def _answer(site: Site, reading: Reading) -> Answer:
    with site.results.stack(reading) as stack:
        scan = stack.scan()
    mask = site.results.mask(reading) if reading.task == "segment" else None
    return Answer(
        origin=origin_of(site, reading),
        scan=scan,
        labels=reading.labels,
        label=reading.label,
        status=reading.status,
        message=reading.message,
        models=[(member.name, member.id) for member in reading.members],
        created=datetime.fromisoformat(reading.created),
        picture=partial(overlay_of, site, reading, scan, mask),
        mask=mask.labels if mask else None,
        measures=by_label(reading.measurements, mask, reading.labels) if mask else {},
        probabilities=reading.probabilities,
        corrected=reading.corrected,
    )
