"""What is wrong with a dataset as a whole. `inspect` lists it, and `train` stops on the worst."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike
from medquorum.base.text import counted, listed
from medquorum.datasets.dataset import Case, Dataset
from medquorum.datasets.labels import too_many
from medquorum.datasets.shortcuts import shortcuts
from medquorum.datasets.splits import given_sides, parted_patients
from medquorum.scans.drawings.drawing import MAX_LABELS

_IMBALANCE = 4


def examine(dataset: Dataset, split: PathLike | None = None) -> list[Problem]:
    """The dataset's problems, worst first."""
    found = [
        *dataset.problems,
        *_mixed_kinds(dataset),
        *_labels(dataset),
        *_classes(dataset),
        *_undrawn(dataset),
        *_leaks(dataset, split),
        *_copies(dataset),
        *_empty(dataset),
        *_imbalance(dataset.cases),
        *shortcuts(dataset.cases),
        *(
            Problem(case.name, _kind_of(doubt), f"{case.entry.source.name}: {doubt}", "note")
            for case in dataset.cases
            for doubt in case.survey.doubts
            if case.entry.source.part in ("", "frame001") or case.survey.is_volume
        ),
    ]
    return sorted(found, key=lambda problem: ("stops", "left out", "note").index(problem.effect))


def stop_on_worst(dataset: Dataset, problems: Sequence[Problem]) -> None:
    """Raise if anything would make a model or its score wrong, or if no case is left."""
    if dataset.labels is None and (dataset.choices.task == "segment" or not dataset.classes):
        unclear = [each.message for each in problems if each.kind == "ambiguous class"]
        if dataset.choices.task == "classify" or (unclear and not dataset.choices.task):
            fix = unclear[0] if unclear else "Give each class a folder, or add a table."
            raise MedquorumError(f"{dataset.root} gives no classes. {fix}")
        dataset.outlined_labels()
    if stops := [problem for problem in problems if problem.effect == "stops"]:
        alike = sum(problem.kind == stops[0].kind for problem in stops) - 1
        more = f" The same holds for {counted(alike, 'other case')}." if alike else ""
        raise MedquorumError(stops[0].message + more)
    if not dataset.cases:
        reason = problems[0].message if problems else ""
        raise MedquorumError(f"{dataset.root} holds no usable case. {reason}")


def _kind_of(doubt: str) -> str:
    return "uneven slices" if "slice" in doubt or "several images" in doubt else "geometry"


def kind_of_scan(case: Case) -> str:
    found = case.survey
    if not found.is_volume:
        return "picture"
    units = f" in {found.units}" if found.units else ""
    several = f" of {found.channels} sequences" if found.channels > 1 else ""
    return f"volume{units}{several}" + (
        f" ({', '.join(found.sequences)})" if several and found.sequences else ""
    )


def _mixed_kinds(dataset: Dataset) -> Iterator[Problem]:
    if dataset.task is None:
        return
    kinds = {kind_of_scan(case): case.name for case in reversed(dataset.cases)}
    fix = "Move one kind out, or use --where, --modality or --sequences."
    if len(kinds) == 1:
        kinds = {f"{c.survey.modality} scan": c.name for c in dataset.cases if c.survey.modality}
        fix = "Choose one, as with --where modality=CT."
    if len(kinds) > 1:
        examples = listed((f"{name} is a {kind}" for kind, name in kinds.items()), 3)
        message = f"One model cannot learn from all of {dataset.root}: {examples}. {fix}"
        yield Problem("", "mixed scans", message, "stops")


def _labels(dataset: Dataset) -> Iterator[Problem]:
    labels = dataset.labels
    if labels is None:
        return
    planned = any(d.for_planning for case in dataset.cases for d in case.entry.drawings)
    if planned and len(labels.names) > 1 and not labels.chosen:
        message = (
            f"The structure sets in {dataset.root} hold {listed(labels.names, 40)}. "
            "Choose what to learn with --labels."
        )
        yield Problem("", "labels not chosen", message, "stops")
    elif reason := too_many(dataset.root, labels):
        yield Problem("", "too many labels", reason, "stops")


def _classes(dataset: Dataset) -> Iterator[Problem]:
    if not dataset.classes:
        return
    groups = {(case.entry.facts.label, case.group) for case in dataset.cases}
    lonely = [name for name, count in Counter(name for name, _ in groups).items() if count == 1]
    if any(case.survey.is_volume for case in dataset.cases):
        yield Problem(
            "", "mixed scans", "Only pictures can be classified. Move the volumes out.", "stops"
        )
    elif not 2 <= len(dataset.classes) <= MAX_LABELS:
        message = f"{dataset.root} has the classes {listed(dataset.classes)}. "
        message += f"From 2 to {MAX_LABELS} are needed."
        yield Problem("", "too few classes", message, "stops")
    elif lonely:
        message = (
            f"All of the class {lonely[0]} is one patient, whom a model would learn instead. "
            f"Add cases, or leave it out with --label-map '{lonely[0]}=ignore'."
        )
        yield Problem("", "too few classes", message, "stops")


def _undrawn(dataset: Dataset) -> Iterator[Problem]:
    labels = dataset.labels
    if labels is None or dataset.choices.undrawn:
        return
    skipping = [case.name for case in dataset.cases if labels.among(case.survey.skipping)]
    drawn = sum(case.survey.is_volume and not case.normal for case in dataset.cases)
    loops: dict[Path, list[Case]] = defaultdict(list)
    for case in dataset.cases:
        if case.entry.source.is_frame:
            loops[case.entry.source.path].append(case)
    for loop, frames in loops.items():
        outlined = sum(not frame.normal for frame in frames)
        drawn += bool(outlined)
        skipping += [loop.name] if 0 < outlined <= len(frames) / 3 else []
    if skipping:
        message = (
            f"Only some slices or frames seem drawn on in {listed(skipping, 3)}, and the others "
            "would be learnt as empty. Say which they are: --undrawn unlabelled or --undrawn empty."
        )
        yield Problem(
            "", "undrawn slices", message, "stops" if 3 * len(skipping) > drawn else "note"
        )


def _leaks(dataset: Dataset, split: PathLike | None) -> Iterator[Problem]:
    given = given_sides(dataset, split)
    if given is None:
        return
    for one, other in parted_patients(dataset.cases, given.sides):
        message = (
            f"{given.origin} puts one patient on two sides: {one.name} in {given.sides[one.name]} "
            f"and {other.name} in {given.sides[other.name]}. Move one of them, or use --split auto."
        )
        yield Problem(other.name, "patient on both sides", message, "stops")
    for group in dataset.duplicate_groups():
        sides = {given.sides[case.name]: case.name for case in group if case.name in given.sides}
        if len(sides) > 1:
            places = " and ".join(f"{name} in {side}" for side, name in sides.items())
            message = f"One picture is on two sides: {places}. The held-out copy is not scored."
            yield Problem(group[0].name, "copy on both sides", message, "note")


def _copies(dataset: Dataset) -> Iterator[Problem]:
    groups = dataset.duplicate_groups()
    for group in groups:
        classes = {case.entry.facts.label: case.name for case in group if case.entry.facts.label}
        if len(classes) > 1:
            places = " and ".join(f"{name} is {label}" for label, name in classes.items())
            message = f"One picture is under two classes: {places}. Remove the wrong one."
            yield Problem(group[0].name, "copies under two classes", message, "note")
    if groups:
        message = (
            f"{counted(len(groups), 'group')} of copies found, each kept on one side, such as "
            f"{listed((case.name for case in groups[0]), 3)}."
        )
        yield Problem("", "copies", message, "note")


def _empty(dataset: Dataset) -> Iterator[Problem]:
    cases = (case for case in dataset.cases if not case.entry.source.is_frame)
    if names := [case.name for case in cases if case.normal and not case.entry.declared_normal]:
        message = (
            f"Empty masks count as normal, in {counted(len(names), 'case')}: {listed(names, 3)}."
        )
        yield Problem(names[0], "empty mask", message, "note")


def _imbalance(cases: Sequence[Case]) -> Iterator[Problem]:
    counts = Counter(filter(None, (case.entry.facts.label for case in cases))).most_common()
    if counts and counts[0][1] >= _IMBALANCE * counts[-1][1]:
        (common, most), (rare, least) = counts[0], counts[-1]
        message = (
            f"The classes are uneven: {counted(most, 'case')} of {common}, {least:,} of {rare}."
        )
        yield Problem("", "class imbalance", message, "note")
