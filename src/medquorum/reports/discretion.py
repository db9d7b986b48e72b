"""Which scores may leave a site: none that is about a few patients, even by subtraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from medquorum.datasets.label_map import label_key
from medquorum.metrics.statistics import Estimate
from medquorum.models.card import as_name
from medquorum.reports.evaluation import Scores, Subgroup

Rows = Sequence[Mapping[str, Any]]

LEAST_PATIENTS = 5

# For a subgroup to be named at all.
_LEAST_IN_SUBGROUP = 10
# Whether a rate is about the positive cases, or about the others.
_ONE_SIDED = {"sensitivity": True, "fnr": True, "specificity": False, "fpr": False}


@dataclass(frozen=True)
class Discretion:
    positive: str | None

    def shared(self, scores: Scores, rows: Rows) -> Scores:
        """Each with the number of cases that it is really about."""
        found = {}
        for metric, own in scores.items():
            if (parts := self._parts(metric, rows)) and not _too_few(parts):
                count = own["n"] if metric == "lesions_missed" else sum(map(len, parts))
                found[as_name(metric)] = Estimate(
                    mean=own["mean"], low=own["low"], high=own["high"], n=count
                )
        return found

    def subgroups(
        self, column: Sequence[Subgroup], rows: Rows, names: Mapping[str, str]
    ) -> list[Subgroup]:
        """What is held back of a column must be about enough patients together, too."""
        members = {e.value: [r for r in rows if names[r["scan"]] == e.value] for e in column}
        told = {
            each.value: self.shared(each.scores, members[each.value])
            for each in sorted(column, key=lambda each: each.draws)
            if each.draws >= _LEAST_IN_SUBGROUP
        }
        for metric in {metric for scores in told.values() for metric in scores}:
            for smallest in told.values():
                hidden = [row for row in rows if metric not in told.get(names[row["scan"]], ())]
                if _too_few(self._parts(metric, hidden)):
                    smallest.pop(metric, None)
        return [replace(each, scores=told[each.value]) for each in column if told.get(each.value)]

    def _parts(self, metric: str, rows: Rows) -> list[Rows]:
        """The kinds of case that a score is made from."""
        if not rows or "class" not in rows[0]:
            name = "dice" if metric == "lesions_missed" else metric
            return list(filter(None, [[row for row in rows if name in row]]))
        classes: dict[object, list[Mapping[str, Any]]] = {}
        for row in rows:
            key = label_key(row["class"])
            classes.setdefault(
                key == label_key(self.positive) if self.positive else key, []
            ).append(row)
        if self.positive and metric in _ONE_SIDED:
            return list(filter(None, [classes.get(_ONE_SIDED[metric])]))
        return list(classes.values())


def _too_few(parts: Sequence[Rows]) -> bool:
    return any(len({row["group"] for row in part}) < LEAST_PATIENTS for part in parts)
