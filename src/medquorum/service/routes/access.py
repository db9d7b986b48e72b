"""Signing in, tokens, the audit log, health and metrics."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from medquorum.base.errors import MedquorumError
from medquorum.models.card import Name
from medquorum.service.guard import API
from medquorum.service.routes.common import Body, Here, Manager, Reader
from medquorum.store.tokens import Person, Role

router = APIRouter(tags=["Access"])


class NewToken(Body):
    name: Name
    role: Role = "read"


@dataclass(frozen=True)
class Issued:
    name: str
    role: Role
    token: str


@dataclass(frozen=True)
class SignedIn(Person):
    pacs: bool


@router.get("/health")
async def health() -> dict[str, str]:
    """It needs no token."""
    return {"status": "ok"}


@router.get("/me")
async def sign_in(request: Request, person: Reader) -> SignedIn:
    """Whose token this is, and whether the DICOM node is on."""
    return SignedIn(**vars(person), pacs=request.app.state.node is not None)


@router.get("/tokens")
def list_tokens(site: Here, _: Manager) -> list[Person]:
    return site.tokens.people()


@router.post("/tokens", status_code=201)
def add_token(site: Here, _: Manager, response: Response, body: NewToken) -> Issued:
    """The token is shown this once."""
    token = site.tokens.add(body.name, body.role)
    response.headers["location"] = f"{API}/tokens/{quote(body.name)}"
    return Issued(body.name, body.role, token)


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(site: Here, person: Manager, name: Name) -> None:
    if name == person.name:
        raise MedquorumError("That is the token in use. Revoke it with another one.")
    site.tokens.revoke(name)


@router.get("/audit")
def get_audit_log(request: Request, _: Manager) -> list[dict[str, Any]]:
    """Who did what lately, newest first."""
    return list(request.app.state.audit.latest())


@router.get("/metrics", response_class=Response)
def get_metrics(request: Request, _: Reader) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)
