"""`evaluate`: score a panel, or masks made elsewhere, on cases that no member has used."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.files import PathLike
from medquorum.base.machine import in_parallel, reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import Case, each_case, open_dataset, patients_in
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.own_files import REPORT
from medquorum.datasets.splits import AUTOMATIC, given_sides, given_split
from medquorum.metrics.scoring import CaseScore, score_case, summarise
from medquorum.panels.panel import Models, load
from medquorum.reports.evaluation import (
    Evaluation,
    Example,
    Member,
    write_report,
)
from medquorum.reports.page import check_replaceable
from medquorum.workflows.contenders import Contender, MaskFolder, Voting

_EXAMPLES = 4


@dataclass(frozen=True)
class _Scored:
    case: Case
    score: CaseScore
    members: list[CaseScore]
    growth: list[CaseScore]
    agreement: float | None
    status: str | None
    unlike: bool


def evaluate(
    data: PathLike,
    models: Models | None = None,
    output: PathLike | None = None,
    *,
    predictions: PathLike | None = None,
    fusion: str | None = None,
    where: Where = (),
    split: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Evaluation:
    """Score on each scan's own grid. With `output`, write the report there too."""
    if (models is None) == (predictions is None):
        raise MedquorumError(
            "Give either a model with -m, or a folder of masks with --predictions."
        )
    folder = Path(output) if output else None
    if folder:
        check_replaceable(*(folder / name for name in REPORT))
    choices = Choices.of(options)
    label_map = options.get("label_map")
    panel = None if models is None else load(models, fusion, threads=1, label_map=label_map)
    voters = panel.members if panel else []
    lineage = {model for member in voters for model in member.lineage}
    if panel:
        choices = choices.for_model(panel.labels, panel.sequences or ())
    reuse_freed_memory()

    skip = Path(predictions) if predictions else None
    dataset = open_dataset(Path(data), where, choices, progress, skip)
    # Scans of several kinds are no harm here: the panel refuses those that it is not for.
    problems = [each for each in examine(dataset, split or AUTOMATIC) if each.kind != "mixed scans"]
    stop_on_worst(dataset, problems)
    if panel:
        dataset = dataset.for_labels(panel.labels)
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
    drawn = dataset.outlined_labels()
    contender: Contender = Voting(panel) if panel else MaskFolder(Path(skip or ""), cases, drawn)
    labels = drawn.names
    in_mm = all(case.survey.spacing for case in cases)

    def score(case: Case) -> _Scored | Problem:
        try:
            scan, truth = dataset.load(case)
            answers = contender.answers(case, scan)
        except MedquorumError as error:
            return Problem(case.name, "not scored", explain(error))
        distinct = {answers.mask, *answers.members, *answers.growth}
        scores = {mask: score_case(truth, mask, labels, in_mm) for mask in distinct}
        members, growth = (
            [scores[m] for m in masks] for masks in (answers.members, answers.growth)
        )
        return _Scored(
            case,
            scores[answers.mask],
            members,
            growth,
            answers.agreement,
            answers.status,
            answers.unlike,
        )

    def example(each: _Scored) -> Example:
        scan, truth = dataset.load(each.case)
        answers = contender.answers(each.case, scan)
        return Example.of(_row(each), scan, truth, [answers.mask, *answers.members])

    outcomes = list(progress.over("Scoring", each_case(score, cases), len(cases)))
    scored = [outcome for outcome in outcomes if isinstance(outcome, _Scored)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Problem)]
    if not scored:
        raise MedquorumError(f"No case could be scored. {failures[0].message}")
    groups = [each.case.group for each in scored]
    unknown = ledger.unrecorded(lineage)
    evaluation = Evaluation(
        data=dataset.root.resolve().name,
        labels=labels,
        fusion=panel.fusion if panel else None,
        cases=len(scored),
        normal_cases=sum(each.case.normal for each in scored),
        patients=patients_in(each.case for each in scored),
        left_out_as_used=len(asked) - len(cases),
        patient_ids_seen_elsewhere=ledger.namesakes(lineage, cases),
        unlike_training=sum(each.unlike for each in scored),
        overlap="none" if panel and not unknown else "unknown",
        distance_unit="mm" if in_mm else "px",
        scores=summarise([each.score for each in scored], groups),
        members=[
            Member(
                member.name,
                member.id,
                "unknown" if unknown & member.lineage else "none",
                summarise([each.members[n] for each in scored], groups),
                summarise([each.growth[n] for each in scored], groups),
            )
            for n, member in enumerate(voters)
        ],
        rows=[_row(each) for each in scored],
        problems=dataset.left_out + failures,
    )
    if folder:
        progress.update("Writing the report", 0)
        examples = {
            title: list(in_parallel(example, own, large=True))
            for title, own in _telling(scored).items()
        }
        write_report(folder, evaluation, examples, voters)
    return evaluation


def _row(each: _Scored) -> dict[str, object]:
    return {
        "scan": each.case.name,
        "group": each.case.group,
        "normal": each.case.normal,
        "status": each.status,
        "agreement": each.agreement,
        "lesions": each.score.lesions,
        "lesions_missed": each.score.lesions_missed,
        **each.score.values,
    }


def _telling(scored: Sequence[_Scored]) -> dict[str, list[_Scored]]:
    ranked = sorted((s for s in scored if not s.case.normal), key=lambda s: s.score.values["dice"])
    shown = min(_EXAMPLES, (len(ranked) + 1) // 2)
    return {
        "Worst cases": ranked[:shown],
        "Best cases": ranked[shown:][::-1][:shown],
        "False alarms": [s for s in scored if s.score.values.get("false_alarms")][:_EXAMPLES],
    }
