"""`inspect`: what medquorum understands of a folder, and what is wrong with it."""

from collections import Counter
from pathlib import Path
from typing import Unpack

from medquorum.base.files import PathLike
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, kind_of_scan
from medquorum.datasets.dataset import open_dataset, patients_in
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.splits import given_sides
from medquorum.reports.inspection import Inspection, sheet_path, write_contact_sheet


def inspect(
    data: PathLike,
    output: PathLike | None = None,
    *,
    where: Where = (),
    split: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Inspection:
    """Read a folder as `train` would, and change nothing. With `output`, write a contact sheet."""
    sheet = sheet_path(Path(output)) if output else None
    dataset = open_dataset(Path(data), where, Choices.of(options), progress)
    dataset.check_label_map()
    cases, labels = dataset.cases, dataset.labels
    classes = Counter(filter(None, (case.entry.facts.label for case in cases)))
    given = given_sides(dataset, split)
    sizes = Counter("×".join(map(str, reversed(case.survey.shape))) for case in cases)
    inspection = Inspection(
        data=Path(data).resolve().name,
        task=dataset.task,
        cases=len(cases),
        normal_cases=sum(case.normal for case in cases),
        patients=patients_in(cases) or None,
        patients_from=dataset.patients_from,
        classes=dict(sorted(classes.items())),
        classes_from=dataset.classes_from,
        labels=dataset.label_uses() if labels else {},
        scans=dict(Counter(f"{c.survey.modality or ''} {kind_of_scan(c)}".strip() for c in cases)),
        sizes=dict(sizes.most_common(3)),
        with_pixel_size=sum(bool(case.survey.spacing) for case in cases),
        split=dict(Counter(given.sides.values())) if given else None,
        duplicate_groups=[[case.name for case in group] for group in dataset.duplicate_groups()],
        problems=examine(dataset, split),
        contact_sheet=sheet,
    )
    if sheet:
        progress.update("Drawing the contact sheet", 0)
        write_contact_sheet(sheet, inspection, dataset)
    return inspection
