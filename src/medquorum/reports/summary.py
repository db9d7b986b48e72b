"""An evaluation as a signed file that may leave the site: no pixels, names or ids of cases."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_json
from medquorum.models import keys
from medquorum.models.card import ModelId, Name, Score, as_name
from medquorum.models.part import Part
from medquorum.reports.discretion import LEAST_PATIENTS, Discretion
from medquorum.reports.evaluation import Evaluation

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
    draws: int = Field(gt=0)
    split_by: Literal["patient", "picture"]
    overlap: Literal["none", "unknown"]
    not_scored: int
    distance_unit: Literal["mm", "px"] | None
    scores: Shared = Field(min_length=1)
    rival: list[ModelId] | None
    differences: Shared
    subgroups: list[SharedSubgroup]


def summary_of(
    evaluation: Evaluation, columns: Mapping[str, Mapping[str, str]], cohort: str, fitted: bool
) -> Summary:
    """`columns` gives each case's subgroup by its name."""
    rows, against = evaluation.rows, evaluation.against
    discretion = Discretion(evaluation.positive)
    if not (scores := discretion.shared(evaluation.scores, rows)):
        raise MedquorumError(
            f"Each score on {evaluation.data} is of under {LEAST_PATIENTS} patients, whom a "
            "summary would describe too closely. "
            f"{evaluation.left_out_as_used:,} cases were left out as used. Leave out --share."
        )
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
            "cohort": cohort,
            "cases": evaluation.cases,
            "normal_cases": evaluation.normal_cases,
            "draws": len({row["group"] for row in rows}),
            "split_by": "patient" if evaluation.patients else "picture",
            "overlap": against.overlap
            if against and evaluation.overlap == "none"
            else evaluation.overlap,
            "not_scored": len(evaluation.problems),
            "distance_unit": evaluation.distance_unit,
            "scores": scores,
            "rival": against.models if against else None,
            "differences": discretion.shared(against.differences, rows) if against else {},
            "subgroups": [
                {
                    "column": as_name(column),
                    "value": as_name(each.value),
                    "cases": each.cases,
                    "scores": each.scores,
                }
                for column, names in columns.items()
                for each in discretion.subgroups(
                    [own for own in evaluation.subgroups if own.column == column], rows, names
                )
            ],
        }
    )


def write_summary(path: Path, summary: Summary) -> None:
    content = summary.model_dump(mode="json")
    signer, signature = keys.sign(_canonical(content), _PURPOSE)
    write_json(
        path, {"format": _FORMAT, "signer": signer, "signature": signature, "summary": content}
    )


def read_summary(path: Path) -> tuple[str, Summary]:
    """The name under which its signer is trusted here, and the summary."""
    damaged = MedquorumError(f"{path} is no summary. Ask for the file that evaluate --share wrote.")
    if not path.is_file():
        raise MedquorumError(f"There is no summary at {path}. Check the name.")
    if path.stat().st_size > _MAX_BYTES:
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
