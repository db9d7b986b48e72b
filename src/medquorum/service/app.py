"""The routes and the page as one application."""

import errno
from collections.abc import Collection
from functools import partial
from pathlib import Path

import jinja2
from anyio import CapacityLimiter
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector
from starlette.requests import ClientDisconnect

import medquorum
from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import WriteError
from medquorum.base.machine import cores
from medquorum.service.guard import API, Guard
from medquorum.service.logs import AuditLog
from medquorum.service.routes import (
    access,
    datasets,
    jobs,
    pacs,
    panels,
    predictions,
    results,
    slicer,
)
from medquorum.store.database import NotFoundError
from medquorum.store.jobs import QUEUES, FullError
from medquorum.store.site import Site

_HERE = Path(__file__).parent
_STATUSES = {NotFoundError: 404, FullError: 429, WriteError: 507}
_DESCRIPTION = (
    "For research use; not a medical device. Send a token as Authorization: Bearer TOKEN. "
    'An error has the body {"detail": "what is wrong, and the fix"}.'
)


def create_app(site: Site, hosts: Collection[str]) -> FastAPI:
    app = FastAPI(
        title="medquorum",
        version=medquorum.__version__,
        description=_DESCRIPTION,
        openapi_url=f"{API}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Traces would hold searches for patients, and the environment can send them elsewhere.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    registry, audit = _registry(site), AuditLog(site.database.folder)
    app.state.site, app.state.audit, app.state.registry = site, audit, registry
    app.state.node = None
    app.state.turns = CapacityLimiter(cores())
    for module in (predictions, results, jobs, datasets, panels, pacs, access):
        app.include_router(module.router, prefix=API)
    app.include_router(slicer.router)

    @app.get(f"{API}/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        page = jinja2.Template((_HERE / "templates/docs.html").read_text("utf-8"), autoescape=True)
        return HTMLResponse(page.render(api=app.openapi()))

    @app.get("/", include_in_schema=False)
    def page() -> HTMLResponse:
        return HTMLResponse((_HERE / "static/index.html").read_bytes())

    @app.exception_handler(MedquorumError)
    async def refused(_: Request, error: MedquorumError) -> JSONResponse:
        status = _STATUSES.get(type(error), 422)
        headers = {"retry-after": "5"} if status == 429 else None
        return JSONResponse({"detail": site.without_paths(explain(error))}, status, headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        detail = f"{'.'.join(map(str, first['loc'][1:])) or 'The body'}: {first['msg']}."
        return JSONResponse({"detail": detail.encode(errors="replace").decode()[:300]}, 422)

    @app.exception_handler(OSError)
    async def unwritable(_: Request, error: OSError) -> JSONResponse:
        if error.errno == errno.ENAMETOOLONG:
            return JSONResponse({"detail": "A file's path is too long. Shorten it."}, 422)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        return JSONResponse({"detail": "The service's disk is full. Delete some results."}, 507)

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, error: ClientDisconnect) -> JSONResponse:
        return JSONResponse({"detail": "The upload was cut short."}, 400)

    app.mount("/static", StaticFiles(directory=_HERE / "static"))
    app.add_middleware(Guard, hosts=hosts, tokens=site.tokens, audit=audit, registry=registry)
    return app


def _registry(site: Site) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    gauge = Gauge("medquorum_open_jobs", "Jobs that wait or run.", ["queue"], registry=registry)
    for queue in QUEUES:
        gauge.labels(queue).set_function(partial(site.jobs.count_open, queue))
    waiting = Gauge("medquorum_undelivered", "Results that wait for the PACS.", registry=registry)
    waiting.set_function(site.outbox.count_waiting)
    return registry
