"""The HTTP front: its routes, and what a request passes on its way to them."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

from farseek.errors import FarseekError, InputError
from farseek.evaluation.report import PAGES
from farseek.serving import chat, locate
from farseek.serving.door import Door
from farseek.serving.limits import Limits
from farseek.serving.mcp import Tools
from farseek.serving.monitoring import Counting, exposition
from farseek.serving.refusals import Failure, Refusal, refusal_for
from farseek.serving.service import Service

PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'"

Everywhere = Callable[[str], Awaitable[list[Any]]]  # what each running replica of a deployment reports


def build_api(service: Service, reports: Everywhere, digest: str | None = None) -> FastAPI:
    """`digest` is that of the key that clients must send."""
    settings = service.settings.serve
    # One JSON reply for each call: the MCP client refuses an event that is as large as a picture.
    sessions = StreamableHTTPSessionManager(
        Tools(service).server(), json_response=True, stateless=True, json_cancel_on_disconnect=True,
        max_request_body_size=int(settings.megabytes * 2**20) + 1,
    )  # fmt: skip
    api = FastAPIOffline(
        title="farseek",
        redoc_url=None,
        lifespan=lambda _: sessions.run(),
        responses={"4XX": {"model": Failure}, "5XX": {"model": Failure}},
    )
    for module in locate, chat:
        api.include_router(module.routes(service), dependencies=[locate.BEARER] * bool(digest))
    api.add_route("/mcp", StreamableHTTPASGIApp(sessions))  # type: ignore[arg-type]
    api.mount("/pages", StaticFiles(directory=PAGES))

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((PAGES / "app.html").read_bytes(), headers={"Content-Security-Policy": PAGE_POLICY})

    @api.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The front is alive."""
        return {"status": "ok"}

    @api.get("/readyz")
    async def readyz() -> dict[str, str]:
        """Each model has a replica that takes requests."""
        for name in "searcher", "reasoner":
            if not await reports(name):
                raise FarseekError(f"no replica of the {name} is ready")
        return {"status": "ready"}

    @api.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Prometheus metrics, from every front."""
        return Response(exposition(await reports("front")), media_type=CONTENT_TYPE_LATEST)

    for kind in FarseekError, RequestValidationError, HTTPException, ClientDisconnect, Exception:
        api.add_exception_handler(kind, _refuse)
    # A request meets these from last to first.
    api.add_middleware(Limits, settings)
    api.add_middleware(Door, digest, settings.origins)
    if settings.origins:
        api.add_middleware(CORSMiddleware, settings.origins, allow_methods=["*"], allow_headers=["*"])
    api.add_middleware(Counting, service.monitor)
    return api


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own reply would send the whole image back
        problem = max(error.errors()[:10], key=lambda own: (len(own["loc"]), not own["type"].endswith("_type")))
        # Among the steps of its place are the names of a union's members.
        place = [str(part)[:40] for part in problem["loc"][1:] if "[" not in str(part) and part != "constrained-str"]
        error = InputError(f"{'.'.join(place) or 'the body'}: {problem['msg'][:200]}")
    elif isinstance(error, ClientDisconnect):
        error = Refusal(499, "client_left", "the client left")
    elif isinstance(error, HTTPException):
        response = Refusal(error.status_code, "refused", error.detail).response()
        response.headers.update(error.headers or {})
        return response
    return refusal_for(error, request.scope["path"]).response()
