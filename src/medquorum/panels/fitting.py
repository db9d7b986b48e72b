"""Choosing members' weights and a panel's thresholds. Few cases may change only what they prove."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.metrics.statistics import Estimate, mean_of
from medquorum.models.model import Model
from medquorum.panels.exams import Exam, Seats
from medquorum.panels.fit import Thresholds
from medquorum.panels.membership import absences
from medquorum.scans.grid import Array

# Of the best member's skill, and in itself.
_USELESS_SHARE, _LEAST_SKILL = 0.5, 0.03
# A member's weight falls by e for each such part of the best skill that it lacks.
_FALL = 0.15
_WORTH_A_CHANGE = 0.005


@dataclass(frozen=True)
class Contribution:
    """A member's place in the fitted panel. `adds` is the panel's score less that without it."""

    name: str
    id: str
    weight: float
    alone: float
    adds: Estimate | None
    note: str


class Fitter:
    def __init__(self, exam: Exam, members: Sequence[Model], groups: Sequence[int]) -> None:
        self._exam, self._members, self._groups = exam, members, groups
        self._marked: dict[str, Array] = {}
        self._notes: dict[int, str] = {}

    def weights(self) -> list[float]:
        skills = np.array(list(in_parallel(self._exam.skill, range(len(self._members)))))
        if skills.max() < _LEAST_SKILL:
            raise MedquorumError(
                "No member does better than chance on these cases, so nothing was stored. "
                "Check that the labels belong to the scans."
            )
        useful = skills >= _USELESS_SHARE * skills.max()
        for place in np.flatnonzero(~useful).tolist():
            self._notes[place] = "its answers have little to do with the labels"
        graded = (useful * np.exp((skills / skills.max() - 1) / _FALL)).round(3).tolist()
        equal = useful.astype(float).tolist()
        gain = self.marks(graded).mean() - self.marks(equal).mean()
        weights: list[float] = graded if gain > _WORTH_A_CHANGE / 2 else equal

        while True:
            # Without a member, those that it was made from get their votes back.
            spare = (n for n in self.seats(weights) if self.seats(_with(weights, n, 0)))
            places = list(filter(self._exam.can_judge, spare))
            worst = max(places, key=lambda n: self.marks(_with(weights, n, 0)).mean(), default=None)
            if worst is None or not self._proves(self.marks(_with(weights, worst, 0)), weights):
                break
            weights = _with(weights, worst, 0)
            self._notes[worst] = "the panel does better without it"
        return [round(weight / max(weights), 3) for weight in weights]

    def thresholds(self, weights: list[float]) -> Thresholds:
        best = Thresholds()
        for changes in self._exam.adjustments(self.seats(weights)):
            tried = [
                Thresholds(**vars(best) | c | {"cutoffs": best.cutoffs | c.get("cutoffs", {})})
                for c in changes
            ]
            found = max(tried, key=lambda each: self.marks(weights, each).mean(), default=best)
            best = found if self._proves(self.marks(weights, found), weights, best) else best
        return best

    def parts(self, weights: list[float], thresholds: Thresholds) -> list[Contribution]:
        seats, absent = self.seats(weights), absences(self._members, self._by_id(weights))

        def part(place: int) -> Contribution:
            member, adds = self._members[place], None
            pair = [_with(weights, place, own) for own in (weights[place] or 1, 0)]
            with_it, without = map(self.seats, pair)
            if without and with_it != without:
                gains = self.marks(pair[0], thresholds) - self.marks(pair[1], thresholds)
                adds = mean_of(gains.tolist(), self._groups)
            alone = float(self._exam.marks({place: 1}, Thresholds()).mean())
            note = self._notes.get(place) or absent.get(place, "")
            return Contribution(member.name, member.id, seats.get(place, 0), alone, adds, note)

        return list(map(part, range(len(weights))))

    def seats(self, weights: Sequence[float]) -> Seats:
        absent = absences(self._members, self._by_id(weights))
        return {place: weight for place, weight in enumerate(weights) if place not in absent}

    def marks(self, weights: Sequence[float], thresholds: Thresholds | None = None) -> Array:
        trial = self.seats(weights), thresholds or Thresholds()
        if (key := repr(trial)) not in self._marked:
            self._marked[key] = self._exam.marks(*trial)
        return self._marked[key]

    def _proves(self, marks: Array, weights: list[float], before: Thresholds | None = None) -> bool:
        gain = mean_of((marks - self.marks(weights, before)).tolist(), self._groups)
        return gain["mean"] > _WORTH_A_CHANGE and (gain["low"] or 0) > 0

    def _by_id(self, weights: Sequence[float]) -> dict[str, float]:
        return {member.id: weight for member, weight in zip(self._members, weights, strict=True)}


def _with(weights: Sequence[float], place: int, weight: float) -> list[float]:
    return [weight if n == place else own for n, own in enumerate(weights)]
