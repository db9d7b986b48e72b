"""`evaluate`: score a panel, or answers made elsewhere, on cases that no member has used."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.machine import reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import open_dataset, patients_in
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.own_files import REPORT
from medquorum.datasets.splits import AUTOMATIC, given_sides, given_split
from medquorum.panels.panel import Models, load
from medquorum.reports.evaluation import (
    Evaluation,
    Member,
    write_report,
)
from medquorum.reports.page import check_replaceable
from medquorum.workflows.class_contenders import ClassTable, ClassVoting
from medquorum.workflows.class_scoring import score_classes
from medquorum.workflows.contenders import MaskFolder, Voting, holds_classes, matched
from medquorum.workflows.outline_scoring import score_outlines

# Only to training: a panel refuses the scans that it is not for, and can be scored on one class.
_HARMLESS = ("mixed scans", "too few classes")


def evaluate(
    data: PathLike,
    models: Models | None = None,
    output: PathLike | None = None,
    *,
    predictions: PathLike | None = None,
    fusion: str | None = None,
    positive: str | None = None,
    where: Where = (),
    split: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Evaluation:
    """Score on each scan's own grid. With `output`, write the report there too."""
    if (models is None) == (predictions is None):
        raise MedquorumError("Give either a model with -m, or masks or classes with --predictions.")
    folder = Path(output) if output else None
    if folder:
        check_replaceable(*(folder / name for name in REPORT))
    choices = Choices.of(options)
    label_map = options.get("label_map")
    panel = None if models is None else load(models, fusion, threads=1, label_map=label_map)
    voters = panel.members if panel else []
    lineage = {model for member in voters for model in member.lineage}
    if panel:
        choices = choices.for_model(panel.task, panel.labels, panel.sequences or ())
    elif holds_classes(Path(predictions or "")):
        choices = replace(choices, task="classify")
    reuse_freed_memory()

    skip = Path(predictions) if predictions else None
    dataset = open_dataset(Path(data), where, choices, progress, skip)
    if skip and not dataset.task and skip.resolve().is_relative_to(dataset.root.resolve()):
        raise MedquorumError(
            f"{data} holds no reference outside {skip}. Give --predictions the answers to be "
            "scored, and not the reference."
        )
    problems = [each for each in examine(dataset, split or AUTOMATIC) if each.kind not in _HARMLESS]
    stop_on_worst(dataset, problems)
    if panel:
        dataset, panel = matched(dataset, panel)
    given = given_sides(dataset, split or AUTOMATIC)
    asked = given_split(dataset, given).test if given else dataset.cases
    if not asked:
        raise MedquorumError(f"{split} marks no case as test. Mark some, or leave out --split.")
    used = ledger.groups_used(lineage, dataset.everything) if panel else set()
    cases = [case for case in asked if case.group not in used]
    if not cases:
        raise MedquorumError(
            f"No case in {data} is held out: the members used all {counted(len(asked), 'case')} "
            "asked for, or copies of them. Evaluate on other cases."
        )
    if dataset.classes:
        caller = ClassVoting(panel) if panel else ClassTable(Path(skip or ""), cases, dataset)
        dataset = caller.dataset if isinstance(caller, ClassTable) else dataset
        about = dataset.positive(positive or (panel.positive if panel else None))
        scoring = score_classes(dataset, cases, caller, about, progress)
    else:
        contender = Voting(panel) if panel else MaskFolder(Path(skip or ""), cases, dataset)
        dataset = contender.dataset if isinstance(contender, MaskFolder) else dataset
        scoring = score_outlines(dataset, cases, contender, progress, by_slice=True)
    unknown = ledger.unrecorded(lineage)
    evaluation = Evaluation(
        data=dataset.root.resolve().name,
        task=dataset.task or "",
        labels=dataset.classes or dataset.outlined_labels().names,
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
            Member(member.name, member.id, "unknown" if unknown & member.lineage else "none", *own)
            for member, *own in zip(voters, scoring.members, scoring.growth, strict=True)
        ],
        rows=scoring.rows,
        problems=dataset.left_out + scoring.failures,
        **scoring.more,
    )
    if folder:
        progress.update("Writing the report", 0)
        write_report(folder, evaluation, scoring.illustrate(), voters, scoring.slice_rows)
    return evaluation
