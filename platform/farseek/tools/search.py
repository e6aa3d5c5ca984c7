"""The four searches. With several sources, their hits take turns."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Sequence
from typing import Any

from farseek.errors import InputError, RequestRefused, SearchDown, SourceError
from farseek.sources.source import Hit, Index
from farseek.tools.seen import Seen
from farseek.tools.tool import Result, Tool, clipped, count_of, field, schema, text_of
from farseek.types import Evidence

PURPOSES = {
    "text": "Search for pages. Open a hit with scrape_website.",
    "image": "Search for pictures by words. Look at a hit with fetch_image.",
    "video": "Search for videos by words. Check a hit with watch_video.",
}
QUERY_PIXELS = 1024 * 1024
SNIPPET = 500  # characters
MAX_PAGE = 10

log = logging.getLogger(__name__)


class _Search(Tool):
    def __init__(self, index: Index, seen: Seen, count: int) -> None:
        self.index, self.seen, self.count = index, seen, count
        self.sources = [source for source in seen.sources if index in source.indexes]

    async def _report(self, searches: Sequence[Awaitable[list[Hit]]]) -> Result:
        if not searches:
            raise InputError(f"neither `library` nor `web.search` gives anything for {self.index} search to look in")
        hits, failures = await _in_turns(searches)
        shown = [(hit.media, hit.url) for hit in hits if hit.media]
        items = iter(await self.seen.mention(shown))
        entries, remains, evidence = [], [], []
        for number, hit in enumerate(hits, 1):
            item = next(items) if hit.media else None
            at = "" if hit.start is None else f"at {hit.start:.1f} s"
            heading = " ".join(filter(None, [clipped(hit.title, 200), item.label if item else "", at]))
            entries.append("\n".join(filter(None, [f"{number}. {heading}", hit.url, clipped(hit.snippet, SNIPPET)])))
            remains.append(f"{heading} {hit.url}")
            evidence.append(Evidence(hit.url, asset=item.id if item else None, start=hit.start, opened=False))
        notes = [f"(One source failed: {failure})" for failure in failures]
        return Result(
            "\n\n".join((entries or ["No results. Try other words."]) + notes),
            remains="\n".join(remains),
            sources=tuple(dict.fromkeys(hit.url for hit in hits)),
            evidence=tuple(evidence),
        )


class WordSearch(_Search):
    def __init__(self, index: Index, seen: Seen, count: int) -> None:
        super().__init__(index, seen, count)
        query, page = field("string", "Keywords or a question"), field("integer", "2 for the next hits, and so on")
        self.schema = schema(f"{index}_search", PURPOSES[index], ["query"], query=query, page=page)

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        query, page = text_of(arguments, "query"), count_of(arguments, "page") or 1
        if page > MAX_PAGE:
            raise InputError(f"there are only {MAX_PAGE} pages; try other words")
        return await self._report([source.search(self.index, query, self.count, page) for source in self.sources])


class VisualSearch(_Search):
    def __init__(self, seen: Seen, count: int) -> None:
        super().__init__("visual", seen, count)
        purpose = "Find where a picture comes from, and others like it. In a busy picture, crop the subject first."
        self.schema = schema("visual_search", purpose, ["image"], image=field("string", "An image id"))

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        item = await self.seen.open(text_of(arguments, "image"), "image")
        image = await asyncio.to_thread(self.seen.store.shrunk, item.asset, QUERY_PIXELS)
        url = item.source if item.linked else None
        return await self._report([source.search_like(image, url, self.count) for source in self.sources])


async def _in_turns(searches: Sequence[Awaitable[list[Hit]]]) -> tuple[list[Hit], list[str]]:
    """The distinct hits, and why any source failed. It is an error only if all did, and an outage if one is down."""
    lists, failures = [], []
    has_outage = False
    for outcome in await asyncio.gather(*searches, return_exceptions=True):
        if isinstance(outcome, InputError | RequestRefused):
            failures.append(str(outcome))
        elif isinstance(outcome, SourceError):
            log.warning("A search failed: %s", outcome)
            failures.append(str(outcome))
            has_outage = True
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            lists.append(outcome)
    if not lists:
        raise (SearchDown if has_outage else RequestRefused)("; ".join(failures))
    distinct: dict[object, Hit] = {}
    for hit in filter(None, itertools.chain(*itertools.zip_longest(*lists))):
        distinct.setdefault((hit.url, hit.media and hit.media.url), hit)
    return list(distinct.values()), failures
