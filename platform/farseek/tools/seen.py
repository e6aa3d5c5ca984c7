"""The pictures and clips that one episode has been told of. A model reaches only these, and what a source holds."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farseek.assets.media import data_url_bytes, is_url
from farseek.assets.store import ID, Store, kind_of
from farseek.errors import InputError
from farseek.sources.source import Media, Source
from farseek.tools.tool import clipped
from farseek.types import Evidence, Kind

CAPTION = 160  # characters


@dataclass(frozen=True)
class Item:
    id: str  # as the model knows it
    source: str  # the URL or path that it, or what it was cut from, came from
    page: str | None = None  # where it was shown
    caption: str = ""
    time: float | None = None  # of a video's frame
    asset: str = ""  # the id of its bytes, once it has been opened
    linked: bool = False  # named from its URL

    @property
    def label(self) -> str:
        return f"[{self.id}: {self.caption}]" if self.caption else f"[{self.id}]"

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.source, self.page, self.id, start=self.time, end=self.time)


class Seen:
    """With `any_id`, every stored asset opens. `by_user` is for the user's own calls, which may name files too."""

    def __init__(
        self, store: Store, sources: Sequence[Source] = (), by_user: bool = False, any_id: bool = False
    ) -> None:
        self.store, self.sources, self.by_user, self.any_id = store, sources, by_user, any_id or by_user
        self.items: dict[str, Item] = {}

    def add(self, item: Item) -> Item:
        return self.items.setdefault(item.id, item)

    def source_of(self, location: str) -> Source | None:
        return next((source for source in self.sources if source.holds(location)), None)

    async def mention(self, shown: Sequence[tuple[Media, str]]) -> list[Item | None]:
        """Ids for media and the pages that show them, with nothing downloaded. None for what cannot be had."""
        items = await asyncio.gather(*(asyncio.to_thread(self._item, *pair) for pair in shown))
        return [item and replace(self.add(item), caption=item.caption) for item in items]

    async def open(self, name: str, *kinds: Kind) -> Item:
        """The item that an id or an address names, with its bytes in the store."""
        if labelled := re.match(rf"\[?({ID.pattern})(?:[]:]|$)", name):  # models copy the whole label
            name = labelled[1]
        item = self.items.get(name) or await asyncio.to_thread(self._unmentioned, name, kinds[0])
        if kind_of(item.id) in kinds and not item.asset:
            item = replace(item, asset=await self._bring(item))
            if item.linked and not await asyncio.to_thread(self.store.kept, item.id):
                item = replace(item, id=item.asset)  # the link's own bytes were cleaned away, and the web has moved on
            self.items[item.id] = item
        if (kind := kind_of(item.asset or item.id)) not in kinds:
            raise InputError(f"{item.id} is {kind}, and this tool takes {' or '.join(kinds)}")
        return self.add(item)

    def _item(self, media: Media, page: str) -> Item | None:
        caption = clipped(media.caption, CAPTION)
        if media.asset:
            return Item(media.asset, media.url, page, caption)
        if media.url.startswith("data:"):
            try:
                asset = self.store.add(data_url_bytes(media.url))
            except InputError:
                return None
            return Item(asset, page, page, caption, asset=asset)
        if not (is_url(media.url) and self.source_of(media.url)):
            return None
        return Item(self.store.link(media.url, media.kind), media.url, page, caption, linked=True)

    def _unmentioned(self, name: str, kind: Kind) -> Item:
        source = self.source_of(name)
        if source and (media := source.held(name)):
            return Item(media.asset or "", media.url, caption=clipped(media.caption, CAPTION))
        if source and is_url(name):
            return Item(self.store.link(name, kind), name, linked=True)
        if self.any_id and ID.fullmatch(name):
            url = self.store.url(name)
            return Item(name, url, linked=True) if url else Item(name, name, asset=name)
        if self.by_user:
            asset = self.store.add_file(name) if kind == "image" else self.store.add_clip(Path(name))
            return Item(asset, name, asset=asset)
        recent = [known for known in self.items if kind_of(known) == kind][-5:]
        raise InputError(
            f"there is no such {kind}; " + (f"recent ids are {', '.join(recent)}" if recent else "find one")
        )

    async def _bring(self, item: Item) -> str:
        # Only the source that binds a link may answer for it, even if a library has the same URL.
        fitting = (s for s in self.sources if s.holds(item.source if item.linked else item.id))
        if source := next((s for s in fitting if s.live == item.linked), None):
            return await source.media(item.source if item.linked else item.id, kind_of(item.id))
        if bound := await asyncio.to_thread(self.store.kept, item.id):
            return bound
        raise InputError(f"{item.id} is on the web, which is turned off")
