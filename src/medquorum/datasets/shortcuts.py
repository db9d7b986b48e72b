"""Things that go with a class by accident, and that a model could learn in its place."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from medquorum.base.errors import Problem
from medquorum.datasets.classes import SCANNER_COLUMN, SITE_COLUMN
from medquorum.datasets.dataset import Case
from medquorum.datasets.sheets import plain

# A difference between shares is named if it is this large, and this many standard errors.
_GAP, _SURE = 0.25, 3.3


def shortcuts(cases: Sequence[Case]) -> Iterator[Problem]:
    """For each kind of trait, the one that differs most between a class and the others."""
    classes = [case.entry.facts.label for case in cases]
    if not any(classes):
        classes = ["normal" if case.normal else "outlined" for case in cases]
    cases = [case for case, label in zip(cases, classes, strict=True) if label]
    known = list(filter(None, classes))
    if len(set(known)) < 2:
        return
    areas = [math.prod(case.survey.shape[-2:]) for case in cases]
    usual = statistics.median(areas)
    traits = {
        "scanner": _by_column(cases, SCANNER_COLUMN, "come from the scanner"),
        "site": _by_column(cases, SITE_COLUMN, "come from"),
        "picture size": [
            [f"are {case.survey.shape[-1]}×{case.survey.shape[-2]} pixels"]
            + (["are larger than most"] if area > 1.1 * usual else [])
            + (["are smaller than most"] if area < usual / 1.1 else [])
            for case, area in zip(cases, areas, strict=True)
        ],
        "colour overlay": [["have a colour overlay"] * c.survey.colour_overlay for c in cases],
        "text or calipers": [["show text or calipers"] * c.survey.lettering for c in cases],
    }
    patients = len({case.group for case in cases})
    for kind, own in traits.items():
        if finding := _starkest(known, own, patients):
            message = f"{finding} A model could learn that in place of the class."
            yield Problem("", f"class goes with {kind}", message, "note")


def _by_column(cases: Sequence[Case], pattern: re.Pattern[str], verb: str) -> list[list[str]]:
    columns = dict.fromkeys(column for case in cases for column in case.entry.facts.cells)
    columns = dict.fromkeys(column for column in columns if pattern.fullmatch(plain(column)))
    return [
        [f"{verb} {cell}" for column in columns if (cell := case.entry.facts.cells.get(column))]
        for case in cases
    ]


def _starkest(classes: list[str], traits: list[list[str]], patients: int) -> str | None:
    sizes = Counter(classes)
    totals = Counter(trait for own in traits for trait in set(own))
    both = Counter((label, t) for label, own in zip(classes, traits, strict=True) for t in set(own))
    findings = []
    for (label, trait), count in both.items():
        inside, outside = sizes[label], len(classes) - sizes[label]
        share, other = count / inside, (totals[trait] - count) / outside
        overall = totals[trait] / len(classes)
        # One patient's pictures are not separate evidence.
        variance = overall * (1 - overall) * (1 / inside + 1 / outside) * len(classes) / patients
        if share - other >= max(_GAP, _SURE * math.sqrt(variance)):
            text = f"{share:.0%} of the {label} cases {trait}, against {other:.0%} of the others."
            findings.append((share - other, text))
    return max(findings)[1] if findings else None
