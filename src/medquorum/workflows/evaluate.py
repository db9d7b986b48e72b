"""`evaluate`: score a panel, or answers made elsewhere, on cases that no member has used."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.machine import reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, listed
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.dataset import Case, Dataset, cohort_of, open_dataset, patients_in
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.own_files import REPORT, SUMMARY
from medquorum.datasets.splits import AUTOMATIC, given_sides, given_split
from medquorum.panels.folder import is_model
from medquorum.panels.panel import Models, Panel, load
from medquorum.reports.evaluation import Against, Evaluation, Member, Scores, write_report
from medquorum.reports.page import check_replaceable
from medquorum.reports.summary import summary_of, write_summary
from medquorum.workflows.breakdown import differences, groups_by, subgroups
from medquorum.workflows.class_contenders import ClassTable, ClassVoting
from medquorum.workflows.class_scoring import score_classes
from medquorum.workflows.contenders import (
    MaskFolder,
    Voting,
    check_scorable,
    holds_classes,
    matched,
)
from medquorum.workflows.outline_scoring import score_outlines
from medquorum.workflows.score_cache import open_score_cache
from medquorum.workflows.scoring import Scorer, Scoring
from medquorum.workflows.spreading import Ray, ray_address, spreading

# A panel, or where its answers lie.
Side = Panel | Path


def evaluate(
    data: PathLike,
    models: Models | None = None,
    output: PathLike | None = None,
    *,
    predictions: PathLike | None = None,
    against: Panel | PathLike | None = None,
    by: str | Sequence[str] = (),
    share: bool = False,
    fusion: str | None = None,
    positive: str | None = None,
    where: Where = (),
    split: PathLike | None = None,
    ray: Ray = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Evaluation:
    """Score on each scan's own grid. With `output`, write the report there too, and resume.

    `against` is a model, or answers like `predictions`. `by` names columns to form subgroups by.
    `share` adds a signed summary to the report.
    """
    if (models is None) == (predictions is None):
        raise MedquorumError("Give either a model with -m, or masks or classes with --predictions.")
    folder, address = Path(output) if output else None, ray_address(ray)
    if folder:
        check_replaceable(*(folder / name for name in (*REPORT, *[SUMMARY] * share)))
    elif share:
        raise MedquorumError("A summary is written beside the report. Give an output folder.")
    loaded = partial(load, threads=1, label_map=options.get("label_map"), progress=progress)
    own: Side = Path(predictions or "") if models is None else loaded(models, fusion)
    rival: Side | None = None
    if against is not None:
        rival = (
            loaded(against)
            if isinstance(against, Panel) or is_model(Path(against))
            else Path(against)
        )
    sides = [own] if rival is None else [own, rival]
    panel = own if isinstance(own, Panel) else None
    panels = [side for side in sides if isinstance(side, Panel)]
    reuse_freed_memory()

    dataset = _opened(Path(data), sides, where, Choices.of(options), progress)
    check_scorable(dataset, split)
    given = given_sides(dataset, split or AUTOMATIC)
    asked = given_split(dataset, given).test if given else dataset.cases
    if not asked:
        raise MedquorumError(f"{split} marks no case as test. Mark some, or leave out --split.")
    lineage = set().union(*(each.lineage for each in panels))
    used = ledger.groups_used(lineage, dataset.everything) if panels else set()
    cases = [case for case in asked if case.group not in used]
    seen = list(dict.fromkeys(n for p in panels for m in p.members for n in m.card.public_sets))
    if not cases:
        users = "the members or their fit" if any(each.fits for each in panels) else "the members"
        raise MedquorumError(
            f"No case in {data} is held out: {users} used all {counted(len(asked), 'case')} "
            "asked for, or copies of them. "
            + (f"They have seen {listed(seen)}. " if seen else "")
            + "Evaluate on other cases."
        )
    columns = {
        name: groups_by(dataset, cases, name) for name in ([by] if isinstance(by, str) else by)
    }
    positive = positive or next((each.positive for each in panels), None)
    with spreading(address, [Path(data), *(s for s in sides if isinstance(s, Path))]) as spread:

        def scored(name: str, side: Side) -> tuple[Dataset, int | None, Scoring]:
            remembering = (
                open_score_cache(folder, name, (side.id, side.labels, [m.id for m in side.members]))
                if folder and isinstance(side, Panel)
                else nullcontext()
            )
            with remembering as cache:
                return _scored(side, dataset, cases, positive, progress, Scorer(spread, cache))

        ours, about, scoring = scored("own", own)
        theirs = None if rival is None else scored("rival", rival)[2]
    comparison, failures = None, scoring.failures
    if rival is not None and theirs is not None:
        comparison = _compared(rival, theirs, *differences(scoring, theirs, ours.classes, about))
        failures = list(dict.fromkeys(failures + theirs.failures))

    voters = panel.members if panel else []
    unknown = ledger.unrecorded(panel.lineage) if panel else set()
    evaluation = Evaluation(
        data=dataset.root.resolve().name,
        task=dataset.task or "",
        labels=ours.classes or ours.outlined_labels().names,
        fusion=panel.fusion if panel else None,
        cases=len(scoring.cases),
        normal_cases=sum(case.normal for case in scoring.cases),
        patients=patients_in(scoring.cases),
        left_out_as_used=len(asked) - len(cases),
        patient_ids_seen_elsewhere=ledger.namesakes(lineage, cases),
        unlike_training=scoring.unlike,
        overlap="none" if panel and not unknown else "unknown",
        scores=scoring.scores,
        members=[
            Member(member.name, member.id, "unknown" if unknown & member.lineage else "none", *rest)
            for member, *rest in zip(voters, scoring.members, scoring.growth, strict=True)
        ],
        rows=scoring.rows,
        problems=dataset.left_out + failures,
        notes=panel.notes if panel else [],
        public_sets=seen,
        against=comparison,
        subgroups=[
            each
            for column, names in columns.items()
            for each in subgroups(scoring, column, names, ours.classes, about)
        ],
        **scoring.more,
    )
    if folder:
        fitted = bool(panel and panel.fits)
        summary = (
            summary_of(evaluation, columns, cohort_of(scoring.cases), fitted) if share else None
        )
        progress.update("Writing the report", 0)
        write_report(folder, evaluation, scoring.illustrate(), voters, scoring.slice_rows)
        if summary:
            write_summary(folder / SUMMARY, summary)
    return evaluation


def _opened(
    data: Path, sides: Sequence[Side], where: Where, choices: Choices, progress: Progress
) -> Dataset:
    answers = [side for side in sides if isinstance(side, Path)]
    panels = [side for side in sides if isinstance(side, Panel)]
    if missing := [path for path in answers if not path.exists()]:
        raise MedquorumError(f"There is no model, folder of masks or table at {missing[0]}.")
    if len({panel.task for panel in panels}) > 1:
        raise MedquorumError("One model outlines and the other classifies. Change --against.")
    if panels:
        choices = choices.for_model(panels[0].task, panels[0].labels, panels[0].sequences or ())
    elif holds_classes(answers[0]):
        choices = replace(choices, task="classify")
    dataset = open_dataset(data, where, choices, progress, answers)
    for path in answers:
        if not dataset.task and path.resolve().is_relative_to(dataset.root.resolve()):
            raise MedquorumError(
                f"{data} holds no reference outside {path}. Give --predictions the answers to be "
                "scored, and not the reference."
            )
    return dataset


def _scored(
    side: Side,
    dataset: Dataset,
    cases: list[Case],
    positive: str | None,
    progress: Progress,
    scorer: Scorer,
) -> tuple[Dataset, int | None, Scoring]:
    """The dataset with its labels matched to this side's, the positive class, and the scores."""
    if isinstance(side, Panel):
        dataset, side = matched(dataset, side)
    if dataset.classes:
        caller = ClassVoting(side) if isinstance(side, Panel) else ClassTable(side, cases, dataset)
        dataset = caller.dataset if isinstance(caller, ClassTable) else dataset
        about = dataset.positive(positive)
        return dataset, about, score_classes(dataset, cases, caller, about, progress, scorer)
    contender = Voting(side) if isinstance(side, Panel) else MaskFolder(side, cases, dataset)
    dataset = contender.dataset if isinstance(contender, MaskFolder) else dataset
    return dataset, None, score_outlines(dataset, cases, contender, progress, scorer, by_slice=True)


def _compared(rival: Side, scoring: Scoring, cases: int, gaps: Scores) -> Against:
    if isinstance(rival, Path):
        return Against(rival.resolve().name, [], "unknown", cases, scoring.scores, gaps)
    overlap = "unknown" if ledger.unrecorded(rival.lineage) else "none"
    name, models = listed((m.name for m in rival.members), 3), [m.id for m in rival.members]
    return Against(name, models, overlap, cases, scoring.scores, gaps)
