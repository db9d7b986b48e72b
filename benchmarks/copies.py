"""The copies found in BUSI against the published list, and any between BUS-BRA patients."""

import time
from itertools import combinations

from benchmarks.study import Study
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Dataset, open_dataset
from medquorum.datasets.duplicates import find_copies
from medquorum.datasets.fingerprints import Fingerprint


def _groups(dataset: Dataset) -> list[list[str]]:
    return [[case.name for case in group] for group in dataset.duplicate_groups()]


def against_reference(study: Study) -> dict[str, object]:
    groups = study.reference_groups
    listed = {frozenset(p) for p in combinations(groups, 2) if groups[p[0]] == groups[p[1]]}
    busi = open_dataset(study.data / "busi")
    found = {frozenset(pair) for group in _groups(busi) for pair in combinations(group, 2)}

    began = time.perf_counter()
    find_copies(list(in_parallel(lambda case: Fingerprint.of(case.entry.scan()), busi.cases)))
    seconds = time.perf_counter() - began

    bra = open_dataset(study.data / "bus-bra")
    patient = {case.name: case.entry.facts.patient for case in bra.cases}
    return {
        "listed pairs": len(listed),
        "recall": round(len(found & listed) / len(listed), 3),
        "precision": round(len(found & listed) / len(found), 3),
        "seconds": round(seconds, 1),
        "across BUS-BRA patients": [g for g in _groups(bra) if len({patient[n] for n in g}) > 1],
    }
