"""The work list, the viewer's planes, corrections and downloads."""

import zlib
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from medquorum.base.errors import MedquorumError
from medquorum.scans.grid import Array
from medquorum.service import cases
from medquorum.service.routes.common import Body, Here, Id, Reader, Words, attachment, check_may
from medquorum.store.database import WAITING, NotFoundError
from medquorum.store.deliveries import Delivery
from medquorum.store.results import Page, Reading
from medquorum.store.stacks import MASK, PIXELS

router = APIRouter(prefix="/results", tags=["Results"])

_BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}
_PREDICTED = "predicted"

Count = Annotated[int, Field(ge=0, le=10**9)]


class Plane(Body):
    """A whole plane's labels, row by row, as pairs of a label and how often it repeats."""

    plane: Count
    runs: list[tuple[Count, Count]]


class Acceptance(Body):
    planes: list[Plane] = Field(default_factory=list)
    label: Words | None = None
    patient: Words | None = None


@dataclass(frozen=True)
class Opened(Reading):
    files: list[cases.Download] | None = None
    delivery: Delivery | None = None


@router.get("")
def list_results(
    site: Here,
    _: Reader,
    search: Annotated[str, Query(max_length=200)] = "",
    before: Annotated[int | None, Query(gt=0, le=2 * WAITING)] = None,
    limit: Annotated[int, Query(gt=0, le=200)] = 50,
) -> Page:
    """Those to review first, then the newest. It searches names, patients, panels and labels."""
    return site.results.page(search, before, limit)


@router.get("/{result}")
def get_result(site: Here, _: Reader, result: Id) -> Opened:
    """With the members that made it, and the names of its files."""
    reading = site.results.get(result)
    return Opened(**vars(reading), files=cases.downloads(reading), delivery=site.outbox.of(result))


@router.delete("/{result}", status_code=204)
def delete_result(site: Here, person: Reader, result: Id) -> None:
    """With its scan and corrections. A token that only reads may delete its own."""
    check_may(person, site.results.get(result).owner)
    site.results.delete(result)


@router.get("/{result}/planes/{layer}/{plane}", response_class=Response, responses=_BYTES)
def get_plane(
    site: Here,
    _: Reader,
    result: Id,
    layer: str,
    plane: Annotated[int, Path(ge=0, le=10**6)],
    sequence: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """One upright plane as raw little-endian values, described by X-Shape and X-Type.

    `layer` is pixels, one of the result's layers, or predicted for the mask before any correction.
    """
    reading = site.results.get(result)
    stored = MASK if layer == _PREDICTED else layer
    if stored not in (PIXELS, *reading.viewing.layers) or plane >= reading.viewing.shape[0]:
        raise NotFoundError("plane")
    values = site.results.corrections(reading, plane).get(plane) if layer == MASK else None
    if values is None:
        with site.results.stack(reading) as stack:
            values = stack.plane(stored, plane)
    if reading.viewing.kind == "volume" and layer == PIXELS:
        if sequence >= values.shape[2]:
            raise NotFoundError("sequence")
        values = values[..., sequence]
    values = values if values.dtype in (np.uint8, np.int16) else values.astype(np.float32)
    headers = {"x-shape": ",".join(map(str, values.shape)), "x-type": values.dtype.name}
    data = values.tobytes()
    if layer != PIXELS:
        data, headers["content-encoding"] = zlib.compress(data, 1), "deflate"
    return Response(data, media_type="application/octet-stream", headers=headers)


@router.get("/{result}/files/{name}", response_class=Response, responses=_BYTES)
def get_result_file(site: Here, _: Reader, result: Id, name: cases.Download) -> Response:
    """With any correction."""
    return attachment(cases.download(site, site.results.get(result), name), f"{result[:8]}.{name}")


@router.put("/{result}/acceptance")
def accept_result(site: Here, person: Reader, result: Id, body: Acceptance) -> Reading:
    """Mark it as right, with any corrected planes or class. It joins its panel's accepted cases."""
    reading = site.results.get(result)
    planes = {
        each.plane: _labels(each, reading) for each in body.planes[: reading.viewing.shape[0]]
    }
    if len(planes) != len(body.planes):
        raise MedquorumError("A plane is given twice. Give each once.")
    return cases.accept(site, reading, person.name, planes, body.label, body.patient)


@router.delete("/{result}/acceptance")
def reopen_result(site: Here, _: Reader, result: Id) -> Reading:
    """Take it out of the accepted cases, and back to review. Its corrections stay."""
    reading = replace(site.results.get(result), status="review", accepted_by=None)
    site.results.change(reading)
    return reading


def _labels(given: Plane, reading: Reading) -> Array:
    count, rows, columns = reading.viewing.shape
    labels, lengths = np.array(given.runs, np.int64).reshape(-1, 2).T
    if (
        given.plane >= count
        or lengths.sum() != rows * columns
        or labels.max() > len(reading.labels)
    ):
        raise MedquorumError(
            f"Each plane must be from 0 to {count - 1}, and have {rows * columns:,} pixels with "
            f"labels from 0 to {len(reading.labels)}."
        )
    return labels.astype(np.uint8).repeat(lengths).reshape(rows, columns)
