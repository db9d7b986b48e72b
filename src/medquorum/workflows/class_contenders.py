"""Whose classes `evaluate` scores: a panel with its members, or a table made elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.datasets.dataset import Case, Dataset
from medquorum.datasets.label_map import label_key
from medquorum.datasets.name_index import NameIndex
from medquorum.datasets.sheets import plain, read_sheets
from medquorum.datasets.tables import join
from medquorum.panels.panel import Panel
from medquorum.scans.grid import Array

# A class's place, and each class's probability.
Vote = tuple[int, Array]

_ANSWER_COLUMNS = ("prediction", "predicted", "predictedlabel", "predictedclass", "label", "class")


@dataclass(frozen=True)
class Call:
    """One case's answer. `parts` has the vote of each subset of members, by their places."""

    vote: Vote
    cutoffs: Array
    parts: Mapping[range, Vote]
    features: Array | None = None
    status: str | None = None
    agreement: float | None = None
    unlike: bool = False


class ClassVoting:
    has_probabilities = True

    def __init__(self, panel: Panel) -> None:
        self._panel, count = panel, len(panel.members)
        self.members = [range(n, n + 1) for n in range(count)]
        self.growth = [range(n + 1) for n in range(count)]

    def call(self, case: Case) -> Call:
        verdict = self._panel.classify(case.entry.scan(), force=True)
        parts = {}
        for places in {*self.members, *self.growth}:
            part = replace(verdict, opinions=[verdict.opinions[n] for n in places])
            parts[places] = part.winner, part.shares
        return Call(
            (verdict.winner, verdict.shares),
            verdict.cutoffs,
            parts,
            verdict.opinions[0].features,
            verdict.status,
            verdict.agreement,
            bool(verdict.unlike),
        )

    def picture(self, case: Case) -> Array:
        return self._panel.classify(case.entry.scan(), force=True).overlay()


class ClassTable:
    """A row for each picture, with its `label` and perhaps a `probability CLASS` for each class."""

    members: Sequence[range] = ()
    growth: Sequence[range] = ()

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self._table = table = path / "results.csv" if path.is_dir() else path
        self._classes = dataset.classes
        index = NameIndex(case.name for case in dataset.everything)
        self._rows = {
            name: row
            for sheet in read_sheets(table)
            for name, row in join(table, sheet, index).items()
        }
        columns = dict.fromkeys(column for row in self._rows.values() for column in row)
        answers = [c for name in _ANSWER_COLUMNS for c in columns if plain(c) == name]
        if not answers:
            raise MedquorumError(
                f"Table {table} needs a column that names the pictures, such as "
                f"{dataset.cases[0].name}, and a column label."
            )
        self._places = {label_key(name): place for place, name in enumerate(self._classes)}
        self._labels = {name: row.get(answers[0], "") for name, row in self._rows.items()}
        for name, label in self._labels.items():
            if label and label_key(label) not in self._places:
                raise MedquorumError(
                    f"Table {table} gives {name} the class {label!r}. "
                    f"Give it one of: {listed(self._classes)}."
                )
        titled = {
            label_key(column[len("probability") :].lstrip(" _")): column
            for column in columns
            if column.casefold().startswith("probability")
        }
        self._shares = [titled.get(label_key(name)) for name in self._classes]
        # The classes' probabilities add up to 1, so one may be left out.
        self.has_probabilities = self._shares.count(None) <= 1 < len(self._classes)

    def call(self, case: Case) -> Call:
        if not (label := self._labels.get(case.name)):
            raise MedquorumError(f"Table {self._table} gives {case.name} no single class. Add it.")
        place, count = self._places[label_key(label)], len(self._classes)
        shares = self._stated(case) if self.has_probabilities else np.eye(count)[place]
        return Call((place, shares), np.ones(count), {})

    def picture(self, case: Case) -> Array:
        return case.entry.scan().as_8bit(3)

    def _stated(self, case: Case) -> Array:
        row = self._rows[case.name]
        problem = MedquorumError(
            f"Table {self._table} gives {case.name} probabilities that are not shares of 1. "
            "Write numbers such as 0.85."
        )
        try:
            shares = np.array(
                [float(row.get(c, "").replace(",", ".")) if c else 0 for c in self._shares]
            )
        except ValueError:
            raise problem from None
        if None in self._shares:
            shares[self._shares.index(None)] = max(0, 1 - shares.sum())
        if not (shares.min() >= 0 and abs(shares.sum() - 1) < 0.02):
            raise problem
        return np.asarray(shares / shares.sum())
