"""A library as a source."""

import asyncio
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from PIL import Image

from farseek.assets.store import Store
from farseek.errors import InputError
from farseek.models.encoders import Reranker
from farseek.sources.library.catalog import Entry
from farseek.sources.library.documents import location_of
from farseek.sources.library.engines import Engines
from farseek.sources.library.ranking import fuse
from farseek.sources.passages import pieces
from farseek.sources.source import Hit, Index, Media, Page, Paragraph
from farseek.sources.words import is_unspaced, terms_of
from farseek.types import Kind

CANDIDATES = 100  # from each engine
RERANKED = 10
VERIFIED = 60  # pictures whose keypoints are compared
SNIPPET = 400  # characters
MEANING = 0.25  # the embeddings' share of a score


class Library:
    live = False
    accepts_local_images = True

    def __init__(self, folder: Path, store: Store, reranker: str | None = None, device: str = "auto") -> None:
        self.engines, self.store = Engines(folder.expanduser().resolve(), device=device), store
        self.catalog = self.engines.catalog
        self.reranker = Reranker(reranker, device) if reranker else None
        self.indexes: frozenset[Index] = frozenset(
            index
            for (index,) in self.catalog.rows("SELECT index_ FROM progress")
            if index != "visual" or self.engines.visual
        ) | {"text"}
        self._opening = threading.Lock()

    def holds(self, location: str) -> bool:
        return bool(self.resolve(location) or self.catalog.held(location))

    def held(self, location: str) -> Media | None:
        found = self.catalog.held(self.resolve(location) or location)
        return found and found.media

    async def search(self, index: Index, query: str, count: int, page: int = 1) -> list[Hit]:
        return (await asyncio.to_thread(self._search, index, query, count * page))[count * (page - 1) :]

    async def search_like(self, image: Image.Image, url: str | None, count: int) -> list[Hit]:
        return await asyncio.to_thread(self._search_like, image, count)

    async def page(self, url: str) -> Page:
        return await asyncio.to_thread(self._page, url)

    async def media(self, location: str, kind: Kind) -> str:
        return await asyncio.to_thread(self.store.adopt, location, self.engines.store.path(location))

    def titles(self) -> dict[str, str]:
        """Of the text pages, by address."""
        query = "SELECT url, title FROM entries WHERE index_ = 'text' AND url NOT IN (SELECT location FROM media)"
        return dict(self.catalog.rows(f"{query} GROUP BY url"))

    def illustrated(self) -> set[str]:
        """The pages that show a picture that the library holds."""
        shown = self.catalog.rows("SELECT DISTINCT url, media FROM entries WHERE index_ = 'image' AND url != media")
        return {url for url, media in shown if (found := self.catalog.held(media)) and not found.is_icon}

    def videos(self) -> list[Media]:
        query = "SELECT kind, location, caption, asset FROM media WHERE kind = 'video' GROUP BY asset ORDER BY location"
        return [Media(*row) for row in self.catalog.rows(query)]

    def resolve(self, url: str) -> str | None:
        """Models add a fragment, escape a space, or write https for http."""
        location = location_of(url)
        schemes = [location, *(re.sub("^https?:", scheme, location) for scheme in ("http:", "https:"))]
        spellings = [url, *(ending for own in schemes for ending in (own, f"{own}/", own.rstrip("/")))]
        spellings.append(unquote(location.partition("#")[0]))
        return next(filter(None, map(self.catalog.resolve, dict.fromkeys(spellings))), None)

    def _page(self, url: str) -> Page:
        if not (location := self.resolve(url)):
            raise InputError("the library has no page at that address")
        page, blocks = self.catalog.page(location), list[Paragraph | Media]()
        for block in page.blocks:
            if isinstance(block, Paragraph) or block.asset or not (found := self.catalog.held(block.url)):
                blocks.append(block)
            elif not found.is_icon:
                blocks.append(replace(found.media, caption=block.caption or found.media.caption))
        return replace(page, blocks=tuple(blocks))

    def _search(self, index: Index, query: str, count: int) -> list[Hit]:
        engines, depth = self.engines, max(CANDIDATES, 10 * count)
        with self._opening:
            words, tables = engines.words(index), engines.tables(index)
        scores = [(1 - MEANING, words.search(query, depth))]
        # An English model's vectors for Chinese or Japanese are noise.
        if engines.text and (not is_unspaced(query) or engines.text.multilingual):
            scores.append((MEANING, tables[0].search(engines.text.query(query), depth)))
        if engines.image_text and index != "text":
            scores.append((MEANING, engines.vectors("image_text").search(engines.image_text.query(query), depth)))
        entries = list(self.catalog.numbered(fuse(scores)).values())
        if index == "text" and entries and self._reranks(query):
            assert self.reranker
            marks = self.reranker.scores(query, [entry.words for entry in entries[:RERANKED]])
            entries[:RERANKED] = [entries[position] for position in (-marks).argsort(kind="stable")]
        hits = (hit for entry in entries for hit in self._hits(entry))
        if index == "text":
            best = _distinct(hits, count, lambda hit: hit.url)
        else:
            fitting = (hit for hit in hits if hit.media and hit.media.kind == index)
            best = _distinct(fitting, count, lambda hit: hit.media and hit.media.asset)
        return [replace(hit, snippet=_snippet(hit.snippet, query)) for hit in best]

    def _reranks(self, query: str) -> bool:
        """A library with no model stays without one, and an English reranker is kept to English."""
        if not (self.reranker and self.engines.text):
            return False
        return not (is_unspaced(query) or self.engines.text.multilingual) or self.reranker.multilingual

    def _search_like(self, image: Image.Image, count: int) -> list[Hit]:
        from farseek.sources.library.keypoints import agreement, keypoints

        assert self.engines.visual
        near = self.engines.vectors("visual").search(self.engines.visual.pictures([image])[0], VERIFIED)
        points, entries = keypoints(image), list(self.catalog.numbered(list(near)).values())
        agreed = {e: agreement(points, self.catalog.reading(e.picture or "", "keypoints") or b"") for e in entries}
        hits = []
        for entry in sorted(entries, key=lambda entry: -agreed[entry]):
            note, pages = ("The same picture.", 3) if agreed[entry] else ("Only similar.", 1)
            hits += self._hits(entry._replace(text=note), pages)
        return _distinct(hits, count, lambda hit: (hit.url, hit.media and hit.media.asset))

    def _hits(self, entry: Entry, pages: int = 1) -> list[Hit]:
        """A picture is best known by the pages that show it. There is no hit for one that the library lacks."""
        if not entry.media:
            return [Hit(entry.url, entry.title, entry.text)]
        if not (found := self.catalog.held(entry.media)) or found.is_icon:
            return []
        own = Hit(entry.url, entry.title, entry.text, found.media, entry.start)
        if entry.index_ == "text" or entry.url != entry.media:
            return [own]
        shown = self.catalog.entries("media = ?1 AND url != ?1 LIMIT ?2", entry.media, pages).values()
        return [replace(own, url=e.url, title=e.title, snippet=f"{entry.text} {e.text}") for e in shown] or [own]


def _distinct(hits: Iterable[Hit], count: int, key: Callable[[Hit], object]) -> list[Hit]:
    best: dict[object, Hit] = {}
    for hit in hits:
        best.setdefault(key(hit), hit)
        if len(best) == count:
            break
    return list(best.values())


def _snippet(text: str, query: str) -> str:
    if len(text) <= SNIPPET:
        return text
    parts = list(pieces(text, SNIPPET // 2))
    # Not `best_first`: building an index for these few parts takes longer than the search itself.
    wanted = set(terms_of(query))
    shared = [wanted.intersection(terms_of(part)) for part in parts]
    holders = Counter(term for terms in shared for term in terms)
    worth = [math.fsum(1 / holders[term] for term in terms) for terms in shared]
    chosen = sorted(sorted(range(len(parts)), key=lambda position: -worth[position])[:2])
    return (" " if chosen[-1] == chosen[0] + 1 else " … ").join(parts[position] for position in chosen)
