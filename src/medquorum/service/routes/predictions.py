"""Sending scans."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import flush
from medquorum.base.text import counted
from medquorum.base.zips import is_zip
from medquorum.scans.slides import is_slide
from medquorum.service import uploads
from medquorum.service.answering import Answerer, Order
from medquorum.service.guard import API
from medquorum.service.routes.common import Here, PanelName, Reader, Words, queued
from medquorum.store.database import new_id
from medquorum.store.jobs import FullError, Job
from medquorum.store.results import Reading
from medquorum.store.site import Site

router = APIRouter(tags=["Predictions"])

MOST_WAITING = 200

Millimetres = Annotated[float | None, Query(gt=0, lt=1000)]


@router.post(
    "/predictions", status_code=201, responses={202: {"model": Job}}, openapi_extra=uploads.BODY
)
async def add_prediction(
    request: Request,
    response: Response,
    site: Here,
    person: Reader,
    panel: PanelName,
    pixel_size: Millimetres = None,
    modality: Annotated[str | None, Query(pattern="^[A-Za-z]{1,16}$")] = None,
    tile_mm: Millimetres = None,
    crop: Words | None = None,
    force: bool = False,
    blank: bool = False,
) -> Reading | Job:
    """One picture is answered at once, with 201. Anything more becomes a job, with 202.

    `force` takes pictures unlike the training images.
    `blank` keeps the scans for someone to label.
    """
    order, name = Order(panel, pixel_size, modality, tile_mm, crop, force, blank), new_id()
    site.panels.folder(panel)
    turns: CapacityLimiter = request.app.state.turns
    if turns.statistics().tasks_waiting >= MOST_WAITING:
        raise FullError(f"{MOST_WAITING} pictures are waiting already. Try again in a moment.")
    async with uploads.received(request, site.upload(name)) as files:
        if len(files) == 1 and not is_zip(files[0]):
            arguments = (site, order, name, files[0], person.name)
            if reading := await to_thread.run_sync(_at_once, *arguments, limiter=turns):
                response.headers["location"] = f"{API}/results/{reading.id}"
                return reading
        await run_in_threadpool(flush, files)
        job = (name, "predict", person.name, counted(len(files), "file"), panel, asdict(order))
        return queued(response, await run_in_threadpool(site.jobs.add, *job))


def _at_once(site: Site, order: Order, name: str, file: Path, owner: str) -> Reading | None:
    """None if the file is more than one picture."""
    try:
        answerer = Answerer(site, order, site.upload(name), owner, None)
        (first, *rest), _ = answerer.inputs(file)
        if rest or first.source.is_volume or is_slide(file):
            return None
        reading = answerer.answer(first, name)
    except MedquorumError as error:
        error.args = (site.without_paths(explain(error), {site.upload(name): "the upload"}),)
        raise
    site.results.add(reading)
    shutil.rmtree(site.upload(name))
    return reading
