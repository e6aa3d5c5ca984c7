"""Who may come in: the origin, the host and the key."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Sequence

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from farseek.config.endpoint import key_in
from farseek.config.serving import ServeSettings
from farseek.errors import InputError
from farseek.serving.refusals import Refusal

OPEN = re.compile(r"/(healthz|readyz|docs|openapi\.json|(pages|static-offline-docs)/.*)?")  # they tell nothing private


def key_digest(settings: ServeSettings) -> str | None:
    """Only this goes to Ray, which shows and logs a deployment's arguments."""
    return _digest(key) if (key := key_in(settings.api_key_env)) else None


def check_address(host: str | None, digest: str | None, settings: ServeSettings) -> None:
    if not (digest or is_loopback(host or "")):
        where = host or "every address"
        raise InputError(f"listening on {where} needs a key for clients: set the variable {settings.api_key_env}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Door:
    def __init__(self, app: ASGIApp, digest: str | None, origins: Sequence[str]) -> None:
        self.app, self.digest, self.origins = app, digest, [origin.lower() for origin in origins]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), get_route_path(scope)) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self.app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> Refusal | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # With no key, a page whose own name resolves to this machine would pass for the same origin.
        known = is_loopback(re.sub(r":\d+$", "", host)) or any(own.endswith(f"//{host}") for own in self.origins)
        if not (self.digest or known):
            return Refusal(403, "foreign_host", "with no key, this server answers only as localhost")
        foreign = origin and origin not in (f"http://{host}", f"https://{host}", *self.origins)
        embedded = not origin and headers.get("sec-fetch-site") in ("cross-site", "same-site")  # as by <img>
        if foreign or (embedded and not OPEN.fullmatch(path)):
            return Refusal(403, "foreign_origin", "the request comes from another site; serve.origins allows one")
        scheme, _, key = headers.get("authorization", "").partition(" ")
        valid = self.digest and scheme.lower() == "bearer" and hmac.compare_digest(_digest(key.strip()), self.digest)
        if self.digest and not (valid or OPEN.fullmatch(path)):
            return Refusal(401, "invalid_api_key", "send the server's key as `Authorization: Bearer KEY`")
        return None


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
