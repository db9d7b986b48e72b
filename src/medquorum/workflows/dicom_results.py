"""A panel's answer as DICOM files."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from medquorum.base.files import replacing
from medquorum.datasets.own_files import files_at
from medquorum.metrics.lesions import measure
from medquorum.panels.panel import Panel
from medquorum.panels.result import Result
from medquorum.panels.verdict import Verdict
from medquorum.scans.dicom.results.answer import Answer, Measures
from medquorum.scans.dicom.results.objects import objects
from medquorum.scans.dicom.results.origin import Origin
from medquorum.scans.scan import Mask
from medquorum.scans.source import Source

_TOGETHER = "all labels"


def write_results(
    files: Mapping[str, Path], source: Source, panel: Panel, result: Result | Verdict
) -> None:
    """Each kind to its file or, numbered, to its folder."""
    if not files:
        return
    answer = _answer(source, panel, result)
    for kind, path in files.items():
        for earlier in files_at(path):
            earlier.unlink(missing_ok=True)
        for number, dataset in enumerate(objects(answer, kind, list(files)), 1):
            file = path if path.suffix == ".dcm" else path / f"{number:03}.dcm"
            with replacing(file, durable=False) as partial:
                dataset.save_as(partial, enforce_file_format=True)


def _answer(source: Source, panel: Panel, result: Result | Verdict) -> Answer:
    return Answer(
        origin=Origin.of(source),
        scan=result.scan,
        labels=panel.labels,
        label=result.label,
        status=result.status,
        message=result.message,
        models=[(member.name, member.id) for member in panel.members],
        created=datetime.now(UTC),
        picture=result.overlay,
        mask=result.mask.labels if isinstance(result, Result) else None,
        measures=(
            by_label(result.measurements, result.mask, panel.labels)
            if isinstance(result, Result)
            else {}
        ),
        probabilities=(
            {name: round(share, 4) for name, share in result.probabilities.items()}
            if isinstance(result, Verdict)
            else {}
        ),
    )


def by_label(measurements: Measures, mask: Mask, labels: Sequence[str]) -> dict[str, Measures]:
    """Each label's and, if there are several, those of all together. Lungs come with each one's."""
    whole = {name: value for name, value in measurements.items() if " " not in name}
    if len(labels) == 1:
        return {labels[0]: whole}
    found: dict[str, Measures] = {}
    for number, label in enumerate(labels, 1):
        own = {
            name: measurements[key] for name in whole if (key := f"{name} {label}") in measurements
        }
        found[label] = own or measure(Mask((mask.labels == number).view(np.uint8), mask.grid))
    return {_TOGETHER: whole} | found
