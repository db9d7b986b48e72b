"""Unlabelled scans with a panel's answers in place of labels."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.datasets.labels import Labels
from medquorum.models.model import Model
from medquorum.models.steps import Gate, Recognise
from medquorum.panels.fusion import presence_odds
from medquorum.panels.panel import Panel
from medquorum.scans.grid import Array
from medquorum.scans.scan import Mask, Scan

# Log-odds at which the panel's guess at an outline is still worth learning.
_WORTH_DRAWING = -4
_CONTINUED = ("quick", "thorough", "lungs")


@dataclass(frozen=True)
class Answer:
    """`odds` are a classifier's for each class, or a gate's for each label.

    `mask` is the panel's own. `guess` also outlines what its gate only just turned down.
    Both are compressed, since a folder of volumes would not fit in memory.
    """

    found: list[str]
    odds: Array | None
    mask: bytes = b""
    guess: bytes = b""
    cutoffs: Array | None = None


@dataclass(frozen=True)
class Taught(Dataset):
    panel: Panel
    answers: Mapping[str, Answer]

    def load(self, case: Case) -> tuple[Scan, Mask]:
        scan = case.entry.scan()
        return scan, Mask(unpacked(self.answers[case.name].mask, scan), scan.grid)


def unpacked(mask: bytes, scan: Scan) -> Array:
    return np.frombuffer(bytearray(zlib.decompress(mask)), np.uint8).reshape(scan.grid.shape)


def lead_judge(panel: Panel) -> Model | None:
    """The member that knows most about normal scans."""

    def standing(member: Model) -> tuple[float, float]:
        count = member.card.trained_on
        gate = member.card.step(Gate)
        say = max(gate.say) * panel.weights[member.id] if gate else 0
        return round(say, 1), count.normal / max(count.cases, 1) if count else 0

    return max((m for m in panel.members if m.card.step(Gate)), key=standing, default=None)


def head_start(panel: Panel, recipe: str | None) -> Model | None:
    """The member that a new model, of this recipe or any, had best start from."""
    judge = lead_judge(panel)
    for member in sorted(panel.members, key=lambda m: (m is not judge, -panel.weights[m.id])):
        run = member.card.run
        if (
            run
            and run.recipe == (recipe or run.recipe) in _CONTINUED
            and member.card.labels == panel.labels
        ):
            return member
    return None


def caution_of(judge: Model) -> float:
    gate = judge.card.step(Gate)
    return gate.caution if gate and judge.card.step(Recognise) else 0


def answer(panel: Panel, scan: Scan, *, force: bool = False) -> Answer:
    if panel.task == "classify":
        verdict = panel.classify(scan, force=force)
        odds = np.log(verdict.shares / verdict.cutoffs)
        return Answer([verdict.label], odds - odds.mean(), cutoffs=verdict.cutoffs)
    result = panel.outline(scan, force=force)
    mask = zlib.compress(result.mask.labels.tobytes(), 1)
    judge, gated = lead_judge(panel), presence_odds(result.opinions)
    if judge is None or gated is None:
        return Answer(result.labels_found(), None, mask)
    guess = mask
    if ((gated > _WORTH_DRAWING) & (gated < 0)).any():
        lenient = panel.vote(scan, [o.leaning(-_WORTH_DRAWING) for o in result.opinions])
        guess = zlib.compress(lenient.mask.labels.tobytes(), 1)
    # The pupil takes over the judge's caution on strange scans, and so must not learn it too.
    strangeness = 1 - result.opinions[panel.members.index(judge)].familiarity
    return Answer(result.labels_found(), gated - caution_of(judge) * strangeness, mask, guess)


def taught(dataset: Dataset, panel: Panel, cases: Sequence[Case], progress: Progress) -> Taught:
    """The dataset with only those of the cases that the panel is for."""

    def attempt(case: Case) -> Answer | Problem:
        try:
            return answer(panel, case.entry.scan())
        except MedquorumError as error:
            return Problem(case.name, "refused", explain(error))

    answers, answered, problems = {}, [], list(dataset.problems)
    outcomes = progress.over("Asking the panel", each_case(attempt, cases), len(cases))
    for outcome, case in zip(outcomes, cases, strict=True):
        if isinstance(outcome, Problem):
            problems.append(outcome)
            continue
        answers[case.name] = outcome
        if panel.task == "classify":
            facts = replace(case.entry.facts, label=outcome.found[0])
            answered.append(replace(case, entry=replace(case.entry, facts=facts)))
        else:
            survey = replace(case.survey, regions=outcome.found)
            answered.append(replace(case, survey=survey, normal=not outcome.found))
    numbers = {name: number for number, name in enumerate(panel.labels, 1)}
    labelled = (
        {"classes": panel.labels}
        if panel.task == "classify"
        else {"labels": Labels(panel.labels, numbers)}
    )
    fields: dict[str, Any] = vars(dataset) | labelled | {"cases": answered, "problems": problems}
    return Taught(**fields, panel=panel, answers=answers)
