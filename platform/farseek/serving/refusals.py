"""Errors as HTTP replies, in OpenAI's shape."""

import json
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from farseek.errors import ContextFull, EndpointError, FarseekError, InputError, SourceError, TooLarge

STATUSES: dict[type[FarseekError], tuple[int, str]] = {
    TooLarge: (413, "too_large"),
    InputError: (422, "invalid_value"),
    SourceError: (422, "invalid_image_url"),
    ContextFull: (400, "context_length_exceeded"),
    EndpointError: (502, "upstream_failed"),
    FarseekError: (503, "unavailable"),
}
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    # OpenAI's client would otherwise repeat all the work twice.
    408: {"X-Should-Retry": "false"},
    502: {"X-Should-Retry": "false"},
}


class Cause(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class Failure(BaseModel):
    error: Cause


class Refusal(FarseekError):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return as_json(self.body, self.status, HEADERS.get(self.status))


def refusal_for(error: BaseException, path: str = "") -> Refusal:
    if isinstance(error, Refusal):
        return error
    if not isinstance(error, FarseekError):
        return Refusal(500, "internal_error", "the server failed; its log has the cause")
    status, code = next(own for kind, own in STATUSES.items() if isinstance(error, kind))
    # OpenAI's clients expect 400 for a request that is malformed.
    return Refusal(400 if status == 422 and path.endswith("/completions") else status, code, str(error))


def as_json(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII: a client's or a model's text can hold half a surrogate pair, which UTF-8 cannot."""
    return Response(json.dumps(body), status, headers, "application/json")
