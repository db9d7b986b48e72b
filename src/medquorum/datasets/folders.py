"""What the folders above a scan say of it: its side of a split, its class, its patient."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import median

from medquorum.datasets.layouts import without_role
from medquorum.datasets.sheets import plain
from medquorum.scans.names import whole_of

PATIENT_NAME = re.compile(r"(patient|pat|pt|subject|subj|sub|case|participant|id|p)[ _-]?\d+", re.I)

_SIDES = {
    "train": r"tr|train(ing)?",
    "validation": r"val|valid|validation|dev",
    "test": r"ts|test(ing)?|holdout|heldout",
}
_GROUPING = re.compile(
    r"(fold|site|batch|part|cent(er|re)|hospital|scanner|set|ses|session|visit)[ _-]?\w{0,3}"
    r"|\d+x|(19|20)\d\d[ _.-][01]?\d([ _.-][0-3]?\d)?|[0-3]?\d[ _.-][0-3]?\d[ _.-](19|20)\d\d"
)
_CLASS_NAME = re.compile(r"(class|grade|birads|type|stage|label)\d*[a-c]?")
# With this many folders, a level is patients if their names hold numbers, or even if they do not.
_NUMBERED_PATIENTS, _NAMED_PATIENTS = 8, 20


def side_of(word: str, *, folder: bool = False) -> str | None:
    """A folder may add a year or a word such as "set", as in train2017 and Test Set."""
    tail = r"(\d{4}|set|data(set)?)?" if folder else ""
    return next(
        (s for s, own in _SIDES.items() if re.fullmatch(f"({own}){tail}", plain(word))), None
    )


@dataclass
class FolderFacts:
    """Each by the name of the scan."""

    sides: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    patients: dict[str, str] = field(default_factory=dict)


def read_folders(names: Sequence[str], series: Collection[str], *, outlined: bool) -> FolderFacts:
    """`outlined` says that the scans have masks, and so that folders need not be classes."""
    facts = FolderFacts()
    members = defaultdict(list)
    for name in names:
        # A series is a folder itself.
        parts = whole_of(name).split("/")
        members[tuple(parts if name in series else parts[:-1])].append(name)

    paths = {}
    for folders, scans in members.items():
        words = [word for word in map(without_role, folders) if word]
        sides = [side_of(word, folder=True) for word in words]
        if side := next(filter(None, reversed(sides)), None):
            facts.sides |= dict.fromkeys(scans, side)
        rest = (word for word, side in zip(words, sides, strict=True) if not side)
        paths[folders] = [word for word in rest if not _GROUPING.fullmatch(word.lower())]

    for level in range(max(map(len, paths.values()), default=0)):
        at = {scan: p[level] for key, p in paths.items() if len(p) > level for scan in members[key]}
        if 2 * len(at) < len(names):
            break
        if len(set(at.values())) < 2:
            continue
        if _are_patients(list(at.values()), outlined or bool(facts.classes)):
            surely = all(map(PATIENT_NAME.match, at.values())) and not any(
                map(PATIENT_NAME.match, facts.patients.values())
            )
            facts.patients = at if surely else facts.patients or at
        elif not facts.classes and _are_classes(list(at.values())):
            facts.classes = at
    return facts


def _are_patients(folders: list[str], need_not_be_classes: bool) -> bool:
    distinct = set(folders)
    if any(_CLASS_NAME.fullmatch(plain(name)) for name in distinct):
        return False
    if all(PATIENT_NAME.match(name) for name in distinct):
        return True
    longest_numbers = [max(map(len, re.findall(r"\d+", name)), default=0) for name in distinct]
    if min(longest_numbers) >= 3 and not all(re.fullmatch(r"(19|20)\d\d", n) for n in distinct):
        return len(distinct) >= 5 or len(distinct) == len(folders)
    enough = _NUMBERED_PATIENTS if min(longest_numbers) else _NAMED_PATIENTS
    return need_not_be_classes and (len(distinct) >= enough or len(distinct) == len(folders) >= 5)


def _are_classes(folders: list[str]) -> bool:
    sizes = Counter(map(plain, folders))
    return median(sizes.values()) > 1 and not any(re.search(r"\d{3}", name) for name in sizes)
