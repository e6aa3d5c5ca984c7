"""Media from and for clients. A client gives bytes, an id or a public address, and never a path."""

import asyncio
import functools
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farseek.assets.decoding import as_jpeg, upright_size
from farseek.assets.media import data_url_bytes, is_url
from farseek.assets.store import ID, Store, kind_of
from farseek.config.settings import Settings
from farseek.errors import InputError, TooLarge
from farseek.sources.web.http import Http
from farseek.types import Box, Size, View

LARGE = 32_000_000  # pixels


class Intake:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings, self.store, self.http = settings.serve, store, Http(settings.web)
        self._large = ThreadPoolExecutor(2, "decoding")  # the largest image takes 4 GB

    async def image(self, given: str) -> str:
        if ID.fullmatch(given):
            await self.size(given)
            return given
        if given.startswith("data:"):
            return await self.add(await asyncio.to_thread(data_url_bytes, given))
        if is_url(given) and self.settings.fetch_urls:
            return await self.add((await self.http.get(given)).content)
        raise InputError("an image must be a base64 data URL or an image id" + ", or a URL" * self.settings.fetch_urls)

    async def size(self, image: str) -> Size:
        if not ID.fullmatch(image) or kind_of(image) != "image":
            raise InputError(f"{image[:40]!r} is not an image id")
        return await asyncio.to_thread(self.store.size, image)

    async def add(self, content: bytes) -> str:
        size = await asyncio.to_thread(upright_size, content, "the image")
        if size.area > self.settings.max_pixels:
            raise TooLarge(f"the image has {size.area:,} pixels, and serve.max_pixels is {self.settings.max_pixels:,}")
        return await self._decoding(size, functools.partial(self.store.add, content))

    async def clip(self, data_url: str) -> str:
        def add() -> str:
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(data_url_bytes(data_url))
                return self.store.add_clip(Path(file.name), "the clip")

        return await asyncio.to_thread(add)

    async def jpeg(self, view: View, region: Box | None = None) -> bytes:
        original, _ = await asyncio.to_thread(self.store.origin, view.asset)
        return await self._decoding(await self.size(original), lambda: as_jpeg(self.store.pixels(view, region), 90))

    async def _decoding[T](self, size: Size, work: Callable[[], T]) -> T:
        """Large pictures take turns, and small ones do not wait behind them."""
        return await asyncio.get_running_loop().run_in_executor(self._large if size.area > LARGE else None, work)
