"""An evaluation's figures, and the HTML, JSON and CSV files that carry them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import write_bytes, write_csv, write_json
from medquorum.base.text import counted, listed
from medquorum.metrics.statistics import Estimate
from medquorum.models.model import Model
from medquorum.reports import wording
from medquorum.scans.scan import Mask, Scan

Scores = dict[str, Estimate]

_FILES = ("report.html", "report.json", "report.csv", "report-cases.csv")
_SIGN = b'<meta name="generator" content="medquorum">'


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
    row: Mapping[str, Any]
    scan: Scan
    truth: Mask
    predicted: Mask
    members: list[Mask]


def check_replaceable(folder: Path) -> None:
    """A report may replace an earlier report, but no file of the user's."""
    page = folder / _FILES[0]
    if not (page.exists() and _SIGN in page.read_bytes()[:1000]):
        for name in _FILES:
            if (folder / name).exists():
                raise MedquorumError(f"{folder / name} is not ours. Choose another output folder.")


def write_report(
    folder: Path,
    evaluation: Evaluation,
    examples: Mapping[str, Sequence[Example]],
    models: Sequence[Model],
) -> None:
    page, document, summary, cases = (folder / name for name in _FILES)
    write_bytes(page, _page(evaluation, examples, models).encode(errors="backslashreplace"))
    write_json(document, asdict(evaluation))
    estimates = (
        {"model": name, "metric": metric, **scores[metric]}
        for name, scores in evaluation.columns()
        for metric in wording.in_order(scores)
    )
    write_csv(summary, ["model", "metric", "mean", "low", "high", "n"], estimates)
    write_csv(cases, list({key: None for row in evaluation.rows for key in row}), evaluation.rows)


def _page(
    evaluation: Evaluation, examples: Mapping[str, Sequence[Example]], models: Sequence[Model]
) -> str:
    import jinja2

    from medquorum.reports import figures

    curves = {m.name: m.card.run.curves for m in models if m.card.run and m.card.run.curves}
    members = evaluation.members
    growth = [member.name for member in members], [member.panel_so_far for member in members]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("medquorum.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("evaluation.html").render(
        evaluation=evaluation,
        examples=examples,
        models=models,
        wording=wording,
        picture=figures.case_picture,
        growth=figures.growth_chart(*growth) if len(members) > 1 else None,
        curves=figures.curves_chart(curves) if curves else None,
    )
