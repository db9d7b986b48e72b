"""Labelled cases, grouped so that a patient and the copies of a picture stay together."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, listed
from medquorum.datasets.catalogue import Entry, Where, catalogue
from medquorum.datasets.duplicates import groups_sharing
from medquorum.datasets.survey import Survey, copies_among, survey
from medquorum.scans.masks import MAX_LABELS, WHITE, MaskSizeError, code_name, read_codes
from medquorum.scans.scan import Array, Mask, Scan

ONE_LABEL = "lesion"
_MAX_CREDIT = 4000


@dataclass(frozen=True)
class Case:
    """`keys` name its pixels and its patient; cases of one `group` are never split."""

    entry: Entry
    survey: Survey
    keys: frozenset[str]
    group: int
    picture: int

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def normal(self) -> bool:
        return not self.survey.codes


@dataclass(frozen=True)
class Dataset:
    """`cases` are those asked for, and `everything` also those that `--where` passed over."""

    root: Path
    cases: list[Case]
    everything: list[Case]
    problems: list[Problem]
    credits: list[str]

    def label_codes(self, names: Sequence[str] | None = None) -> dict[str, set[int]]:
        """Each label's values in mask files, by name: the dataset's own labels, or a model's."""
        sets = {case.survey.codes for case in self.cases}
        codes = sorted(frozenset().union(*sets))
        if len(codes) > MAX_LABELS:
            raise MedquorumError(
                f"The masks in {self.root} hold {len(codes)} values, and the limit is "
                f"{MAX_LABELS} labels. Save them as PNG with one value for each label."
            )
        # Some tools save "on" as 1, and others as white or very nearly.
        on = all(code == 1 or WHITE - 5 <= code <= WHITE for code in codes)
        single = len(codes) <= 1 or (on and all(len(each) < 2 for each in sets))
        if single and (names is None or len(names) == 1):
            return {names[0] if names else ONE_LABEL: set(codes)}
        own = {code_name(code): {code} for code in codes}
        if names and not own.keys() <= set(names):
            raise MedquorumError(
                f"The masks in {self.root} have the labels {listed(own)}, but the model has "
                f"{listed(names)}. Use a model that was trained on the same labels."
            )
        return {name: own.get(name, set()) for name in names or own}

    def duplicate_groups(self) -> list[list[str]]:
        names = defaultdict(list)
        for case in self.cases:
            names[case.picture].append(case.name)
        return [group for group in names.values() if len(group) > 1]


def load_case(case: Case, label_codes: Mapping[str, set[int]]) -> tuple[Scan, Mask]:
    scan = case.entry.scan()
    codes = read_codes(case.entry.masks, scan.grid, case.entry.path.name)
    return scan, Mask(labelled(codes, label_codes), scan.grid)


def labelled(codes: Array, label_codes: Mapping[str, set[int]]) -> Array:
    labels = np.zeros(codes.shape, np.uint8)
    for label, own in enumerate(label_codes.values(), 1):
        for code in own:
            labels[codes == code] = label
    return labels


def patients_in(cases: Iterable[Case]) -> int | None:
    """How many patients the cases come from, if that is known of them all."""
    patients = {case.entry.facts.patient for case in cases}
    return None if None in patients else len(patients)


def open_dataset(
    root: Path, where: Where = (), progress: Progress = SILENT, skip: Path | None = None
) -> Dataset:
    listing = catalogue(root, skip)
    wanted = {entry.name for entry in listing.select(where)}
    if not any(entry.masks for entry in listing.entries):
        raise MedquorumError(
            f"{root} holds no pictures with masks. Put NAME_mask.png beside each picture, "
            "or use images/ beside masks/."
        )
    entries = [entry for entry in listing.entries if entry.masks or entry.declared_normal]
    surveys = survey(entries, progress)
    problems = listing.problems + _problems(listing.entries, surveys, wanted)
    readable = [(e, found) for e in entries if isinstance(found := surveys[e.name], Survey)]
    everything = _grouped(root, readable)
    cases = [case for case in everything if case.name in wanted]
    if not cases:
        raise MedquorumError(f"{root} holds no usable case. {problems[-1].message}")
    credits = [
        file.read_text("utf-8-sig", errors="replace").strip()[:_MAX_CREDIT]
        for file in listing.credit_files
    ]
    return Dataset(root, cases, everything, problems, credits)


def _problems(
    entries: Sequence[Entry], surveys: Mapping[str, Survey | MedquorumError], wanted: set[str]
) -> list[Problem]:
    # A mask of another size may belong to another picture, and then so may the rest.
    misfits = [s for name, s in surveys.items() if name in wanted and isinstance(s, MaskSizeError)]
    if misfits:
        more = f" The same holds for {counted(len(misfits) - 1, 'other case')}."
        raise MedquorumError(f"{misfits[0]}{more if len(misfits) > 1 else ''}")
    problems = []
    for entry in (entry for entry in entries if entry.name in wanted):
        if entry.name not in surveys:
            message = f"{entry.path} has no mask. Add one (empty if it is normal), or remove it."
            problems.append(Problem(entry.name, "missing mask", message))
        elif isinstance(error := surveys[entry.name], MedquorumError):
            problems.append(Problem(entry.name, "unreadable", str(error)))
    return problems


def _grouped(root: Path, readable: Sequence[tuple[Entry, Survey]]) -> list[Case]:
    links = defaultdict(list)
    for pair in copies_among(found for _, found in readable):
        for digest in pair:
            links[digest].append(pair)
    # Patient 7 of one folder is not patient 7 of another.
    folder = os.fsencode(root.resolve()) + b"\0"
    keys = [
        frozenset(
            [found.digest, hashlib.sha256(folder + entry.facts.patient.encode()).hexdigest()[:32]]
            if entry.facts.patient
            else [found.digest]
        )
        for entry, found in readable
    ]
    pictures = groups_sharing([[found.digest, *links[found.digest]] for _, found in readable])
    groups = groups_sharing([[picture, *own] for picture, own in zip(pictures, keys, strict=True)])
    return [
        Case(entry, found, keys[n], groups[n], pictures[n])
        for n, (entry, found) in enumerate(readable)
    ]
