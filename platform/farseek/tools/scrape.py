"""`scrape_website`: a page as text, with each picture replaced by its id and caption."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from farseek.assets.store import ID
from farseek.errors import ContextFull, EndpointError, InputError
from farseek.sources.source import Link, Page
from farseek.sources.words import best_first
from farseek.tools.excerpts import Line, best_lines, lines_of, runs
from farseek.tools.seen import CAPTION, Seen
from farseek.tools.tool import Result, Tool, clipped, count_of, field, schema, text_of
from farseek.types import Evidence

Summarise = Callable[[str, str], Awaitable[str]]  # a question and a text

SUMMARISED_PARTS = 8  # a summariser reads this many times what the reasoner would
LINKS_SHARE = 0.2  # of `page_chars`, beyond it

log = logging.getLogger(__name__)


class Scrape(Tool):
    schema = schema(
        "scrape_website",
        "Read a page or PDF. Pictures and clips appear as [id: caption]. Of a long page you get what best matches.",
        ["url"],
        url=field("string", "As a search or a page gave it"),
        find=field("string", "What to look for in a long page, if not the user's question"),
        part=field("integer", "Read a long page in order instead, from 1"),
    )

    def __init__(self, seen: Seen, limit: int, question: str, summarise: Summarise | None) -> None:
        self.seen, self.limit, self.question, self.summarise = seen, limit, question, summarise

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        url, part = text_of(arguments, "url"), count_of(arguments, "part")
        wanted = text_of(arguments, "find") if arguments.get("find") else self.question
        if self.seen.by_user and os.path.isfile(url):  # noqa: PTH113  (pathlib raises for a long URL)
            url = str(Path(url).resolve())
        if not (source := self.seen.source_of(url)):
            raise InputError("that address cannot be opened here; use one that a search or a page gave")
        page = await source.page(url)
        lines = await asyncio.to_thread(lines_of, page, self.limit)
        parts = runs(lines, self.limit)
        if part and part > len(parts):
            raise InputError(f"that page has {len(parts)} part(s)")
        if len(parts) > 1 and wanted and not part and (result := await self._focused(page, lines, parts, wanted)):
            return result
        part = part or 1
        text, labels = await self._written(page, lines, parts[part - 1])
        onward = f" Call again with part={part + 1} to read on." if part < len(parts) else ""
        note = f"(Part {part} of {len(parts)}.{onward})" if len(parts) > 1 else ""
        return self._result(
            page, [text or "The page has no text.", self._links(lines, parts[part - 1], wanted), note], labels
        )

    async def _focused(self, page: Page, lines: Sequence[Line], parts: Sequence[range], wanted: str) -> Result | None:
        onward = f"Call again with `find` for other passages, or with part=1 to {len(parts)} to read it in order."
        if self.summarise:
            reach = self.limit * SUMMARISED_PARTS
            chosen: Sequence[int] = runs(lines, reach)[0]
            if len(chosen) < len(lines):
                chosen = await asyncio.to_thread(best_lines, lines, wanted, reach) or chosen
            text, labels = await self._written(page, lines, chosen)
            try:
                summary = (await self.summarise(wanted, text))[: self.limit]
            except (EndpointError, ContextFull) as error:
                log.warning("The summariser failed, so the page's best passages are shown: %s", error)
            else:
                # A summariser may leave pictures out, and the reasoner could then never ask for them.
                ranked = [label for label in labels if ID.findall(label)[0] in summary]
                ranked += [labels[i] for i in best_first(labels, wanted)] + labels
                labels = list(dict.fromkeys(ranked))[:10]
                sections = [summary, "\n".join(labels), self._links(lines, chosen, wanted), f"(A summary. {onward})"]
                return self._result(page, sections, labels)
        if not (chosen := await asyncio.to_thread(best_lines, lines, wanted, self.limit)):
            return None
        text, labels = await self._written(page, lines, chosen)
        note = f"(Only the passages that match best. {onward})"
        return self._result(page, [text, self._links(lines, chosen, wanted), note], labels)

    async def _written(self, page: Page, lines: Sequence[Line], chosen: Sequence[int]) -> tuple[str, list[str]]:
        """The chosen lines as text, and the labels of the media among them."""
        items = iter(await self.seen.mention([(media, page.url) for i in chosen if (media := lines[i].media)]))
        written, labels = [], []
        for position, following in zip(chosen, [*chosen[1:], None], strict=False):
            line = lines[position]
            if not line.media:
                written.append(line.text)
            elif item := next(items):
                written.append(item.label)
                labels.append(item.label)
            elif line.text:
                written.append(f"[missing {line.media.kind}: {clipped(line.text, CAPTION)}]")
            if following not in (None, position + 1):
                written.append("[…]")
        return "\n".join(written), labels

    def _links(self, lines: Sequence[Line], chosen: Sequence[int], wanted: str) -> str:
        """After the text, so that its sentences stay whole."""
        by_url: dict[str, Link] = {}
        for link in (link for position in chosen for link in lines[position].links):
            by_url.setdefault(link.url, link)
        links = [link for link in by_url.values() if self.seen.source_of(link.url)]
        order = dict.fromkeys([*best_first([link.text for link in links], wanted), *range(len(links))])
        written, room = [], self.limit * LINKS_SHARE
        for link in (links[position] for position in order):
            if len(entry := f"{clipped(link.text, 60)}: {link.url}") < room:
                written.append(entry)
                room -= len(entry) + 1
        return "\n".join(["Links:", *written]) if written else ""

    @staticmethod
    def _result(page: Page, sections: Sequence[str], labels: Sequence[str]) -> Result:
        heading = f"{clipped(page.title, 200)}\n{page.url}".strip()
        return Result(
            "\n\n".join(filter(None, [heading, *sections])),
            remains="\n".join([heading, *labels]),
            sources=(page.url,),
            evidence=(Evidence(page.url),),
        )
