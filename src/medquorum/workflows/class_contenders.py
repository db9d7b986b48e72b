"""Whose classes `evaluate` scores: a panel with its members, or a table made elsewhere."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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

_PREDICTED = re.compile(r"(y|model)?(pred|predicted|prediction|output|answer)s?(label|class)?")
_SHARE = re.compile(r"probability[ _]+(.+)", re.IGNORECASE)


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

    def plain(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return vars(self) | {
            "vote": (self.vote[0], _as_text(self.vote[1])),
            "cutoffs": _as_text(self.cutoffs),
            "parts": [(p.start, p.stop, v[0], _as_text(v[1])) for p, v in self.parts.items()],
            "features": None if self.features is None else _as_text(self.features),
        }

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Call":
        fields: dict[str, Any] = stored | {
            "vote": (stored["vote"][0], _as_array(stored["vote"][1])),
            "cutoffs": _as_array(stored["cutoffs"]),
            "parts": {range(*ends): (n, _as_array(own)) for *ends, n, own in stored["parts"]},
            "features": stored["features"] and _as_array(stored["features"]),
        }
        return cls(**fields)


def _as_text(values: Array) -> list[str]:
    return [values.dtype.str, values.tobytes().hex()]


def _as_array(text: Sequence[str]) -> Array:
    return np.frombuffer(bytearray.fromhex(text[1]), text[0])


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
            opinions = [verdict.opinions[n] for n in places]
            whole = len(places) == len(verdict.opinions)
            part = verdict if whole else replace(verdict, opinions=opinions, adjustment=1.0)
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
    """A row for each picture, with its class and perhaps a `probability CLASS` for each class.

    `dataset` is the one given, with any further classes that the table could have answered.
    """

    members: Sequence[range] = ()
    growth: Sequence[range] = ()

    def __init__(self, path: Path, cases: Sequence[Case], dataset: Dataset) -> None:
        self._table = table = path / "results.csv" if path.is_dir() else path
        index = NameIndex(case.name for case in dataset.everything)
        rows = {
            n: row for sheet in read_sheets(table) for n, row in join(table, sheet, index).items()
        }
        self._rows = {case.name: rows[case.name] for case in cases if case.name in rows}
        self._renamed = dataset.choices.label_map.new_name
        titles = list(dict.fromkeys(title for row in self._rows.values() for title in row))
        self._shares = {
            t: self._renamed(found[1]) for t in titles if (found := _SHARE.fullmatch(t))
        }
        known = [*dataset.classes, *self._shares.values()]
        known += [name for case in dataset.everything if (name := case.entry.facts.label)]
        spellings = {label_key(name): name for name in reversed(known)}
        self._labels = self._column(self._answer_title(titles, spellings, cases[0]))
        for name, label in self._labels.items():
            if label_key(label) not in spellings:
                raise MedquorumError(
                    f"Table {table} gives {name} the class {label!r}. "
                    f"Give it one of: {listed(dataset.classes)}."
                )
        used = [*dataset.classes, *self._shares.values(), *self._labels.values()]
        self._places = {key: n for n, key in enumerate(dict.fromkeys(map(label_key, used)))}
        self.dataset = dataset.for_labels([spellings[key] for key in self._places])
        stated = set(map(label_key, self._shares.values()))
        self._unstated = [place for key, place in self._places.items() if key not in stated]
        # The classes' probabilities add up to 1, so one may be left out.
        self.has_probabilities = bool(stated) and len(self._unstated) <= 1

    def call(self, case: Case) -> Call:
        if not (label := self._labels.get(case.name)):
            raise MedquorumError(f"Table {self._table} gives {case.name} no single class. Add it.")
        place, count = self._places[label_key(label)], len(self._places)
        shares = self._stated(case) if self.has_probabilities else np.eye(count)[place]
        return Call((place, shares), np.ones(count), {})

    def picture(self, case: Case) -> Array:
        return case.entry.scan().as_8bit(3)

    def _column(self, title: str) -> dict[str, str]:
        # results.csv puts an apostrophe before what a spreadsheet would take for a formula.
        cells = ((name, row.get(title, "").removeprefix("'")) for name, row in self._rows.items())
        return {name: self._renamed(cell) for name, cell in cells if cell}

    def _answer_title(self, titles: Sequence[str], keys: Collection[str], example: Case) -> str:
        """Where a table also holds the truth, only a title can tell which column is which."""

        def holds_classes(title: str) -> bool:
            own = set(map(label_key, self._column(title).values()))
            is_number = title.casefold().startswith(("probability", "agreement"))
            return bool(own) and not is_number and (plain(title) == "label" or own <= set(keys))

        predicted = [title for title in titles if _PREDICTED.fullmatch(plain(title))]
        if len(found := predicted or list(filter(holds_classes, titles))) != 1:
            raise MedquorumError(
                f"Table {self._table} needs a column that names the pictures, such as "
                f"{example.name}, and one column of answers. Give that the title 'prediction'."
            )
        return found[0]

    def _stated(self, case: Case) -> Array:
        row, shares = self._rows[case.name], np.zeros(len(self._places))
        for column, name in self._shares.items():
            number = re.fullmatch(r"\d*[.,]?\d+(e-?\d+)?", row.get(column, "").lower())
            shares[self._places[label_key(name)]] += (
                float(number[0].replace(",", ".")) if number else np.nan
            )
        shares[self._unstated] = max(0, 1 - shares.sum())
        if not abs(shares.sum() - 1) < 0.02:
            raise MedquorumError(
                f"Table {self._table} gives {case.name} probabilities that are not shares of 1. "
                "Write numbers such as 0.85."
            )
        return np.asarray(shares / shares.sum())
