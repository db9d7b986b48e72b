"""STOW-RS, sending a result to the destination, and how the node is doing."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool

from medquorum.base.errors import MedquorumError
from medquorum.pacs.arrival import Arrival, Status
from medquorum.scans.dicom.results.answer import item
from medquorum.scans.names import USUAL_RESULTS
from medquorum.service import uploads
from medquorum.service.routes.common import Here, Id, Reader
from medquorum.store.database import NotFoundError, new_id
from medquorum.store.deliveries import Delivery
from medquorum.store.series import Series
from medquorum.store.site import Site

if TYPE_CHECKING:
    from medquorum.service.node.node import Node

router = APIRouter(tags=["PACS"])

_MOST_LISTED = 100


def _node(request: Request) -> Any:
    if request.app.state.node is None:
        raise HTTPException(404, "The DICOM node is off. Start the service with --pacs FILE.")
    return request.app.state.node


Running = Annotated[Any, Depends(_node)]


@dataclass(frozen=True)
class Received:
    """`outcome` says in words what became of it."""

    caller: str
    patient: str
    modality: str
    body_part: str
    description: str
    received: str
    images: int
    outcome: str
    job: str | None


@dataclass(frozen=True)
class Standing:
    """`trouble` is why the results that are `undelivered` wait."""

    address: str | None
    undelivered: int
    trouble: str | None
    series: list[Received]


@router.get("/pacs")
def get_node(site: Here, _: Reader, node: Running) -> Standing:
    """The latest series that it has, and the results that wait for the destination."""
    failed = site.outbox.last_failed()
    series = [
        Received(
            *(each.caller, each.patient, each.modality, each.body_part, each.description),
            each.received,
            len(site.inbox.files(each.id)),
            _outcome(site, each),
            each.job,
        )
        for each in site.inbox.latest(_MOST_LISTED)
    ]
    return Standing(
        node.address, site.outbox.count_waiting(), failed.note if failed else None, series
    )


def _outcome(site: Site, series: Series) -> str:
    if series.state != "taken":
        return "No rule takes it." if series.state == "no rule" else "Waiting for the rest."
    try:
        job = site.jobs.get(series.job or "")
    except NotFoundError:
        return "Its job was deleted."
    outcome = job.outcome or {}
    if outcome.get("results"):
        return " ".join([f"Answered by {job.subject}.", *outcome["failures"][:1]])
    return str(
        outcome.get("error") or next(iter(outcome.get("skipped", [])), f"It is {job.state}.")
    )


@router.put("/results/{result}/delivery", status_code=202)
def deliver_result(site: Here, _: Reader, result: Id, node: Running) -> Delivery | None:
    """Send it to the destination as it is now, in the formats that it was last sent in."""
    if not node.peer:
        raise MedquorumError("The node has no destination. Add one to its file.")
    if not site.results.get(result).dicom:
        raise MedquorumError("This scan did not come as DICOM, so it has no study to join.")
    with site.database.promised():
        earlier = site.outbox.of(result)
        site.outbox.add(result, earlier.kinds if earlier else USUAL_RESULTS)
    return site.outbox.of(result)


@router.post("/dicom-web/studies", include_in_schema=False)
@router.post("/dicom-web/studies/{study}", include_in_schema=False)
async def store_instances(
    site: Here, person: Reader, request: Request, node: Running
) -> JSONResponse:
    """STOW-RS. The instances go through the node's rules, as those of a C-STORE do."""
    folder, study = site.upload(new_id()), request.path_params.get("study")
    async with uploads.received(request, folder, instances=True) as files:
        answer = await run_in_threadpool(_store, node, person.name, study, files)
    await run_in_threadpool(shutil.rmtree, folder)
    return answer


def _store(node: "Node", caller: str, study: str | None, files: Sequence[Path]) -> JSONResponse:
    transfer, stored, failed = node.reception.transfer(caller), list[Any](), list[Any]()
    try:
        for file in files:
            with file.open("rb") as stream:
                arrival, status = Arrival.of(stream), Status.NOT_UNDERSTOOD
                if arrival and study in (None, arrival.study):
                    status = transfer.receive(arrival, stream)
            file.unlink()
            entry = item(
                ReferencedSOPClassUID=arrival.sop_class if arrival else "",
                ReferencedSOPInstanceUID=arrival.instance if arrival else "",
                FailureReason=int(status) or None,
            )
            (failed if status else stored).append(entry)
    finally:
        transfer.close(whole=len(stored) == len(files))
    answer = item(ReferencedSOPSequence=stored or None, FailedSOPSequence=failed or None)
    code = 200 if not failed else 202 if stored else 409
    return JSONResponse(answer.to_json_dict(), code, media_type="application/dicom+json")
