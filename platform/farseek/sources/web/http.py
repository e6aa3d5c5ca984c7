"""Requests with retries, a pace for each host, and caps on size and time."""

import asyncio
import contextlib
import functools
import importlib.metadata
import logging
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import IO, Any

import httpx2

from farseek.config.web import WebSettings
from farseek.errors import SourceError
from farseek.models.text_tools import parse_json
from farseek.retrying import Transient, asked_wait, retried
from farseek.sources.web import guard

MAX_REDIRECTS = 10
SERVICE_PACE = 5  # a paid service takes this many times more requests than a site
AT_ONCE = 3  # requests to one site, which is Wikimedia's rule
WIKIMEDIA_DOMAINS = {
    *("wikipedia.org", "wikimedia.org", "wikidata.org", "wiktionary.org", "wikisource.org", "wikibooks.org"),
    *("wikiquote.org", "wikivoyage.org", "wikinews.org", "wikiversity.org", "mediawiki.org"),
}

log = logging.getLogger(__name__)


def is_wikimedia_host(host: str) -> bool:
    return ".".join(host.split(".")[-2:]) in WIKIMEDIA_DOMAINS


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: httpx2.Headers
    content: bytes

    @functools.cached_property
    def json(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        value = parse_json(self.content.decode(errors="replace"))
        return value if isinstance(value, dict) else {}

    def failure(self, cause: str, may_pass: bool | None = None, kind: type[SourceError] = SourceError) -> Exception:
        """By default, the status says whether another try may go better."""
        error = kind(" ".join(cause.split())[:300])
        passing = self.status in (408, 429, 500, 502, 503, 504) if may_pass is None else may_pass
        return Transient(error, asked_wait(self.headers)) if passing else error

    def refusal(
        self, service: str, key: str, cause: object, may_pass: bool | None = None, kind: type[SourceError] = SourceError
    ) -> Exception:
        """A failure in a service's own words, which may quote the key."""
        said = f"{service} answered {self.status}: {cause or 'no reason given'}"
        return self.failure(said.replace(key, "[key]") if key else said, may_pass, kind)


class Http:
    """It uses httpx's transport alone: the client would keep cookies, and log URLs that hold keys."""

    def __init__(self, settings: WebSettings) -> None:
        self.settings = settings
        contact = f" ({settings.contact})" if settings.contact else ""
        self.agent = f"farseek/{importlib.metadata.version('farseek')}{contact}"
        self._free_at: defaultdict[str, float] = defaultdict(float)
        self._slots: dict[tuple[object, str], asyncio.Semaphore] = {}
        self._has_warned_about_contact = False

    @functools.cached_property
    def _transport(self) -> httpx2.AsyncHTTPTransport:
        # Connections are made to addresses, so a kept one could serve another host under the wrong certificate.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx2.AsyncHTTPTransport(verify=ssl.create_default_context(), limits=limits, proxy=self.settings.proxy)

    async def service[T](
        self, method: str, url: str, read: Callable[[Reply], T], paid: bool = True, **options: Any
    ) -> T:
        """Call a service that the user chose. `read` raises `Reply.failure` for a bad reply."""

        async def attempt() -> T:
            request = httpx2.Request(method, url, **options)
            async with self._exchange(request, [], SERVICE_PACE if paid else 1, 1) as response:
                reply = await self._read(response, url)
            try:
                return read(reply)
            except LookupError, TypeError, AttributeError, ValueError:
                raise SourceError(f"{request.url.host} sent a reply of an unknown shape") from None

        return await retried(attempt, self.settings.attempts)

    async def get(self, address: str, into: IO[bytes] | None = None, skip: tuple[str, ...] = ()) -> Reply:
        """Fetch what a model or a page named. A clip goes `into` a file; bodies of the types in `skip` are left."""

        async def attempt() -> Reply:
            url = guard.parsed(address)
            for _ in range(MAX_REDIRECTS):
                addresses = await guard.permitted(url, self.settings.hosts)
                async with self._exchange(httpx2.Request("GET", url), addresses, 1, 10 if into else 1) as response:
                    head = Reply(str(url), response.status_code, response.headers, b"")
                    if not response.has_redirect_location:
                        if not response.is_success:
                            raise head.failure(
                                f"{url.host} answered {head.status} {httpx2.codes.get_reason_phrase(head.status)}"
                            )
                        skipped = head.headers.get("content-type", "").lower().startswith(skip)
                        return head if skipped else await self._read(response, str(url), into)
                    url = guard.parsed(str(url.join(head.headers["location"])))
            raise SourceError(f"{url.host} redirects more than {MAX_REDIRECTS} times")

        return await retried(attempt, self.settings.attempts)

    @contextlib.asynccontextmanager
    async def _exchange(
        self, request: httpx2.Request, addresses: list[str], pace: int, patience: int
    ) -> AsyncIterator[httpx2.Response]:
        host, seconds = request.url.host, self.settings.timeout * patience
        self._warn_if_contact_is_missing(host)
        request.headers.update({"User-Agent": self.agent, "Accept-Encoding": "gzip"})
        slots = self._slots.setdefault((asyncio.get_running_loop(), host), asyncio.Semaphore(AT_ONCE * pace**2))
        async with slots:
            turn = max(self._free_at[host], time.monotonic())
            self._free_at[host] = turn + 1 / (self.settings.per_second * pace)
            await asyncio.sleep(turn - time.monotonic())
            try:
                async with asyncio.timeout(seconds):
                    response = await self._send(request, [] if self.settings.proxy else addresses)
                    try:
                        yield response
                    finally:
                        await response.aclose()
            except TimeoutError:
                raise SourceError(f"{host} took longer than {seconds:g} s") from None
            except httpx2.DecodingError, httpx2.InvalidURL, httpx2.LocalProtocolError:
                raise SourceError(f"the exchange with {host} was malformed") from None
            except httpx2.TransportError as error:
                raise Transient(
                    SourceError(f"{host} cannot be reached: {str(error)[:200] or type(error).__name__}")
                ) from None

    def _warn_if_contact_is_missing(self, host: str) -> None:
        """Any provider's hits can lead to Wikimedia, so this cannot be checked from the settings alone."""
        if is_wikimedia_host(host) and not (self.settings.contact or self._has_warned_about_contact):
            self._has_warned_about_contact = True
            log.warning("%s rate-limits clients that give no contact: set web.contact to an email address", host)

    async def _send(self, request: httpx2.Request, addresses: list[str]) -> httpx2.Response:
        named = request.url
        request.extensions = {"timeout": {"connect": 10}, "sni_hostname": named.raw_host.decode()}
        for address in addresses[:-1]:
            request.url = named.copy_with(host=address)
            with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._transport.handle_async_request(request)
        request.url = named.copy_with(host=addresses[-1]) if addresses else named
        return await self._transport.handle_async_request(request)

    async def _read(self, response: httpx2.Response, url: str, into: IO[bytes] | None = None) -> Reply:
        megabytes = self.settings.megabytes * (10 if into else 1)
        too_large = SourceError(f"it is larger than the limit of {megabytes:g} MB")
        declared, chunks, room = response.headers.get("content-length", ""), [], megabytes * 10**6
        if declared.isdecimal() and int(declared) > room:
            raise too_large
        # One chunk of another compression, or of several stacked, could unpack to gigabytes.
        if response.headers.get("content-encoding", "").lower() not in ("", "identity", "utf-8", "gzip", "deflate"):
            raise SourceError("the reply has a compression that was not asked for")
        if into:
            into.seek(0)
            into.truncate()
        async for chunk in response.aiter_bytes():
            if (room := room - len(chunk)) < 0:
                raise too_large
            into.write(chunk) if into else chunks.append(chunk)
        return Reply(url, response.status_code, response.headers, b"".join(chunks))
