"""Folders to train and score on."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from medquorum.base.errors import MedquorumError
from medquorum.base.files import flush
from medquorum.base.text import counted
from medquorum.service import uploads
from medquorum.service.routes.common import Body, Here, Id, Manager, Words, queued
from medquorum.store.database import new_id
from medquorum.store.datasets import Upload
from medquorum.store.jobs import Job
from medquorum.store.site import Site

router = APIRouter(prefix="/datasets", tags=["Data sets"])


class ReadingOptions(Body):
    """As on the command line."""

    task: Literal["segment", "classify"] | None = None
    labels: Words | None = None
    label_map: Words | None = None
    label_column: Words | None = None
    sequences: Words | None = None
    undrawn: Literal["unlabelled", "empty"] | None = None
    crop: Words | None = None
    modality: Words | None = None
    pixel_size: float | None = Field(default=None, gt=0, lt=1000)
    where: list[Words] | None = Field(default=None, max_length=8)


@dataclass(frozen=True)
class Inspected(Upload):
    inspection: Job | None


@router.post("", status_code=202, openapi_extra=uploads.BODY)
async def add_dataset(
    site: Here,
    person: Manager,
    request: Request,
    response: Response,
    name: Annotated[Words, Query()] = "",
) -> Job:
    """Upload a folder's files under their paths, or a zip.

    The job inspects it, and its subject is the data set's id.
    """
    site.jobs.check_room("inspect")
    folder = site.datasets.folder(dataset := new_id())
    async with uploads.received(request, folder) as files:
        await run_in_threadpool(flush, files)
        root = site.datasets.root(dataset)
        name = name or (counted(len(files), "file") if root == folder else root.name)
        await run_in_threadpool(site.datasets.add, dataset, name, person.name)
    return queued(response, await run_in_threadpool(_inspect, site, dataset, person.name))


@router.get("")
def list_datasets(site: Here, person: Manager) -> list[Inspected]:
    return [get_dataset(site, person, each.id) for each in site.datasets.all()]


@router.get("/{dataset}")
def get_dataset(site: Here, _: Manager, dataset: Id) -> Inspected:
    inspection = next(iter(site.jobs.latest(["inspect"], dataset, 1)), None)
    return Inspected(**vars(site.datasets.get(dataset)), inspection=inspection)


@router.put("/{dataset}/options", status_code=202)
def set_options(
    site: Here, person: Manager, response: Response, dataset: Id, options: ReadingOptions
) -> Job:
    """Say how it is to be read from now on, and inspect it again."""
    site.datasets.choose(site.datasets.get(dataset).id, options.model_dump(exclude_none=True))
    return queued(response, _inspect(site, dataset, person.name))


@router.delete("/{dataset}", status_code=204)
def delete_dataset(site: Here, _: Manager, dataset: Id) -> None:
    """With its contact sheets. Models and reports that were made from it stay with their jobs."""
    if any(
        job.request.get("dataset") == dataset and job.kind != "inspect" for job in site.jobs.open()
    ):
        raise MedquorumError("A job is using this data set. Cancel that first.")
    for job in site.jobs.latest(["inspect"], dataset, 10_000):
        site.jobs.delete(job.id)
    site.datasets.delete(dataset)


def _inspect(site: Site, dataset: str, owner: str) -> Job:
    title = site.datasets.get(dataset).name
    return site.jobs.add(new_id(), "inspect", owner, title, dataset, {"dataset": dataset})
