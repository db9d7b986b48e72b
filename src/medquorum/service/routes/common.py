"""What the routes share: who is asking, and the site."""

from typing import Annotated

from fastapi import Depends, HTTPException, Path, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, StringConstraints

from medquorum.service.guard import API
from medquorum.store.jobs import Job
from medquorum.store.panels import NAME
from medquorum.store.site import Site
from medquorum.store.tokens import Person

ID = r"^[0-9a-f]{24}$"

Id = Annotated[str, Path(pattern=ID)]
PanelName = Annotated[str, StringConstraints(pattern=NAME)]
Words = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _reader(
    request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]
) -> Person:
    """The guard has checked the token. This names it in the API's description."""
    person: Person = request.scope["user"]
    return person


Here = Annotated[Site, Depends(_site)]
Reader = Annotated[Person, Depends(_reader)]


async def _manager(person: Reader) -> Person:
    check_may(person)
    return person


Manager = Annotated[Person, Depends(_manager)]


def check_may(person: Person, owner: str | None = None) -> None:
    """A token that manages may do anything, and any token may undo its own."""
    if person.role != "manage" and person.name != owner:
        raise HTTPException(
            403, "This needs a token that may manage. Ask whoever runs the service."
        )


def queued(response: Response, job: Job) -> Job:
    response.status_code, response.headers["location"] = 202, f"{API}/jobs/{job.id}"
    return job


def attachment(data: bytes, name: str) -> Response:
    """`name` must be of our own making."""
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(data, media_type="application/octet-stream", headers=headers)
