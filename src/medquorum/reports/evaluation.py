"""An evaluation's figures, and the HTML, JSON and CSV files that carry them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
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
from medquorum.reports.surfaces import pictured
from medquorum.scans.mesh import mesh_of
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
class Against:
    """A rival's scores, and ours less theirs on the `cases` that both answered."""

    name: str
    models: list[str]
    overlap: str
    cases: int
    scores: Scores
    differences: Scores

    def verdict(self, name: str | None = None) -> str:
        name = name or self.name
        measures = ("dice", "balanced_accuracy", "accuracy", "false_alarms")
        metric = next((each for each in measures if each in self.differences), None)
        if metric is None:
            return f"There is no score to compare with {name}."
        gap, sign = self.differences[metric], -1 if metric == "false_alarms" else 1
        ends = [sign * (end or 0) for end in (gap["low"], gap["high"])]
        words = (
            "Better than"
            if min(ends) > 0
            else "Worse than"
            if max(ends) < 0
            else "No clear difference from"
        )
        cases = counted(self.cases, "case")
        return f"{words} {name} by {wording.title(metric, None)}, on {cases}."


@dataclass(frozen=True)
class Subgroup:
    """`draws` counts its patients, or its distinct pictures."""

    column: str
    value: str
    cases: int
    draws: int
    scores: Scores

    @property
    def name(self) -> str:
        return f"{self.column}: {self.value}"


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
    scores: Scores
    members: list[Member]
    rows: list[dict[str, Any]]
    problems: list[Problem]
    task: str
    distance_unit: str | None = None
    positive: str | None = None
    per_slice: Scores | None = None
    per_patient: Scores | None = None
    colour_baseline: Scores | None = None
    confusion: list[list[int]] | None = None
    notes: list[str] = field(default_factory=list)
    public_sets: list[str] = field(default_factory=list)
    against: Against | None = None
    subgroups: list[Subgroup] = field(default_factory=list)

    def caveats(self) -> list[str]:
        """Whatever could make the scores look better than they are."""
        found = []
        if self.overlap == "unknown":
            whatever = "the panel's fit" if self.members else "whatever made these answers"
            names = listed(member.name for member in self.members if member.overlap == "unknown")
            found.append(
                "Overlap unknown: this computer has no record of the cases used by "
                f"{names or whatever}. If any are here, the scores flatter it."
            )
        if self.against and self.against.overlap == "unknown":
            found.append(
                f"Overlap unknown for {self.against.name}, which may have seen these cases."
            )
        if self.public_sets:
            found.append(
                f"The models have seen the public sets {listed(self.public_sets)}. Cases known "
                "from them are left out, but cropped or altered copies can pass unnoticed."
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
        own, colour = (
            each.get("balanced_accuracy") for each in (self.scores, self.colour_baseline or {})
        )
        if own and colour and own["mean"] <= colour["mean"]:
            found.append(
                "Colour alone does as well, so the model may have learnt no more than that."
            )
        if not self.patients:
            found.append(wording.SPLIT_BY_PICTURE)
        return found

    def columns(self) -> list[tuple[str, Scores]]:
        """The answer that was scored, each member if there are several, and the comparisons."""
        found = [(member.name, member.scores) for member in self.members]
        found = [("Panel", self.scores), *found] if len(found) > 1 else found
        others = {
            "Per slice": self.per_slice,
            "Per patient": self.per_patient,
            "Colour only": self.colour_baseline,
        }
        return (found or [("Predictions", self.scores)]) + [(n, s) for n, s in others.items() if s]


@dataclass(frozen=True)
class Example:
    """A case's row, and pictures of the answer and then of each member's against the reference."""

    row: Mapping[str, Any]
    pictures: list[str]
    wide: bool
    surface: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any], scan: Scan, truth: Mask, answers: list[Mask]) -> "Example":
        view = View(scan, truth.labels if truth.labels.any() else answers[0].labels)
        reference = (view.cut(truth.labels), TRUTH_COLOUR)
        pictures = [
            thumbnail(view.picture, [reference, (view.cut(answer.labels), COLOURS[0])], 360)
            for answer in answers[:12]
        ]
        solid = scan.is_volume and min(scan.grid.shape) > 1 and answers[0].labels.any()
        mesh = mesh_of(answers[0]) if solid else None
        surface = thumbnail(pictured(mesh), [], 360) if mesh and len(mesh.triangles) else None
        return cls(row, pictures, scan.is_volume, surface)


@dataclass(frozen=True)
class Illustrations:
    """Cases to look at and charts, each under its heading."""

    examples: Mapping[str, Sequence[Example]]
    charts: Mapping[str, str]


def write_report(
    folder: Path,
    evaluation: Evaluation,
    shown: Illustrations,
    models: Sequence[Model],
    slice_rows: Sequence[Mapping[str, Any]],
) -> None:
    page, document, summary, cases, slices = (folder / name for name in REPORT)
    _write_page(page, evaluation, shown, models)
    write_json(document, asdict(evaluation))
    lines = evaluation.columns() + [(each.name, each.scores) for each in evaluation.subgroups]
    if against := evaluation.against:
        lines += [(f"Rival: {against.name}", against.scores), ("Difference", against.differences)]
    estimates = (
        {"model": name, "metric": metric, **scores[metric]}
        for name, scores in lines
        for metric in wording.in_order(scores)
    )
    write_csv(summary, ["model", "metric", "mean", "low", "high", "n"], estimates)
    for table, rows in ((cases, evaluation.rows), (slices, slice_rows)):
        if rows:
            write_csv(table, list({key: None for row in rows for key in row}), rows)
        else:
            table.unlink(missing_ok=True)


def _write_page(
    page: Path,
    evaluation: Evaluation,
    shown: Illustrations,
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
        examples=shown.examples,
        charts=shown.charts,
        models=models,
        wording=wording,
        counted=counted,
        growth=figures.growth_chart(*growth) if len(members) > 1 else None,
        curves=figures.curves_chart(curves) if curves else None,
    )
