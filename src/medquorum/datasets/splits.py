"""Which cases train a model, which watch its training, and which score it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.text import counted
from medquorum.datasets.dataset import Case, Dataset
from medquorum.datasets.folders import side_of
from medquorum.datasets.folds import share_of
from medquorum.datasets.ledger import ledger
from medquorum.datasets.name_index import NameIndex
from medquorum.datasets.sheets import read_sheets
from medquorum.datasets.tables import join

SHARES = {"train": 0.75, "validation": 0.10, "test": 0.15}
MIN_GROUPS = 5

AUTOMATIC = "auto"


@dataclass(frozen=True)
class Split:
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, cases: Sequence[Case], sides: Mapping[str, str], notes: list[str]) -> "Split":
        train, validation, test = ([c for c in cases if sides.get(c.name) == s] for s in SHARES)
        return cls(train, validation, test, notes)


def training_split(dataset: Dataset, split_by: PathLike | None) -> Split:
    """The user's split, or else the lasting one, checked to be enough to train and score on."""
    given = given_sides(dataset, split_by)
    groups = len({case.group for case in dataset.cases})
    if groups < MIN_GROUPS and given is None:
        raise MedquorumError(
            f"{dataset.root} has too few cases to split: {counted(len(dataset.cases), 'case')} "
            f"from {groups} distinct patients or pictures. At least {MIN_GROUPS} are needed."
        )
    split = lasting_split(dataset) if given is None else given_split(dataset, given)
    if all(case.normal for case in split.train):
        raise MedquorumError(
            f"No training case in {dataset.root} has an outline. Check the masks, or add cases."
        )
    if absent := {c.entry.facts.label for c in dataset.cases if dataset.classes} - {
        c.entry.facts.label for c in split.train
    }:
        raise MedquorumError(
            f"No training case in {dataset.root} is {absent.pop()}. Add cases, or change --split."
        )
    if dataset.classes and not split.validation:
        # Probabilities are calibrated on them.
        watched = share_of(split.train, SHARES["validation"], 0)
        train, validation = (
            [c for c in split.train if (c.group in watched) == w] for w in (False, True)
        )
        split = replace(split, train=train, validation=validation)
    if not split.test:
        raise MedquorumError(
            f"{dataset.root} has too few cases to split: none is on the test side. "
            "Add cases, or mark some as test with --split."
        )
    return split


def split_of(dataset: Dataset, split_by: PathLike | None) -> Split:
    """The user's split, or else the lasting one."""
    given = given_sides(dataset, split_by)
    return lasting_split(dataset) if given is None else given_split(dataset, given)


def lasting_split(dataset: Dataset) -> Split:
    """Groups keep the side that they were once given; new ones go where most are lacking."""
    members: dict[int, list[Case]] = defaultdict(list)
    for case in sorted(dataset.everything, key=lambda case: case.survey.digest):
        members[case.group].append(case)
    sides: dict[str, str] = {}
    notes = []
    # Normal cases are few and precious, so they are shared out on their own, as each class is.
    totals: dict[object, Counter[str]] = defaultdict(Counter)

    with ledger() as book:
        book.execute("BEGIN IMMEDIATE")

        query = "SELECT side FROM sides WHERE key = ?"
        recorded = [
            ({s for c in group for key in c.keys for (s,) in book.execute(query, [key])}, group)
            for group in members.values()
        ]
        # When a new picture joins two groups, nothing that was trained on may become a test.
        known = [(next((s for s in SHARES if s in own), None), group) for own, group in recorded]
        tested = sum(len(group) for side, group in known if side in ("test", None))
        if any(len(own) > 1 for own, _ in recorded) and tested < SHARES["test"] / 2 * len(
            dataset.everything
        ):
            # Scores stay honest, since each model's own cases are on record.
            known = [(None, group) for _, group in known]
            notes.append("The split is new: the earlier one had these patients on several sides.")
        for side, group in sorted(known, key=lambda pair: pair[0] is None):
            labels = Counter(case.entry.facts.label for case in group if dataset.classes)
            tally = totals[
                max(labels, key=labels.__getitem__, default=all(c.normal for c in group))
            ]
            due = tally.total() + len(group)
            side = side or max(SHARES, key=lambda s: SHARES[s] * due - tally[s])
            tally[side] += len(group)
            sides |= {case.name: side for case in group}
            rows = [(key, side) for case in group for key in case.keys]
            book.executemany("INSERT OR REPLACE INTO sides VALUES (?, ?)", rows)
    return Split.of(dataset.cases, sides, notes)


@dataclass(frozen=True)
class GivenSides:
    """Sides by the names of the cases, and in words what gave them."""

    sides: dict[str, str]
    origin: str


def given_sides(dataset: Dataset, given: PathLike | None) -> GivenSides | None:
    """From a table, from a column of the dataset's table, or from train/ and test/ folders."""
    if given is None:
        sides = {c.name: c.entry.facts.side for c in dataset.cases if c.entry.facts.side}
        present = set(sides.values())
        if "train" not in present or len(present) < 2:
            return None
        if "test" not in present:
            sides = {name: side.replace("validation", "test") for name, side in sides.items()}
        return GivenSides(sides, f"The split in the folders of {dataset.root}")
    if str(given) == AUTOMATIC:
        return None
    sides = {}
    for name, word in _side_words(dataset, given).items():
        if not (side := side_of(word)):
            raise MedquorumError(f"{given} puts {name} in {word!r}. Use train, validation or test.")
        sides[name] = side
    return GivenSides(sides, str(given))


def parted_patients(cases: Sequence[Case], sides: Mapping[str, str]) -> list[tuple[Case, Case]]:
    """Two cases of each patient who is on two sides."""
    first: dict[str, Case] = {}
    parted = {}
    for case in cases:
        if (patient := case.entry.facts.patient) and case.name in sides:
            other = first.setdefault(patient, case)
            if sides[other.name] != sides[case.name]:
                parted[patient] = other, case
    return list(parted.values())


def given_split(dataset: Dataset, given: GivenSides) -> Split:
    """The given split, less any held-out case that is tied to an earlier side."""
    sides = given.sides
    cases = [case for case in dataset.cases if case.name in sides]
    notes = []
    if unlisted := len(dataset.cases) - len(cases):
        notes.append(f"Left out {counted(unlisted, 'case')} to which the split gives no side.")
    earliest = {c.group: side for side in reversed(SHARES) for c in cases if sides[c.name] == side}
    clean = [case for case in cases if earliest[case.group] == sides[case.name]]
    if leaked := len(cases) - len(clean):
        notes.append(f"Left out {counted(leaked, 'held-out case')} with a copy on another side.")
    return Split.of(clean, sides, notes)


def _side_words(dataset: Dataset, given: PathLike) -> dict[str, str]:
    table = Path(given)
    if not table.is_file():
        words = {c.name: word for c in dataset.cases if (word := c.entry.cell(str(given)))}
        if not words:
            raise MedquorumError(f"--split {given} is neither a file nor a column of the table.")
        return words
    index = NameIndex(case.name for case in dataset.everything)
    for sheet in read_sheets(table):
        rows = join(table, sheet, index)
        fits = Counter(c for row in rows.values() for c, v in row.items() if side_of(v))
        if len(fits) > 1 and len({count for _, count in fits.most_common(2)}) == 1:
            raise MedquorumError(f"{table} has several columns of sides. Keep one of them.")
        if fits:
            column = fits.most_common(1)[0][0]
            if torn := [name for name, row in rows.items() if row.get(column) is None]:
                raise MedquorumError(f"{table} gives {torn[0]} no single side. Give it one.")
            return {name: row[column] for name, row in rows.items() if row[column]}
    raise MedquorumError(
        f"{table} needs a column of picture names from {dataset.root} and a column that says "
        "train, validation or test."
    )
