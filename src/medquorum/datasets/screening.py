"""Cases that cannot be used as they are, each with its reason."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.text import listed
from medquorum.datasets.catalogue import Entry
from medquorum.datasets.classes import HAS_LESION
from medquorum.datasets.folders import side_of
from medquorum.datasets.labels import Labels
from medquorum.datasets.options import Choices
from medquorum.datasets.sheets import plain
from medquorum.datasets.survey import Survey
from medquorum.scans.drawings.drawing import MaskSizeError


def screen(
    entries: Sequence[Entry],
    surveys: Mapping[str, Survey | MedquorumError],
    labels: Labels | None,
    choices: Choices,
) -> tuple[set[str], list[Problem]]:
    """The names of the usable entries, and what is wrong with the others."""
    usable, problems = set(), []
    readable = [found for found in surveys.values() if isinstance(found, Survey)]
    beside = _drawn_beside(readable, labels) if labels else {}
    loops = {e.source.path for e in entries if e.drawings and e.source.is_frame}
    passed_over: Counter[str] = Counter()
    for entry in entries:
        found = surveys.get(entry.name)
        name = entry.source.name
        in_loop = entry.source.path in loops
        if isinstance(found, MaskSizeError):
            # A mask of another size may belong to another picture, and then so may the rest.
            problems.append(Problem(entry.name, "mismatched mask", str(found), "stops"))
        elif isinstance(found, MedquorumError):
            problems.append(Problem(entry.name, "unreadable", str(found)))
        elif found is None and in_loop:
            passed_over["frames that nobody drew on"] += 1
        elif found is None and _in_nnunet_test_folder(entry):
            passed_over["scans in imagesTs, which have no masks"] += 1
        elif found is None:
            message = f"{name} has no mask. Add one (empty if it is normal), or remove it."
            problems.append(Problem(entry.name, "missing mask", message))
        elif (
            labels
            and _is_undrawn(entry, found, labels, in_loop)
            and choices.undrawn == "unlabelled"
        ):
            passed_over["frames and volumes that nobody drew on"] += 1
        elif labels and (twice := [each for each in found.repeated if labels.number_of(each)]):
            files = listed(file.name for drawing in entry.drawings for file in drawing.files)
            message = f"{name} has {twice[0]} drawn in several of {files}. Keep one."
            problems.append(Problem(entry.name, "ambiguous mask", message))
        elif labels and (problem := _wrongly_empty(entry, found, labels, beside)):
            problems.append(problem)
        else:
            usable.add(entry.name)
    problems += [
        Problem("", "unlabelled", f"Passed over {what}: {count:,}.", "note")
        for what, count in passed_over.items()
    ]
    return usable, problems


def _in_nnunet_test_folder(entry: Entry) -> bool:
    folder = entry.source.path.parent.name.lower()
    return folder.startswith("images") and side_of(folder.removeprefix("images")) == "test"


def _is_undrawn(entry: Entry, found: Survey, labels: Labels, in_loop: bool) -> bool:
    sliced = in_loop or found.is_volume
    return sliced and not labels.among(found.regions) and not entry.declared_normal


def _drawn_beside(surveys: Sequence[Survey], labels: Labels) -> dict[int, set[str]]:
    """For each label, the structures that some case has as well, and so are not it."""
    beside: dict[int, set[str]] = defaultdict(set)
    for found in surveys:
        for number in labels.among(found.listed):
            beside[number].update(found.listed)
    return beside


def _wrongly_empty(
    entry: Entry, found: Survey, labels: Labels, beside: Mapping[int, set[str]]
) -> Problem | None:
    """A label that would be learnt as absent, where there is reason to think that it is not."""
    if entry.declared_normal:
        return None
    name, present = entry.source.name, labels.among(found.listed)
    if not any(drawing.partial for drawing in entry.drawings):
        label = entry.facts.label or ""
        if found.regions or entry.source.is_frame or not HAS_LESION.fullmatch(plain(label)):
            return None
        message = f"{name} is {label}, but its mask is empty. Draw it, or remove it."
        return Problem(entry.name, "empty mask", message)
    for number, label in enumerate(labels.names, 1):
        others = [r for r in found.listed if not labels.number_of(r) and r not in beside[number]]
        if number not in present and (others or not present):
            fix = f"If it is one of {listed(others, 5)}, say so with --label-map."
            message = f"{name} has no structure {label}. {fix if others else 'Draw it.'}"
            return Problem(entry.name, "missing structure", message)
    return None
