"""The pages of the libraries, and the sentences by which one leads to another."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cachetools import LRUCache

from farseek.assets.store import name_of
from farseek.assets.thumbnails import ImageFile
from farseek.errors import InputError
from farseek.sources.library.source import Library
from farseek.sources.source import Hit, Media, Page, Paragraph, Source

NAME_WORDS = 6  # the longest title that is looked for in plain text
SENTENCE = 500  # characters
_LETTER = r"[^\W\u2e80-\uffff]"  # of a script that has spaces
_SITE = re.compile(r" [-|\u2013\u2014] [^-|\u2013\u2014]+$")
_END = re.compile(r"(?<=[a-z\d)\]\"]{2}[.!?])\s+(?=[A-Z\"])|(?<=[\u3002\uff01\uff1f])")


@dataclass(frozen=True)
class Lead:
    source: str
    target: str
    words: str  # by which the sentence names the target
    quote: str  # that sentence, as the source page has it


class Atlas:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.libraries = [source for source in sources if isinstance(source, Library)]
        if not self.libraries:
            raise InputError("set library to a folder that `farseek index` built")
        self._leads: LRUCache[str, list[Lead]] = LRUCache(2048)

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """Of the text pages, by address, without the name of their site."""
        titles = {url: title for library in self.libraries for url, title in library.titles().items()}
        endings = Counter(found[0] for title in titles.values() if (found := _SITE.search(title)))
        shared = {ending for ending, count in endings.items() if count >= 3}
        return {url: _SITE.sub(lambda end: "" if end[0] in shared else end[0], own) for url, own in titles.items()}

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """The SHA-256 of each document's bytes, by address. As in `page`, the first library's latest copy counts."""
        query = "SELECT location, digest FROM documents WHERE page IS NOT NULL ORDER BY number"
        return {url: digest for library in reversed(self.libraries) for url, digest in library.catalog.rows(query)}

    @functools.cached_property
    def _named(self) -> dict[str, str]:
        return {" ".join(re.findall(r"\w+", title.casefold())): url for url, title in self.titles.items()}

    @functools.cached_property
    def _first_words(self) -> set[str]:
        return {name.partition(" ")[0] + ending for name in self._named for ending in ("", "s")}

    def hash_pages(self, urls: Sequence[str]) -> list[str]:
        return [self.digests[url] for url in urls]

    async def check_quote(self, url: str, quote: str) -> bool:
        return url in self.titles and quote in await self.text(url)

    def library_of(self, location: str) -> Library:
        return next(library for library in self.libraries if library.holds(location))

    async def page(self, url: str) -> Page:
        return await self.library_of(url).page(url)

    async def text(self, url: str) -> str:
        return text_of(await self.page(url))

    async def pictures(self, url: str) -> list[Media]:
        """Those that a page shows and the library holds."""
        blocks = (await self.page(url)).blocks
        return list({b.asset: b for b in blocks if isinstance(b, Media) and b.kind == "image" and b.asset}.values())

    def get_image_file(self, asset: str) -> ImageFile:
        return ImageFile(str(self.library_of(asset).engines.store.root / name_of(asset)), asset)

    async def bring(self, media: Media) -> str:
        return await self.library_of(media.asset or "").media(media.asset or "", media.kind)

    async def search(self, query: str, count: int) -> list[Hit]:
        hits = [hit for library in self.libraries for hit in await library.search("text", query, count)]
        return [hit for hit in hits if hit.url in self.titles]

    async def leads(self, url: str) -> list[Lead]:
        """The first sentence that leads to each other page: by a link, or on a page with none, by its title."""
        if (leads := self._leads.get(url)) is None:
            leads = self._leads[url] = self._leads_of(url, await self.page(url))
        return leads

    def _leads_of(self, url: str, page: Page) -> list[Lead]:
        paragraphs = [block for block in page.blocks if isinstance(block, Paragraph)]
        library = self.library_of(url)
        linked = [
            Lead(url, target, link.text, sentence)
            for paragraph in paragraphs
            for link in paragraph.links
            if (target := library.resolve(link.url) or "") in self.titles and target != url
            for sentence in _sentences(paragraph.text)
            if re.search(rf"(?<!{_LETTER}){re.escape(link.text)}s?(?!{_LETTER})", sentence)
        ]
        found = linked or [lead for paragraph in paragraphs for lead in self._mentioned(url, paragraph.text)]
        first: dict[str, Lead] = {}
        for lead in sorted(found, key=lambda lead: not lead.quote.endswith(tuple(".!?\u3002"))):  # prose before tables
            first.setdefault(lead.target, lead)
        return list(first.values())

    def _mentioned(self, url: str, text: str) -> Iterator[Lead]:
        for sentence in _sentences(text):
            words, start = list(re.finditer(r"\w+", sentence)), 0
            while start < len(words):  # the longest title wins, so "New York City" is not also "York"
                longest = NAME_WORDS if words[start][0].casefold() in self._first_words else 1
                for end in range(min(start + longest, len(words)), start, -1):
                    name = " ".join(word[0] for word in words[start:end]).casefold()
                    if target := self._named.get(name) or self._named.get(name.removesuffix("s")):
                        if target != url and len(name) > 2:
                            yield Lead(url, target, sentence[words[start].start() : words[end - 1].end()], sentence)
                        break
                start = end


def text_of(page: Page) -> str:
    return "\n".join(" ".join(block.text.split()) for block in page.blocks if isinstance(block, Paragraph))


def _sentences(text: str) -> list[str]:
    return [sentence for sentence in _END.split(" ".join(text.split())) if 20 <= len(sentence) <= SENTENCE]
