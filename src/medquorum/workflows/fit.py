"""`panel fit`: weigh a panel's members on this site's own labelled cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, check_writable
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, some
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.dataset import Case, Dataset, cohort_of
from medquorum.datasets.folds import share_of
from medquorum.datasets.label_map import LabelMap
from medquorum.datasets.options import Options
from medquorum.datasets.splits import split_of
from medquorum.models.model import Model, load_model
from medquorum.models.opinion import Opinion
from medquorum.panels.alignment import align
from medquorum.panels.exams import ClassExam, Exam, OutlineExam, Sheet
from medquorum.panels.fit import FILE, Fit, Thresholds, store_fit
from medquorum.panels.fitting import Contribution, Fitter
from medquorum.panels.membership import admitted
from medquorum.panels.panel import Panel
from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan
from medquorum.workflows.contenders import labelled_for, matched
from medquorum.workflows.scoring import each_scored

_LEAST, _ENOUGH = 4, 20
_MOST_PICTURES, _MOST_VOLUMES = 300, 24


@dataclass(frozen=True)
class Fitting:
    """`before` and `after` are the panel's `measure` on the very cases that it was fitted on."""

    cases: int
    measure: str
    before: float
    after: float
    members: list[Contribution]
    thresholds: Thresholds
    problems: list[Problem]


def panel_fit(
    panel: PathLike,
    data: PathLike,
    *,
    positive: str | None = None,
    sensitivity: float | None = None,
    where: Where = (),
    split: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Fitting:
    """Set the members' weights and the panel's thresholds, and keep them in the panel folder."""
    folder = Path(panel)
    if not folder.is_dir():
        raise MedquorumError(f"There is no panel folder at {folder}. Make one with: panel add")
    check_writable(folder / FILE)
    found, _, notes = admitted(folder, lambda file: load_model(file, 1), fitted=False)
    members = list({member.id: member for member in reversed(found)}.values())[::-1]
    unfitted = Panel(members, label_map=LabelMap.of(options.get("label_map")))
    if (positive or sensitivity is not None) and unfitted.task != "classify":
        raise MedquorumError("--positive and --sensitivity are for classes. Leave them out.")
    for note in notes:
        progress.say(note)
    dataset = labelled_for(unfitted, Path(data), where, split, options, progress)
    dataset, scored = matched(dataset, unfitted)
    cases = _cases(dataset, members, split, progress)
    exam, cases, failures = _examined(dataset, cases, members, scored.label_map, progress)

    progress.update("Fitting", 0)
    fitter = Fitter(exam, members, [case.group for case in cases])
    weights = fitter.weights()
    seats = fitter.seats(weights)
    promised = (members[place].card.sensitivity for place in seats)
    if sensitivity is None:
        sensitivity = max(filter(None, promised), default=None)
    if isinstance(exam, ClassExam) and sensitivity is not None:
        about = dataset.positive(positive or unfitted.positive)
        if about is None or about not in dataset.class_numbers(cases) or not 0 < sensitivity <= 1:
            raise MedquorumError(
                "--sensitivity takes a share such as 0.95, and needs cases of a --positive class."
            )
        thresholds = exam.for_sensitivity(seats, dataset.classes[about], sensitivity)
    else:
        thresholds = fitter.thresholds(weights)

    fit = Fit(
        weights={member.id: weight for member, weight in zip(members, weights, strict=True)},
        voters=[members[place].id for place in seats],
        thresholds=thresholds,
        cases=cohort_of(cases),
    )
    ledger.record_use(fit.id, ledger.Use(watched=cases))
    store_fit(folder, fit)
    return Fitting(
        len(cases),
        exam.measure,
        float(fitter.marks([1] * len(members)).mean()),
        float(fitter.marks(weights, thresholds).mean()),
        fitter.parts(weights, thresholds),
        thresholds,
        dataset.left_out + failures,
    )


def _cases(
    dataset: Dataset, members: Sequence[Model], split: PathLike | None, progress: Progress
) -> list[Case]:
    """None that a member learnt from, which would flatter it, and no test case if possible."""
    sides = split_of(dataset, split)
    lineage = set().union(*(member.lineage for member in members))
    learnt = ledger.groups_used(lineage, dataset.everything, learnt=True)
    cases, test = (
        [case for case in own if case.group not in learnt]
        for own in (sides.validation + sides.train, sides.test)
    )
    new = len({case.group for case in cases})
    if new > 1.5 * _ENOUGH and len(cases) > 2 * len(test):
        # Other sites' members have seen none of the folder, and `evaluate` needs some of it.
        half = share_of(cases, 0.5, 0)
        cases = [case for case in cases if case.group in half]
    elif new < _ENOUGH and test:
        half = share_of(test, 0.5, 0)
        cases += [case for case in test if case.group in half]
        progress.say("Few cases are new to the members, so half of the test cases are used too.")
    if len({case.group for case in cases if not case.normal}) < _LEAST:
        raise MedquorumError(
            f"{dataset.root} has only {counted(len(cases), 'case')} to fit on that no member "
            f"learnt from. At least {_LEAST} patients are needed, not counting normal ones."
        )
    return some(cases, _MOST_VOLUMES if cases[0].survey.is_volume else _MOST_PICTURES)


def _examined(
    dataset: Dataset,
    cases: list[Case],
    members: Sequence[Model],
    label_map: LabelMap,
    progress: Progress,
) -> tuple[Exam, list[Case], list[Problem]]:
    """Every member is asked, since one that gave way to a bad successor may get its vote back."""
    alignment = align(members, label_map)

    def opinions(scan: Scan) -> list[Opinion]:
        seen, pairs = scan.imaged(), zip(members, alignment.groups, strict=True)
        return [member.opinion(seen).regrouped(groups) for member, groups in pairs]

    dataset = dataset.for_labels(alignment.labels)
    if not dataset.classes:

        def sheet(case: Case) -> Sheet:
            scan, mask = dataset.load(case)
            return Sheet.of(scan, mask, opinions(scan), case.normal)

        sheets, failures = each_scored(sheet, cases, progress)
        return OutlineExam([own for _, own in sheets]), [case for case, _ in sheets], failures

    def shares(case: Case) -> list[tuple[Array, Array]]:
        return [(each.probabilities, each.cutoffs) for each in opinions(case.entry.scan())]

    answers, failures = each_scored(shares, cases, progress)
    cases = [case for case, _ in answers]
    truth = dataset.class_numbers(cases)
    if len(set(truth.tolist())) < 2:
        raise MedquorumError(f"The cases to fit on in {dataset.root} are of one class. Add others.")
    probabilities, cutoffs = np.array([own for _, own in answers]).transpose(2, 1, 0, 3)
    return ClassExam(alignment.labels, truth, probabilities, cutoffs[:, 0]), cases, failures
