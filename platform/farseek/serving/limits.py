"""The limits on a body and on the queue, which refuse a request before it is read."""

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from farseek.config.serving import ServeSettings
from farseek.serving.refusals import Refusal

BODIES = 4  # of the largest size fit in memory together
SMALL = 2**16  # bytes; such a body always has room
MAX_VALUES = 100_000  # in JSON, where each costs a hundred times its bytes once it is parsed
BUSY = "the server's queue is full; try again shortly"


class Limits:
    def __init__(self, app: ASGIApp, settings: ServeSettings) -> None:
        self.app, self.queue, self.largest = app, settings.queue, settings.megabytes * 2**20
        self.too_large = f"the body is larger than the limit of {settings.megabytes:g} MiB (serve.megabytes)"
        self.requests = self.bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not get_route_path(scope).startswith(("/v1/", "/mcp")):
            return await self.app(scope, receive, send)
        declared = Headers(scope=scope).get("content-length", "")
        length = int(declared) if declared.isdecimal() else 0
        if length > self.largest:
            return await Refusal(413, "too_large", self.too_large).response()(scope, receive, send)
        if self.requests >= self.queue or (length > SMALL and self.bytes + length > BODIES * self.largest):
            return await Refusal(429, "rate_limit_exceeded", BUSY).response()(scope, receive, send)
        read, values, is_json = 0, 0, get_route_path(scope) != "/v1/images"

        async def counted() -> Message:
            """A body in chunks declares no length. FastAPI lets only this kind of exception through."""
            nonlocal read, values
            part = (message := await receive()).get("body", b"")
            read, self.bytes = read + len(part), self.bytes + len(part)
            values += sum(map(part.count, b",[{")) if is_json else 0
            if values > MAX_VALUES:
                raise HTTPException(413, f"the body has more than the limit of {MAX_VALUES:,} commas and brackets")
            if read > self.largest:
                raise HTTPException(413, self.too_large)
            if read > SMALL and self.bytes > BODIES * self.largest:
                raise HTTPException(429, BUSY)
            return message

        self.requests += 1
        try:
            await self.app(scope, counted, send)
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - read
