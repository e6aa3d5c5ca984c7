"""The live web as a source. Each request passes the recording, then the cache, then goes out."""

import asyncio
import contextlib
import functools
import hashlib
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from PIL import Image

from farseek.assets.media import is_url
from farseek.assets.store import Store
from farseek.config.web import WebSettings
from farseek.errors import InputError, SourceError
from farseek.sources.pages.reading import read_page
from farseek.sources.source import HITS, PAGE, Hit, Index, Media, Page
from farseek.sources.web import guard, video
from farseek.sources.web.google import SerpApi, Serper
from farseek.sources.web.http import Http
from farseek.sources.web.jina import read_with_jina
from farseek.sources.web.keyless import MediaWiki, SearXNG
from farseek.sources.web.memo import Cache, Live, Recording, Request
from farseek.sources.web.provider import Provider
from farseek.types import Kind

PROVIDERS: dict[str, type[Provider]] = {
    "serper": Serper,
    "serpapi": SerpApi,
    "searxng": SearXNG,
    "mediawiki": MediaWiki,
}
KINDS: tuple[Kind, ...] = ("image", "audio", "video")
MAX_BATCHES = 10


class Web:
    live = True

    def __init__(self, settings: WebSettings, store: Store, cache: Path) -> None:
        if settings.record and settings.replay:
            raise InputError("set web.record or web.replay, not both")
        self.settings, self.store, self.http = settings, store, Http(settings)
        self.cache = Cache(cache, settings.cache_hours)
        kind = None if settings.replay else PROVIDERS.get(settings.search or "")
        self.provider = kind(self.http) if kind else None
        self.indexes = self.provider.indexes if self.provider else frozenset()
        self.accepts_local_images = bool(self.provider and self.provider.can_upload and settings.upload_images)
        self.recording = None
        if folder := settings.record or settings.replay:
            offered = None if settings.replay else sorted(map(str, self.indexes))
            directory = Path(folder).expanduser()
            self.recording = Recording(directory, offered, settings.retry_failed, self.accepts_local_images)
            if settings.replay:
                self.indexes = frozenset(self.recording.indexes)
                self.accepts_local_images = self.recording.accepts_local_images

    def holds(self, location: str) -> bool:
        return is_url(location)

    def held(self, location: str) -> None:
        return None

    async def search(self, index: Index, query: str, count: int, page: int = 1) -> list[Hit]:
        hits: list[Hit] = []
        for number in range(MAX_BATCHES):
            live = functools.partial(lambda n: self._provider.batch(index, query, n), number)
            try:
                batch = await self._reply(["search", index, query, number], live, HITS)
            except SourceError:
                if len(hits) > (page - 1) * count:
                    break
                raise
            new = [hit for hit in batch if hit not in hits]
            hits += new
            if len(new) < min(count, 5) or len(hits) >= page * count:  # a short batch is the last
                break
        return hits[(page - 1) * count : page * count]

    async def search_like(self, image: Image.Image, url: str | None, count: int) -> list[Hit]:
        request = ["like", url or hashlib.sha256(image.tobytes()).hexdigest()]
        # A private host's picture is the user's own.
        public = url if url and not guard.is_listed(guard.parsed(url), self.settings.hosts) else None
        return (await self._reply(request, lambda: self._provider.like(image, public), HITS))[:count]

    async def page(self, url: str) -> Page:
        return await self._reply(["page", url], lambda: self._page(url), PAGE)

    async def media(self, location: str, kind: Kind) -> str:
        request = ["media", kind, location]
        fetch: Live = functools.partial(self.cache.through, request, lambda: self._bound(location, kind), keep=False)
        if not (recording := self.recording):
            return str(await fetch())

        async def record() -> str:
            asset = await fetch()
            return await asyncio.to_thread(lambda: recording.store.adopt(asset, self.store.path(asset)))

        asset = await recording.through(request, record)
        await asyncio.to_thread(self.store.adopt, asset, recording.store.path(asset))
        await asyncio.to_thread(lambda: self.store.bind(self.store.link(location, kind), asset))
        return str(asset)

    @property
    def _provider(self) -> Provider:
        assert self.provider, "without one, no search is on offer"
        return self.provider

    async def _reply[T](self, request: Request, call: Callable[[], Awaitable[T]], shape: Any) -> T:
        async def live() -> Any:
            return shape.dump_python(await call(), mode="json")

        # What one run was allowed to reach must not reach another through the cache.
        context = self.settings.model_dump(include={"search", "search_url", "reader", "reader_url", "hosts"})
        cached: Live = functools.partial(self.cache.through, [context, *request], live)
        return shape.validate_python(await (self.recording.through(request, cached) if self.recording else cached()))

    async def _page(self, url: str) -> Page:
        address = guard.parsed(url)
        if self.settings.reader == "jina" and not guard.is_listed(address, self.settings.hosts):
            await self._check(url)  # a Jina of the user's own could reach their network
            return await read_with_jina(self.http, url)
        reply = await self.http.get(url, skip=KINDS)
        content_type = reply.headers.get("content-type", "")
        if kind := next((kind for kind in KINDS if content_type.lower().startswith(kind)), None):
            return Page(reply.url, "", (Media(kind, url),))
        return await asyncio.to_thread(read_page, reply.content, content_type, reply.url)

    async def _bound(self, url: str, kind: Kind) -> str:
        """The bytes that this URL gave first, if they are still kept."""
        await self._check(url)
        link = await asyncio.to_thread(self.store.link, url, kind)
        if first := await asyncio.to_thread(self.store.kept, link):
            return first
        await asyncio.to_thread(self.store.bind, link, fresh := await self._download(url, kind))
        return await asyncio.to_thread(self.store.kept, link) or fresh

    async def _check(self, url: str) -> None:
        with contextlib.suppress(guard.Unreachable):  # what is already here opens with the network off
            await guard.permitted(guard.parsed(url), self.settings.hosts)

    async def _download(self, url: str, kind: Kind) -> str:
        if kind == "image":
            return await asyncio.to_thread(self.store.add, (await self.http.get(url)).content, "the picture")
        with tempfile.TemporaryDirectory() as folder:
            if await asyncio.to_thread(video.is_video_site, url, self.settings):
                path = await asyncio.to_thread(video.download, url, Path(folder), self.settings)
            else:
                with (path := Path(folder, "clip")).open("wb") as file:
                    await self.http.get(url, into=file)
            return await asyncio.to_thread(self.store.add_clip, path, "what is at that address")
