"""Panels, their members, and whose models are trusted."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from fastapi import Path as InPath
from fastapi.responses import JSONResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.datasets.label_map import label_key
from medquorum.datasets.tables import has_value
from medquorum.models.card import Card, Name
from medquorum.models.keys import PUBLIC_KEY, THIS_SITE
from medquorum.panels.membership import votes_in
from medquorum.reports import wording
from medquorum.service import uploads
from medquorum.service.routes.common import ID, Body, Here, Manager, PanelName, Reader
from medquorum.service.tasks import MODEL
from medquorum.store.database import NotFoundError, new_id
from medquorum.store.panels import Purpose

router = APIRouter(tags=["Panels"])

Key = Annotated[str, Field(pattern=f"^{PUBLIC_KEY.pattern}$")]
_SMALL_CARD: Any = {"steps": True, "looks": True, "run": {"curves"}}


@dataclass(frozen=True)
class Member:
    """`weight` is 0 if it has no vote, for the reason in `absent`. `adds` is from the last fit."""

    name: str
    id: str
    signer: str
    trusted_as: str | None
    weight: float
    absent: str | None
    adds: dict[str, Any] | None
    scores: list[list[str]]
    card: dict[str, Any]


@dataclass(frozen=True)
class Served:
    name: str
    task: str | None
    labels: list[str]
    takes: str
    members: list[Member]
    problems: list[str]
    accepted: int


class NewPanel(Body):
    """`task` and `labels` are for labelling scans by hand before it has a member."""

    name: PanelName
    task: Literal["segment", "classify"] | None = None
    labels: list[Name] = Field(default_factory=list, max_length=64)


class Adoption(Body):
    job: Annotated[str, Field(pattern=ID)]


class Signer(Body):
    key: Key
    name: Name


@router.get("/panels")
def list_panels(site: Here, person: Reader) -> list[Served]:
    return [get_panel(site, person, name) for name in site.panels.names()]


@router.post("/panels", status_code=201)
def add_panel(site: Here, person: Manager, body: NewPanel) -> Served:
    distinct = set(map(label_key, filter(has_value, body.labels))) - {"", "background"}
    if body.task and not len(body.labels) == len(distinct) >= 1 + (body.task == "classify"):
        raise MedquorumError(
            "Give each label once, and none called None or background. Classes need two."
        )
    site.panels.add(body.name, body.task and Purpose(body.task, body.labels))
    return get_panel(site, person, body.name)


@router.get("/panels/{panel}")
def get_panel(site: Here, _: Reader, panel: PanelName) -> Served:
    folder = site.panels.folder(panel)
    infos, problems = medquorum.panel_list(folder)
    fits = (job.outcome or {} for job in site.jobs.latest(["fit"], panel) if job.state == "done")
    adds = {each["id"]: each for each in next(fits, {}).get("members", [])}
    members = [
        Member(
            info.path.stem,
            info.id,
            info.signer,
            info.trusted_as,
            0 if isinstance(vote, str) else vote,
            vote if isinstance(vote, str) else None,
            adds.get(info.id),
            _scores(info.card),
            info.card.model_dump(exclude=_SMALL_CARD),
        )
        for info, vote in zip(infos, votes_in(folder, infos), strict=True)
    ]
    card = infos[0].card if infos else None
    purpose = card or site.panels.purpose(panel)
    takes = f"{card.modality or ''} {'volumes' if card.slices else 'pictures'}" if card else ""
    return Served(
        panel,
        purpose.task if purpose else None,
        purpose.labels if purpose else [],
        takes.strip(),
        members,
        [site.without_paths(problem.message) for problem in problems],
        site.results.count_accepted(panel),
    )


def _scores(card: Card) -> list[list[str]]:
    if not (own := card.held_out):
        return []
    return wording.score_table([("At its own site", own.model_dump()["scores"])], own.distance_unit)


@router.post(
    "/panels/{panel}/members", status_code=201, response_model=Served, openapi_extra=uploads.BODY
)
async def add_member(site: Here, person: Manager, request: Request, panel: PanelName) -> object:
    """Add model files. For an unknown signer, 409 gives their key: trust it, and try again."""
    folder, upload = site.panels.folder(panel), site.upload(new_id())

    def added(files: list[Path]) -> object:
        try:
            for info in map(medquorum.describe, files):
                if not info.trusted_as:
                    detail = f"The signer of {info.path.name} is not trusted here."
                    return JSONResponse({"detail": detail, "signer": info.signer}, 409)
            medquorum.panel_add(folder, files)
        except MedquorumError as error:
            raise MedquorumError(
                site.without_paths(explain(error), {upload: "the upload"})
            ) from error
        finally:
            shutil.rmtree(upload)
        return get_panel(site, person, panel)

    async with uploads.received(request, upload) as files:
        return await run_in_threadpool(added, files)


@router.post("/panels/{panel}/adoptions", status_code=201)
def adopt_model(site: Here, person: Manager, panel: PanelName, body: Adoption) -> Served:
    """Add the model that a job made. To go back, remove that member."""
    job = site.jobs.get(body.job)
    if job.state != "done" or not (model := site.jobs.folder(job.id) / MODEL).exists():
        raise NotFoundError("model")
    named = site.upload(new_id()) / f"{job.kind}-{job.created[:10]}.mqm"
    named.parent.mkdir(parents=True)
    try:
        medquorum.panel_add(site.panels.folder(panel), shutil.copyfile(model, named))
    except MedquorumError as error:
        raise MedquorumError(
            site.without_paths(explain(error), {named.parent: "the upload"})
        ) from error
    finally:
        shutil.rmtree(named.parent)
    return get_panel(site, person, panel)


@router.delete("/panels/{panel}/members/{member}")
def remove_member(
    site: Here,
    person: Manager,
    panel: PanelName,
    member: Annotated[str, InPath(pattern="^[0-9a-f]{64}$")],
) -> Served:
    """By its id. Its file moves to the panel's sub-folder removed/."""
    folder = site.panels.folder(panel)
    if not (files := [e.path for e in medquorum.panel_list(folder)[0] if e.id == member]):
        raise NotFoundError("member")
    for file in files:
        medquorum.panel_remove(folder, file.name)
    return get_panel(site, person, panel)


@router.get("/signers")
def list_signers(_: Reader) -> list[Signer]:
    """This site's own key comes first."""
    signers = {medquorum.own_key(): THIS_SITE} | medquorum.trusted()
    return [Signer.model_construct(key=key, name=name) for key, name in signers.items()]


@router.post("/signers", status_code=201)
def trust_signer(person: Manager, body: Signer) -> list[Signer]:
    medquorum.trust(body.key, body.name)
    return list_signers(person)


@router.delete("/signers/{key}")
def distrust_signer(person: Manager, key: Key) -> list[Signer]:
    """Their members lose their votes at once."""
    medquorum.distrust(key)
    return list_signers(person)
