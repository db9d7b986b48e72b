"""Labelled cases, grouped so that a patient and the copies of a picture stay together."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import natural_order
from medquorum.base.machine import in_parallel
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import listed
from medquorum.base.zips import read_file
from medquorum.datasets.catalogue import Catalogue, Entry, Where, catalogue
from medquorum.datasets.classes import positive_class
from medquorum.datasets.label_map import DROPPED, LEFT_OUT, label_key
from medquorum.datasets.labels import ONE_LABEL, Labels, choose_labels
from medquorum.datasets.options import Choices
from medquorum.datasets.screening import screen
from medquorum.datasets.survey import Survey, copies_among, survey
from medquorum.scans.drawings.drawing import painted
from medquorum.scans.drawings.undrawn import mark_undrawn
from medquorum.scans.grid import Array
from medquorum.scans.scan import Mask, Scan

Result = TypeVar("Result")

_MAX_CREDIT = 4000


@dataclass(frozen=True)
class Case:
    """`keys` name its pixels and its patient; cases of one `group` are never split."""

    entry: Entry
    survey: Survey
    keys: frozenset[str]
    group: int
    picture: int
    normal: bool

    @property
    def name(self) -> str:
        return self.entry.name


@dataclass(frozen=True)
class Dataset:
    """`cases` are those asked for, and `everything` also those that `--where` passed over.

    `labels` is None unless the task is to outline, and `classes` empty unless it is to classify.
    """

    root: Path
    cases: list[Case]
    everything: list[Case]
    labels: Labels | None
    choices: Choices
    problems: list[Problem]
    credits: list[str]
    patients_from: str | None
    classes_from: str | None
    classes: list[str]

    @property
    def task(self) -> str | None:
        return "segment" if self.labels else "classify" if self.classes else None

    def positive(self, given: str | None) -> int | None:
        """The place of the class that sensitivity is about."""
        sizes = np.bincount(self.class_numbers(self.cases), minlength=2).tolist()
        return positive_class(self.classes, given, sizes)

    def class_numbers(self, cases: Iterable[Case]) -> Array:
        places = {label_key(name): place for place, name in enumerate(self.classes)}
        return np.array([places[label_key(case.entry.facts.label or "")] for case in cases], int)

    @property
    def left_out(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.effect == "left out"]

    def outlined_labels(self) -> Labels:
        if self.labels is None:
            raise MedquorumError(
                f"{self.root} holds no scans with masks. Put NAME_mask.png beside each picture, "
                "or use images/ beside masks/."
            )
        return self.labels

    def label_uses(self) -> dict[str, int]:
        """How many cases have each label."""
        labels = self.outlined_labels()
        uses = Counter(
            number for case in self.cases for number in labels.among(case.survey.regions)
        )
        return {name: uses[number] for number, name in enumerate(labels.names, 1)}

    def check_label_map(self) -> None:
        if self.labels:
            self.choices.label_map.check_used(
                (each, None) for each in [*self.labels.numbers, ONE_LABEL]
            )

    def for_labels(self, names: Sequence[str]) -> "Dataset":
        """With the labels numbered as a model's are."""
        if self.classes:
            if not set(map(label_key, self.classes)) <= set(map(label_key, names)):
                raise MedquorumError(
                    f"{self.root} has the classes {listed(self.classes)}, but the model has "
                    f"{listed(names)}. Match them with --labels or --label-map."
                )
            return replace(self, classes=list(names))
        return replace(self, labels=self.outlined_labels().as_for(names, self.root))

    def load(self, case: Case) -> tuple[Scan, Mask]:
        scan = case.entry.scan()
        labels = painted(scan, case.entry.regions(scan), self.outlined_labels().number_of)
        if self.choices.undrawn == "unlabelled" and scan.is_volume and not case.normal:
            mark_undrawn(labels, scan.grid)
        return scan, Mask(labels, scan.grid)

    def duplicate_groups(self) -> list[list[Case]]:
        """The frames of one loop are alike by nature, and do not count."""
        groups = defaultdict(list)
        for case in self.cases:
            groups[case.picture].append(case)
        return [g for g in groups.values() if len({case.entry.source.files for case in g}) > 1]


def each_case(work: Callable[[Case], Result], cases: Sequence[Case]) -> Iterator[Result]:
    return in_parallel(work, cases, large=any(case.survey.is_volume for case in cases))


def cohort_of(cases: Iterable[Case]) -> str:
    """One hash of all these cases together."""
    return hashlib.sha256(" ".join(sorted(c.survey.digest for c in cases)).encode()).hexdigest()


def patients_in(cases: Iterable[Case]) -> int | None:
    """How many patients the cases come from, if that is known of them all."""
    patients = {case.entry.facts.patient for case in cases}
    return None if None in patients else len(patients)


def open_dataset(
    path: Path,
    where: Where = (),
    choices: Choices | None = None,
    progress: Progress = SILENT,
    skip: Sequence[Path] = (),
    *,
    unlabelled: bool = False,
) -> Dataset:
    """Read a folder. What is wrong with its cases is in `problems`, and raises nothing.

    If `unlabelled`, every scan is a case, and any masks and classes are passed over.
    """
    choices = choices or Choices()
    listing = catalogue(path, choices, skip)
    root = listing.root
    if unlabelled:
        bare = [
            replace(e, drawings=(), facts=replace(e.facts, label=None)) for e in listing.entries
        ]
        listing = replace(listing, entries=bare, classes_from=None)
        choices = replace(choices, task="classify", labels=())
    outlined = choices.task != "classify" and any(entry.drawings for entry in listing.entries)
    if not outlined:
        listing = _classified(listing, choices)
    wanted = listing.select(where)
    entries = [e for e in listing.entries if e.drawings or e.declared_normal or not outlined]
    surveys = survey(entries, progress)
    readable = [(e, found) for e in entries if isinstance(found := surveys[e.name], Survey)]
    drawn = [own.listed for e in wanted if isinstance(own := surveys.get(e.name), Survey)]
    order = list(next(filter(None, (entry.value_names for entry in entries)), {}).values())
    labels = choose_labels(root, drawn, order, choices) if outlined else None
    usable, problems = screen(wanted, surveys, labels, choices)
    everything = _grouped(root, readable, labels)
    cases = [case for case in everything if case.name in usable]
    if not outlined and listing.classes_from:
        cases, unclassed = _with_one_class(cases)
        problems += unclassed
    credits = [
        read_file(file, 4 * _MAX_CREDIT).decode("utf-8-sig", "replace").strip()[:_MAX_CREDIT]
        for file in listing.credit_files
    ]
    return Dataset(
        root,
        cases,
        everything,
        labels,
        choices,
        listing.problems + problems,
        credits,
        listing.patients_from,
        listing.classes_from,
        []
        if outlined
        else sorted(
            {str(c.entry.facts.label) for c in cases if c.entry.facts.label}, key=natural_order
        ),
    )


def _classified(listing: Catalogue, choices: Choices) -> Catalogue:
    """Without drawings, and with the classes renamed and chosen."""
    known = {label for entry in listing.entries if (label := entry.facts.label)}
    renamed = {label: choices.label_map.new_name(label) for label in known}
    kept = set(map(label_key, choices.labels or renamed.values())) - {DROPPED, LEFT_OUT}
    if missing := kept - set(map(label_key, renamed.values())):
        raise MedquorumError(
            f"{listing.root} has no class {min(missing)!r}. It has: {listed(sorted(known))}."
        )
    entries = [
        replace(entry, drawings=(), facts=replace(entry.facts, label=renamed.get(label or "")))
        for entry in listing.entries
        if not (label := entry.facts.label) or label_key(renamed[label]) in kept
    ]
    unpaired = ("mask without image", "ambiguous mask") if choices.task == "classify" else ()
    problems = [problem for problem in listing.problems if problem.kind not in unpaired]
    return replace(listing, entries=entries, problems=problems)


def _with_one_class(cases: Sequence[Case]) -> tuple[list[Case], list[Problem]]:
    """A picture under two classes would be wrong in training and in scores, whichever is right."""
    classes: dict[int, set[str | None]] = defaultdict(set)
    for case in cases:
        classes[case.picture].add(case.entry.facts.label)
    kept, problems = [], []
    for case in cases:
        name, own = case.entry.source.name, sorted(filter(None, classes[case.picture]))
        if not case.entry.facts.label:
            problems.append(Problem(case.name, "no class", f"{name} has no class. Give it one."))
        elif len(own) > 1 and not case.entry.source.is_frame:
            message = f"{name} and its copies are under {listed(own)}. Remove the wrong ones."
            problems.append(Problem(case.name, "copies under two classes", message))
        else:
            kept.append(case)
    return kept, problems


def _grouped(
    root: Path, readable: Sequence[tuple[Entry, Survey]], labels: Labels | None
) -> list[Case]:
    links = defaultdict(list)
    for pair in copies_among(found for _, found in readable):
        for digest in pair:
            links[digest].append(pair)
    # Patient 7 of one folder is not patient 7 of another.
    folder = os.fsencode(root.resolve()) + b"\0"

    def keys_of(entry: Entry, found: Survey) -> frozenset[str]:
        patient = [folder + os.fsencode(entry.facts.patient)] if entry.facts.patient else []
        # A study's own id is the same everywhere, and says the most where the patient is unknown.
        named = patient or map(os.fsencode, entry.source.ties)
        return frozenset([found.digest, *(hashlib.sha256(n).hexdigest()[:32] for n in named)])

    keys = [keys_of(entry, found) for entry, found in readable]
    pictures = groups_sharing([[found.digest, *links[found.digest]] for _, found in readable])
    groups = groups_sharing([[picture, *own] for picture, own in zip(pictures, keys, strict=True)])
    return [
        Case(
            entry,
            found,
            keys[n],
            groups[n],
            pictures[n],
            bool(labels and not labels.among(found.regions)),
        )
        for n, (entry, found) in enumerate(readable)
    ]


def groups_sharing(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """A group number for each item, such that items with a key in common are in one group."""
    parents = list(range(len(keys)))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = item = parents[parents[item]]
        return item

    first: dict[Hashable, int] = {}
    for item, own in enumerate(keys):
        for key in own:
            one, other = sorted([root(item), root(first.setdefault(key, item))])
            parents[other] = one
    return [root(item) for item in range(len(keys))]
