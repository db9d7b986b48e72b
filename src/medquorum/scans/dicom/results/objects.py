"""Each kind of result by its name."""

from collections.abc import Iterator, Sequence

from pydicom.dataset import Dataset

from medquorum.scans.dicom.results.answer import Answer
from medquorum.scans.dicom.results.overlay import overlays
from medquorum.scans.dicom.results.report import report
from medquorum.scans.dicom.results.segmentation import segmentation
from medquorum.scans.dicom.results.structure_set import structure_set


def objects(answer: Answer, kind: str, beside: Sequence[str] = ()) -> Iterator[Dataset]:
    """Only overlays are several. A report points to the SEG if that is sent `beside` it."""
    if kind == "overlay":
        yield from overlays(answer)
    elif kind == "sr":
        yield report(answer, with_seg="seg" in beside)
    else:
        yield (segmentation if kind == "seg" else structure_set)(answer)
