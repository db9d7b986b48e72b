"""What every request passes first: its host, origin, token, rate and size."""

import re
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medquorum.service.logs import LOG, AuditLog
from medquorum.store.tokens import Tokens

API = "/api/v1"

MOST_UPLOAD_BYTES, MOST_OTHER_BYTES, MOST_CORRECTION_BYTES = 20 * 10**9, 100_000, 50_000_000
REQUESTS_A_SECOND, BURST = 500, 3000

_OPEN = {"/", "/auth/", *(f"{API}/{name}" for name in ("health", "openapi.json", "docs"))}
_SIGN_IN = "/auth/token"
# These routes stream to disk. Any other would hold its body in memory.
_STREAMED = re.compile(
    rf"POST {API}/(.*/)?(predictions|datasets|members|imports|dicom-web/studies(/[^/]+)?)"
    r"|PUT /(session/|datastore/(label)?)|POST /infer/[^/]+"
)
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
# Besides every change.
_AUDITED = ("get_result", "get_result_file", "get_job_file")


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str],
        tokens: Tokens,
        audit: AuditLog,
        registry: CollectorRegistry,
    ) -> None:
        self._app, self._hosts, self._tokens, self._audit = app, hosts, tokens, audit
        self._allowances: dict[str | None, tuple[float, float]] = {}
        self._seconds = Histogram(
            "medquorum_request_seconds",
            "Time to answer.",
            ["operation", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, made = time.perf_counter(), 0, ""

        async def sending(message: Message) -> None:
            nonlocal status, made
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                status, made = message["status"], headers.get("location", "")
            await send(message)

        try:
            most = self._admit(scope)
            await self._app(scope, _limited(receive, most), sending)
        except HTTPException as error:
            await JSONResponse({"detail": error.detail}, error.status_code, error.headers)(
                scope, receive, sending
            )
        except Exception:
            LOG.exception("A request failed.")
            if not status:
                detail = "Something unexpected went wrong. The service's log says where."
                await JSONResponse({"detail": detail}, 500)(scope, receive, sending)
        operation = getattr(scope.get("endpoint"), "__name__", "other")
        self._seconds.labels(operation, status).observe(time.perf_counter() - began)
        person = scope.get("user")
        if person and "route" in scope and (scope["method"] != "GET" or operation in _AUDITED):
            # A refused request's path could hold any text.
            about = {name: str(own) for name, own in scope["path_params"].items() if status < 400}
            self._audit.note(
                person.name, operation, about | ({"made": made} if made else {}), status
            )
        return None

    def _admit(self, scope: Scope) -> int:
        """The most bytes that its body may have."""
        headers, path = Headers(scope=scope), scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if _host_in(f"//{host}") not in self._hosts:
            raise HTTPException(400, "This service does not go by that name. Start it with --name.")
        if origin is not None and origin.lower().partition("://")[2] != host:
            raise HTTPException(403, "Pages of other sites may not use this service.")
        if path.startswith("/static/") or path in _OPEN:
            return 0
        if path == _SIGN_IN:
            self._spend(None)
            return MOST_OTHER_BYTES
        scheme, _, token = headers.get("authorization", "").partition(" ")
        person = scope["user"] = (
            self._tokens.holder(token.strip()) if scheme.lower() == "bearer" else None
        )
        self._spend(person.name if person else None)
        if person is None:
            raise HTTPException(
                401,
                "Give a valid token, as Authorization: Bearer TOKEN.",
                {"www-authenticate": "Bearer"},
            )
        most = MOST_CORRECTION_BYTES if path.endswith("/acceptance") else MOST_OTHER_BYTES
        if _STREAMED.fullmatch(f"{scope['method']} {path}"):
            most = MOST_UPLOAD_BYTES
        # MONAI Label's client repeats its last upload's length on requests that have no body.
        if (
            scope["method"] not in ("GET", "DELETE")
            and int(headers.get("content-length", 0)) > most
        ):
            raise _too_large(most)
        return most

    def _spend(self, name: str | None) -> None:
        """All who have no token share one allowance."""
        now = time.monotonic()
        left, then = self._allowances.get(name, (BURST, now))
        left = min(BURST, left + (now - then) * REQUESTS_A_SECOND)
        if left < 1:
            detail = f"A token may make {REQUESTS_A_SECOND} requests a second. Slow down."
            raise HTTPException(429, detail, {"retry-after": "1"})
        self._allowances[name] = left - 1, now


def _host_in(address: str) -> str | None:
    try:
        return urlsplit(address).hostname
    except ValueError:
        return None


def _limited(receive: Receive, most: int) -> Receive:
    received = 0

    async def receiving() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > most:
            raise _too_large(most)
        return message

    return receiving


def _too_large(most: int) -> HTTPException:
    return HTTPException(413, f"This request may hold {most / 10**6:,g} MB. Send less at a time.")
