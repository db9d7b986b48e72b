"""An evaluation as a signed file that may leave the site: no pixels, names or ids of cases."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Literal

from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_json
from medquorum.models import keys
from medquorum.models.card import ModelId, Name, Score, as_name
from medquorum.models.part import Part
from medquorum.reports.evaluation import Evaluation, Scores, Subgroup

LEAST_PATIENTS = 5

_FORMAT, _PURPOSE = 1, "summary"
_MAX_BYTES = 2_000_000

Shared = dict[Name, Score]


class SharedSubgroup(Part):
    column: Name
    value: Name
    cases: int
    scores: Shared


class Summary(Part):
    """`draws` counts what the intervals resample. `cohort` is one hash of all the cases."""

    version: Name
    task: Literal["segment", "classify"]
    labels: list[Name]
    positive: Name | None
    models: list[ModelId]
    fusion: Name | None
    fitted: bool
    public_sets: list[Name]
    cohort: ModelId
    cases: int = Field(gt=0)
    normal_cases: int = Field(ge=0)
    class_sizes: dict[Name, int]
    draws: int = Field(gt=0)
    split_by: Literal["patient", "picture"]
    overlap: Literal["none", "unknown"]
    not_scored: int
    distance_unit: Literal["mm", "px"] | None
    scores: Shared
    rival: list[ModelId] | None
    differences: Shared
    subgroups: list[SharedSubgroup]


def summary_of(evaluation: Evaluation, digests: Iterable[str], fitted: bool) -> Summary:
    rows, against = evaluation.rows, evaluation.against

    def shared(scores: Scores) -> Scores:
        return {as_name(name): own for name, own in scores.items() if own["n"] >= LEAST_PATIENTS}

    sizes = map(sum, evaluation.confusion or [])
    return Summary.model_validate(
        {
            "version": version("medquorum"),
            "task": evaluation.task,
            "labels": [as_name(label) for label in evaluation.labels],
            "positive": evaluation.positive and as_name(evaluation.positive),
            "models": [member.id for member in evaluation.members],
            "fusion": evaluation.fusion,
            "fitted": fitted,
            "public_sets": evaluation.public_sets,
            "cohort": hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest(),
            "cases": evaluation.cases,
            "normal_cases": evaluation.normal_cases,
            "class_sizes": dict(zip(map(as_name, evaluation.labels), sizes, strict=False)),
            "draws": len({row["group"] for row in rows}),
            "split_by": "patient" if evaluation.patients else "picture",
            "overlap": against.overlap
            if against and evaluation.overlap == "none"
            else evaluation.overlap,
            "not_scored": len(evaluation.problems),
            "distance_unit": evaluation.distance_unit,
            "scores": shared(evaluation.scores),
            "rival": against.models if against else None,
            "differences": shared(against.differences) if against else {},
            "subgroups": [
                {
                    "column": as_name(each.column),
                    "value": as_name(each.value),
                    "cases": each.cases,
                    "scores": shared(each.scores),
                }
                for each in _large_enough(evaluation.subgroups)
            ],
        }
    )


def _large_enough(subgroups: Sequence[Subgroup]) -> list[Subgroup]:
    """What is held back must be large together too, or the total would give it away."""
    kept = []
    for _, own in groupby(subgroups, lambda each: each.column):
        column, hidden = list(own), 0
        for each in sorted(column, key=lambda each: each.draws):
            if each.draws < 2 * LEAST_PATIENTS or 0 < hidden < 2 * LEAST_PATIENTS:
                hidden += each.draws
                column.remove(each)
        kept += column
    return kept


def write_summary(path: Path, summary: Summary) -> None:
    content = summary.model_dump(mode="json")
    signer, signature = keys.sign(_canonical(content), _PURPOSE)
    write_json(
        path, {"format": _FORMAT, "signer": signer, "signature": signature, "summary": content}
    )


def read_summary(path: Path) -> tuple[str, Summary]:
    """The name under which its signer is trusted here, and the summary."""
    damaged = MedquorumError(f"{path} is no summary. Ask for the file that evaluate --share wrote.")
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise damaged
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > _FORMAT:
            raise MedquorumError(f"{path} is from a newer medquorum. Upgrade to use it.")
        signer, content = document["signer"], document["summary"]
        if not keys.PUBLIC_KEY.fullmatch(signer) or not keys.is_signed(
            _canonical(content), signer, document["signature"], _PURPOSE
        ):
            raise MedquorumError(f"Refused {path}: it was changed after signing. Ask for it again.")
        if signer not in keys.trusted():
            raise MedquorumError(
                f"Refused {path}: its signer is not trusted. If its maker confirms this key, run: "
                f"medquorum trust add {signer} --name NAME"
            )
        return keys.trusted()[signer], Summary.model_validate(content)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged from error


def _canonical(content: object) -> bytes:
    """The same bytes after a mail program has changed the line ends."""
    return json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
