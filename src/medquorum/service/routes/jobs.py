"""Starting work on models, and following any job."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from medquorum.base.errors import MedquorumError
from medquorum.base.files import flush
from medquorum.service import uploads
from medquorum.service.routes.common import (
    ID,
    Body,
    Here,
    Id,
    Manager,
    PanelName,
    Reader,
    Words,
    attachment,
    check_may,
    queued,
)
from medquorum.service.tasks import FILES, NETWORK, TASKS
from medquorum.store.database import NotFoundError, new_id
from medquorum.store.jobs import Job
from medquorum.store.site import Site
from medquorum.store.tokens import Person

router = APIRouter(tags=["Jobs"])

DatasetId = Annotated[str, Field(pattern=ID)]
Recipe = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]
Minutes = Annotated[float, Field(gt=0, le=24 * 60)]
Share = Annotated[float, Field(gt=0, le=1)]


class OnPanel(Body):
    """Without a `dataset`, on the panel's accepted cases."""

    panel: PanelName
    dataset: DatasetId | None = None


class Train(Body):
    """With a `panel`, it starts from that panel's best member, and is scored as its new member.

    Without a `dataset`, it learns from the panel's accepted cases.
    """

    kind: Literal["train"]
    panel: PanelName | None = None
    dataset: DatasetId | None = None
    recipe: Recipe | None = None
    minutes: Minutes | None = None
    epsilon: float | None = None
    positive: Words | None = None
    sensitivity: Share | None = None


class Evaluate(OnPanel):
    kind: Literal["evaluate"]
    by: list[Words] = Field(default_factory=list, max_length=8)
    share: bool = False
    positive: Words | None = None


class Fit(OnPanel):
    kind: Literal["fit"]
    positive: Words | None = None
    sensitivity: Share | None = None


class Merge(OnPanel):
    kind: Literal["merge"]
    recipe: Recipe | None = None
    minutes: Minutes | None = None


class Audit(OnPanel):
    kind: Literal["audit"]


class Compare(Body):
    kind: Literal["compare"]
    dataset: DatasetId
    recipes: list[Recipe] = Field(min_length=1, max_length=12)
    folds: int = Field(default=5, ge=2, le=10)
    minutes: Minutes | None = None


class Import(Body):
    """The options of `model import`. The data set is its sample."""

    dataset: DatasetId
    size: Words | None = None
    scaling: Words | None = None
    mean: Words | None = None
    std: Words | None = None
    activation: Words | None = None
    labels: Words | None = None


@dataclass(frozen=True)
class Followed(Job):
    files: list[str]


Work = Annotated[Train | Evaluate | Fit | Merge | Audit | Compare, Field(discriminator="kind")]


@router.post("/jobs", status_code=202)
def add_job(site: Here, person: Manager, response: Response, work: Work) -> Job:
    """Train, evaluate, fit, merge, audit or compare, as the commands of those names do."""
    request = work.model_dump(exclude={"kind"})
    title, subject = _about(site, request.get("panel"), work.dataset)
    return queued(
        response, site.jobs.add(new_id(), work.kind, person.name, title, subject, request)
    )


@router.post("/imports", status_code=202, openapi_extra=uploads.BODY)
async def add_import(
    site: Here,
    person: Manager,
    request: Request,
    response: Response,
    options: Annotated[Import, Query()],
) -> Job:
    """Check one ONNX file on a data set, and sign it as a model."""
    name, about = new_id(), _about(site, None, options.dataset)
    async with uploads.received(request, site.upload(name)) as files:
        if len(files) > 1:
            raise MedquorumError("Send one ONNX file, with its weights inside it.")
        await run_in_threadpool(flush, [files[0].replace(site.upload(name) / NETWORK)])
        job = (name, "import", person.name, *about, options.model_dump())
        return queued(response, await run_in_threadpool(site.jobs.add, *job))


def _about(site: Site, panel: str | None, dataset: str | None) -> tuple[str, str]:
    """A job's title and subject, once both are known to exist."""
    if panel:
        site.panels.folder(panel)
    if not (subject := panel or dataset):
        raise MedquorumError("Give a dataset, or a panel whose accepted cases are to be used.")
    data = site.datasets.get(dataset).name if dataset else "its accepted cases"
    return f"{panel}, on {data}" if panel else data, subject


def _may_see(person: Person, kind: str) -> bool:
    """The other jobs show the scans of data sets."""
    return kind == "predict" or person.role == "manage"


@router.get("/jobs")
def list_jobs(
    site: Here,
    person: Reader,
    kind: Annotated[list[Recipe] | None, Query(max_length=20)] = None,
    subject: PanelName | None = None,
) -> list[Job]:
    """The newest 50, of some kinds or about one panel or data set."""
    return site.jobs.latest([each for each in kind or TASKS if _may_see(person, each)], subject)


@router.get("/models")
def list_models(site: Here, _: Manager) -> list[Job]:
    """The jobs that made a model. Each has it as its file model.mqm."""
    return [
        job
        for job in site.jobs.latest(["train", "merge", "import"], most=500)
        if job.state == "done"
    ]


@router.get("/jobs/{job}")
def get_job(site: Here, person: Reader, job: Id) -> Followed:
    """Its progress and, once it has ended, its outcome and the names of its files."""
    found = site.jobs.get(job)
    if not _may_see(person, found.kind):
        check_may(person)
    files = [
        name for name in FILES if found.state == "done" and (site.jobs.folder(job) / name).exists()
    ]
    return Followed(**vars(found), files=files)


@router.get("/jobs/{job}/files/{name}", response_class=Response)
def get_job_file(site: Here, person: Reader, job: Id, name: str) -> Response:
    """A report, a summary to share, or the signed model."""
    if name not in get_job(site, person, job).files:
        raise NotFoundError("file for this job")
    return attachment((site.jobs.folder(job) / name).read_bytes(), name)


@router.post("/jobs/{job}/cancel")
def cancel_job(site: Here, person: Reader, job: Id) -> Job:
    """Results that it has made already stay."""
    found = site.jobs.get(job)
    check_may(person, found.owner)
    site.jobs.end(job, "cancelled")
    if found.state == "queued":
        site.jobs.tidy(job)
    return site.jobs.get(job)


@router.delete("/jobs/{job}", status_code=204)
def delete_job(site: Here, person: Reader, job: Id) -> None:
    """Cancel it, and delete its report and model. Its results stay."""
    cancel_job(site, person, job)
    site.jobs.delete(job)
