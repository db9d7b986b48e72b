"""An evaluation's figures, and the HTML, JSON and CSV files that carry them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from medquorum.base.errors import Problem
from medquorum.base.files import write_csv, write_json
from medquorum.base.text import counted, listed
from medquorum.datasets.own_files import REPORT
from medquorum.metrics.statistics import Estimate
from medquorum.models.model import Model
from medquorum.reports import wording
from medquorum.reports.page import thumbnail, write_page
from medquorum.scans.overlay import COLOURS, TRUTH_COLOUR
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.views import View

Scores = dict[str, Estimate]


@dataclass(frozen=True)
class Member:
    """A member's scores alone, and the panel's with the members up to and including it."""

    name: str
    id: str
    overlap: str
    scores: Scores
    panel_so_far: Scores


@dataclass(frozen=True)
class Evaluation:
    """`overlap` is "none" only if this computer knows what every member and ancestor used."""

    data: str
    labels: list[str]
    fusion: str | None
    cases: int
    normal_cases: int
    patients: int | None
    left_out_as_used: int
    patient_ids_seen_elsewhere: int
    unlike_training: int
    overlap: str
    distance_unit: str
    scores: Scores
    members: list[Member]
    rows: list[dict[str, Any]]
    problems: list[Problem]

    def caveats(self) -> list[str]:
        """Whatever could make the scores look better than they are."""
        found = []
        if self.overlap == "unknown":
            names = listed(member.name for member in self.members if member.overlap == "unknown")
            found.append(
                "Overlap unknown: this computer has no record of the cases used by "
                f"{names or 'whatever made these masks'}. If any are here, the scores flatter it."
            )
        if count := self.patient_ids_seen_elsewhere:
            found.append(
                f"A member used the patient ids of {counted(count, 'case')} in another folder. "
                "If they are the same people, put both in one folder to have them left out."
            )
        if count := self.unlike_training:
            found.append(
                f"Cases scored that predict would refuse as unlike the training images: {count:,}."
            )
        if not self.patients:
            found.append(wording.SPLIT_BY_PICTURE)
        return found

    def columns(self) -> list[tuple[str, Scores]]:
        """The answer that was scored, then each member if there are several."""
        if len(self.members) > 1:
            return [("Panel", self.scores), *((m.name, m.scores) for m in self.members)]
        return [(self.members[0].name if self.members else "Predictions", self.scores)]


@dataclass(frozen=True)
class Example:
    """A case's row, and pictures of the answer and then of each member's against the reference."""

    row: Mapping[str, Any]
    pictures: list[str]
    wide: bool

    @classmethod
    def of(cls, row: Mapping[str, Any], scan: Scan, truth: Mask, answers: list[Mask]) -> "Example":
        view = View(scan, truth.labels if truth.labels.any() else answers[0].labels)
        reference = (view.cut(truth.labels), TRUTH_COLOUR)
        pictures = [
            thumbnail(view.picture, [reference, (view.cut(answer.labels), COLOURS[0])], 360)
            for answer in answers[:12]
        ]
        return cls(row, pictures, scan.is_volume)


def write_report(
    folder: Path,
    evaluation: Evaluation,
    examples: Mapping[str, Sequence[Example]],
    models: Sequence[Model],
) -> None:
    page, document, summary, cases = (folder / name for name in REPORT)
    _write_page(page, evaluation, examples, models)
    write_json(document, asdict(evaluation))
    estimates = (
        {"model": name, "metric": metric, **scores[metric]}
        for name, scores in evaluation.columns()
        for metric in wording.in_order(scores)
    )
    write_csv(summary, ["model", "metric", "mean", "low", "high", "n"], estimates)
    write_csv(cases, list({key: None for row in evaluation.rows for key in row}), evaluation.rows)


def _write_page(
    page: Path,
    evaluation: Evaluation,
    examples: Mapping[str, Sequence[Example]],
    models: Sequence[Model],
) -> None:
    from medquorum.reports import figures

    curves = {m.name: m.card.run.curves for m in models if m.card.run and m.card.run.curves}
    members = evaluation.members
    growth = [member.name for member in members], [member.panel_so_far for member in members]
    write_page(
        page,
        "evaluation.html",
        evaluation=evaluation,
        examples=examples,
        models=models,
        wording=wording,
        growth=figures.growth_chart(*growth) if len(members) > 1 else None,
        curves=figures.curves_chart(curves) if curves else None,
    )
