"""The part of MONAI Label's protocol with which 3D Slicer segments a volume and submits a label."""

import json
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Form, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.panels.result import Result
from medquorum.scans.finding import read
from medquorum.scans.itk import write_nrrd
from medquorum.service import uploads
from medquorum.service.routes.common import Here, PanelName, Reader
from medquorum.service.slicer import Desk, for_volumes, submit
from medquorum.store.database import new_id
from medquorum.store.site import Site

router = APIRouter(include_in_schema=False)

Name = Annotated[str, Query(max_length=500)]


class _Segment(BaseModel):
    name: str
    idx: int


class _Params(BaseModel):
    client_id: str | None = None
    label_info: list[_Segment] = []


@dataclass(frozen=True)
class _Upload:
    folder: Path
    files: list[Path]
    params: _Params

    @property
    def file(self) -> Path:
        if len(self.files) != 1:
            raise MedquorumError("Send one file.")
        return self.files[0]


@asynccontextmanager
async def _uploaded(site: Site, request: Request) -> AsyncIterator[_Upload]:
    folder, fields = site.upload(new_id()), dict[str, bytes]()
    async with uploads.received(request, folder, fields=fields) as files:
        try:
            yield _Upload(folder, files, _Params.model_validate_json(fields.get("params", b"{}")))
        except ValidationError as error:
            raise MedquorumError("params is not the JSON that MONAI Label sends.") from error
        except MedquorumError as error:
            desks = site.database.folder.glob("slicer/*/volume")
            names = dict.fromkeys([*(file.parent for file in files), *desks], "the upload")
            error.args = (site.without_paths(explain(error), names),)
            raise
    await run_in_threadpool(shutil.rmtree, folder)


@router.get("/auth/")
async def needs_token() -> dict[str, bool]:
    return {"enabled": True}


@router.post("/auth/token")
def slicer_sign_in(site: Here, password: Annotated[str, Form()]) -> dict[str, str]:
    """The password is a token, and the user's name is not used."""
    if not site.tokens.holder(password.strip()):
        raise HTTPException(401, "Give a token as the password. Make one with: medquorum token add")
    return {"access_token": password.strip(), "token_type": "Bearer"}


@router.get("/auth/token/valid")
async def is_signed_in(_: Reader) -> bool:
    return True


@router.get("/info/")
def list_segmenters(site: Here, _: Reader) -> dict[str, Any]:
    served = for_volumes(site)
    models = {
        name: {
            "type": "segmentation",
            "labels": _numbered(labels),
            "dimension": 3,
            "description": "For research use only.",
            "config": {},
        }
        for name, (labels, has_members) in served.items()
        if has_members
    }
    accepted = sum(map(site.results.count_accepted, served))
    return {
        "name": "medquorum",
        "version": medquorum.__version__,
        "labels": list(dict.fromkeys(label for labels, _ in served.values() for label in labels)),
        "models": models,
        "trainers": {},
        "strategies": {},
        "datastore": {"total": accepted, "completed": accepted},
    }


@router.put("/session/")
async def add_session(site: Here, person: Reader, request: Request) -> dict[str, str]:
    session = new_id()
    async with _uploaded(site, request) as upload:
        await run_in_threadpool(Desk.of(site, person.name, session).put, upload.file, "volume")
    return {"session_id": session}


@router.get("/session/{session}")
def get_session(site: Here, person: Reader, session: str) -> dict[str, str]:
    """Empty if it is gone, on which the plug-in sends its volume again."""
    return {"session_id": session} if Desk.of(site, person.name, session).folder.exists() else {}


@router.delete("/session/{session}")
def delete_session(site: Here, person: Reader, session: str) -> dict[str, str]:
    Desk.of(site, person.name, session).clear()
    return {}


@router.put("/datastore/")
async def add_volume(site: Here, person: Reader, request: Request, image: Name) -> dict[str, str]:
    async with _uploaded(site, request) as upload:
        desk = Desk.of(site, person.name, upload.params.client_id, image)
        await run_in_threadpool(desk.put, upload.file, image)
    return {"image": image}


@router.put("/datastore/label")
async def add_label(site: Here, person: Reader, request: Request, image: Name) -> dict[str, str]:
    async with _uploaded(site, request) as upload:
        desk = Desk.of(site, person.name, upload.params.client_id, image)
        names = {each.idx: each.name for each in upload.params.label_info}
        arguments = (site, person.name, desk, upload.file, names)
        reading = await to_thread.run_sync(submit, *arguments, limiter=request.app.state.turns)
    return {"image": image, "label": image, "panel": reading.panel, "result": reading.id}


@router.post("/infer/{panel}")
async def segment_volume(
    site: Here,
    person: Reader,
    request: Request,
    panel: PanelName,
    image: Name = "",
    session_id: Name = "",
) -> Response:
    """Of the volume in the request, in the session, or uploaded under that name."""
    async with _uploaded(site, request) as upload:
        desk = Desk.of(site, person.name, upload.params.client_id, image)
        source = Desk.of(site, person.name, session_id) if session_id else desk
        volume = upload.file if upload.files and not session_id else source.volume
        arguments = (site, panel, volume, upload.folder / f"{new_id()}.nrrd")
        answer = await to_thread.run_sync(_segment, *arguments, limiter=request.app.state.turns)
        desk.remember(panel)
    return answer


def _segment(site: Site, name: str, volume: Path, file: Path) -> Response:
    panel, scan = site.panels.loaded(name), read(volume)
    if not (panel and panel.task == "segment" and scan.grid.placement):
        raise MedquorumError(f"Give a volume, and a panel that outlines, which {name} may not.")
    result = panel.outline(scan)
    write_nrrd(file, result.mask.labels, scan.grid.placement)
    boundary = secrets.token_hex(16)
    parts = {
        'name="params"\r\nContent-Type: application/json': _said(result),
        f'name="image"; filename="{file.name}"\r\nContent-Type: application/octet-stream': (
            file.read_bytes()
        ),
    }
    body = b"".join(
        f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data + b"\r\n"
        for head, data in parts.items()
    )
    kind = f"multipart/form-data; boundary={boundary}"
    return Response(body + f"--{boundary}--\r\n".encode(), media_type=kind)


def _said(result: Result) -> bytes:
    said = {"status": result.status, "message": result.message, **result.measurements}
    return json.dumps({"label_names": _numbered(result.labels), **said}).encode()


def _numbered(labels: Sequence[str]) -> dict[str, int]:
    return {label: number for number, label in enumerate(labels, 1)}
