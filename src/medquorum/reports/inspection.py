"""What `inspect` found, and its contact sheet."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medquorum.base.errors import Problem
from medquorum.base.text import listed, some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.reports.page import check_replaceable, thumbnail, write_page
from medquorum.scans.overlay import COLOURS
from medquorum.scans.views import View

EFFECTS = {"stops": "Stops training", "left out": "Left out", "note": "Worth knowing"}

_PICTURES, _VOLUMES, _GROUPS = 120, 18, 12


@dataclass(frozen=True)
class Inspection:
    """`classes`, `labels`, `scans`, `sizes` (the commonest) and `split` all count cases."""

    data: str
    task: str | None
    cases: int
    normal_cases: int
    patients: int | None
    patients_from: str | None
    classes: dict[str, int]
    classes_from: str | None
    labels: dict[str, int]
    scans: dict[str, int]
    sizes: dict[str, int]
    with_pixel_size: int
    split: dict[str, int] | None
    duplicate_groups: list[list[str]]
    problems: list[Problem]
    contact_sheet: Path | None

    def facts(self) -> list[tuple[str, str]]:
        """What was understood, in words."""
        patients = f"{self.patients or 0:,}, from {self.patients_from}"
        if not self.patients:
            known = "known for only some cases" if self.patients_from else "unknown"
            patients = f"{known}, so scores are split by picture. See --patient-from."
        sizes = listed(self.sizes) + (
            " and others" if sum(self.sizes.values()) < self.cases else ""
        )
        facts = {
            "Task": self.task
            or "none: there are no masks and no classes, so it can only be predicted",
            "Cases": f"{self.cases:,}"
            + (f" ({self.normal_cases:,} normal)" if self.labels else ""),
            "Scans": _tally(self.scans),
            "Sizes": sizes and f"{sizes}; pixel size known for {self.with_pixel_size or 'none'}",
            "Patients": patients if self.cases else "",
            "Labels": _tally(self.labels),
            "Classes": _tally(self.classes) + f", from {self.classes_from}" if self.classes else "",
            "Split": _tally(self.split or {}),
        }
        return [(title, text) for title, text in facts.items() if text]

    def grouped_problems(self) -> dict[str, dict[str, list[Problem]]]:
        """By what they lead to, and then by kind."""
        groups: dict[str, dict[str, list[Problem]]] = {}
        for problem in self.problems:
            groups.setdefault(EFFECTS[problem.effect], {}).setdefault(problem.kind, []).append(
                problem
            )
        return groups


def _tally(counts: Mapping[str, int]) -> str:
    return listed((f"{name} ({count:,})" for name, count in counts.items()), 20)


def sheet_path(output: Path) -> Path:
    page = output if output.suffix.lower() in (".html", ".htm") else output / "inspect.html"
    check_replaceable(page)
    return page


def write_contact_sheet(page: Path, inspection: Inspection, dataset: Dataset) -> None:
    by_class = defaultdict(list)
    # One frame stands for a loop: a drawn one, if there is any.
    by_file = {c.entry.source.files: c for c in sorted(dataset.cases, key=lambda c: not c.normal)}
    for case in (
        c
        for c in dataset.cases
        if not c.entry.source.is_frame or c is by_file[c.entry.source.files]
    ):
        by_class[case.entry.facts.label or ("Normal" if case.normal else "Cases")].append(case)
    volumes = any(case.survey.is_volume for case in dataset.cases)
    share = max(1, (_VOLUMES if volumes else _PICTURES) // max(1, len(by_class)))
    sections = {
        f"{title}: {len(shown):,} of {len(cases):,}": shown
        for title, cases in sorted(by_class.items())[:_PICTURES]
        if (shown := some(cases, share))
    }
    # Copies under two classes are the ones to decide on.
    groups = sorted(
        dataset.duplicate_groups(), key=lambda group: -len({c.entry.facts.label for c in group})
    )
    copies = [group[:6] for group in groups[: _GROUPS // (4 if volumes else 1)]]

    def picture(case: Case) -> tuple[str, str]:
        if dataset.labels:
            scan, mask = dataset.load(case)
            labels = mask.labels
        else:
            scan = case.entry.scan()
            labels = np.zeros(scan.grid.shape, np.uint8)
        # Shown as a model sees it, so that a banner that is still there stands out.
        labels = labels[scan.region or ()]
        view = View(scan.imaged(), labels)
        return case.name, thumbnail(view.picture, [(view.cut(labels), None)], 240)

    wanted = {case.name: case for cases in (*sections.values(), *copies) for case in cases}
    write_page(
        page,
        "inspection.html",
        inspection=inspection,
        sections=sections,
        copies=copies,
        pictures=dict(each_case(picture, list(wanted.values()))),
        colours=["#{:02x}{:02x}{:02x}".format(*colour) for colour in COLOURS],
    )
