"""From one document to its page, the media that it holds, and the entries by which searches find them."""

import bisect
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from farseek.assets import clips
from farseek.assets.decoding import as_jpeg
from farseek.assets.media import data_url_bytes
from farseek.assets.store import Store
from farseek.config.index import IndexSettings
from farseek.errors import InputError
from farseek.models.ocr import read_text
from farseek.models.speech import Transcriber
from farseek.sources.library.catalog import Catalog, Entry, Held
from farseek.sources.library.documents import MEDIA, Document, location_of
from farseek.sources.pages.embeds import ICON
from farseek.sources.pages.reading import read_page
from farseek.sources.passages import pieces
from farseek.sources.source import Link, Media, Page, Paragraph
from farseek.types import Speech

PASSAGE = 1000  # characters: about the 256 tokens that small embedding models read
NEARBY = 300  # characters on each side of a picture
SPOKEN = 300  # characters of a transcript in one entry, so that a hit's time is close
OCR_PIXELS = 4_000_000
FRAME_EVERY, MAX_FRAMES = 10, 60  # seconds, and frames of one video


@dataclass
class Description:
    page: Page
    held: list[Held] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


@dataclass(frozen=True)
class Describer:
    store: Store
    catalog: Catalog
    settings: IndexSettings
    transcriber: Transcriber

    def describe(self, document: Document, content: bytes | None) -> Description:
        """`content` is None for a clip in a file of its own, which is never read whole."""
        location, kind = location_of(document.url), document.content_type.lower()
        name = re.sub(r"[_\s]+", " ", Path(location.rstrip("/")).stem)
        if not kind.startswith(MEDIA):
            page = read_page(content or b"", kind, document.url)
            return self._page(replace(page, url=location, title=page.title or document.title or name))
        own = Description(Page(location, name, ()))
        if kind.startswith("image/"):
            media = Media("image", location, name, self.store.add(content or b"", location))
            text = self._picture(own, media)
            blocks = [Paragraph(f"Text in the picture: {text}")] if text else []
        else:
            media, blocks = self._clip(own, document.path, content)
        return replace(own, page=Page(location, name, (media, *blocks)))

    def _page(self, page: Page) -> Description:
        own, blocks = Description(page), list[Paragraph | Media]()
        written = [number for number, block in enumerate(page.blocks) if isinstance(block, Paragraph)]
        for number, block in enumerate(page.blocks):
            if isinstance(block, Paragraph):
                blocks.append(Paragraph(block.text, tuple(Link(text, _found(url, page)) for text, url in block.links)))
                continue
            media, text = replace(block, url=_found(block.url, page)), ""
            if block.url.startswith("data:"):
                try:
                    asset = self.store.add(data_url_bytes(block.url))
                except InputError:
                    continue
                media = replace(block, url=f"{page.url}#{asset}", asset=asset)
                text = self._picture(own, media, findable=False)
            blocks += [media, Paragraph(f"Text in the picture: {text}")] if text else [media]
            if media.kind != "audio":
                after = bisect.bisect(written, number)
                around = [_words(page.blocks[near]) for near in written[max(after - 1, 0) : after + 1]]
                words = " ".join(part[:NEARBY] for part in [media.caption, text, *around] if part)
                own.entries.append(Entry(media.kind, page.url, page.title, words, media.url))
        own.page = replace(page, blocks=tuple(blocks))
        passages = pieces("\n".join([*map(_words, blocks), _filed(page.url)]), PASSAGE)
        own.entries += [Entry("text", page.url, page.title, passage) for passage in passages]
        return own

    def _picture(self, own: Description, media: Media, findable: bool = True) -> str:
        """Returns the text in it."""
        asset, (url, title) = media.asset or "", (own.page.url, own.page.title)
        own.held.append(Held(media, is_icon := min(self.store.size(asset)) < ICON))
        if is_icon:
            return ""
        text = self._ocr(asset)
        own.entries.append(Entry("visual", url, title, "", media.url, picture=asset))
        for passage in (list(pieces(f"{text}\n{_filed(url)}", PASSAGE)) or [""]) if findable else ():
            own.entries.append(Entry("image", url, title, passage, media.url))
            if len(text) > NEARBY:  # a scan
                own.entries.append(Entry("text", url, title, passage, media.url))
        return text

    def _clip(self, own: Description, path: Path | None, content: bytes | None) -> tuple[Media, list[Paragraph]]:
        url, title = own.page.url, own.page.title
        with tempfile.NamedTemporaryFile() as spare:
            spare.write(content or b"")
            spare.flush()
            asset = self.store.add_clip(path or Path(spare.name), url)
        clip = clips.probe(path := self.store.path(asset), url)
        own.held.append(Held(media := Media(clip.kind, url, title, asset)))
        speech = []
        if self.settings.speech and clip.has_sound:
            heard = self._once(asset, "speech", lambda: self.transcriber.transcribe(path, 0, clip.seconds))
            speech = [Speech(*part) for part in heard]
        about = f"{clip.kind.capitalize()}, {clip.seconds:.1f} s. {_filed(url)}".strip()
        for start, text in [(None, about), *_joined(speech)]:
            own.entries.append(Entry("text", url, title, text, url, start))
            own.entries += [Entry("video", url, title, text, url, start)] if clip.kind == "video" else []
        times = clips.evenly(0, clip.seconds, min(math.ceil(clip.seconds / FRAME_EVERY), MAX_FRAMES))
        for time, image in clips.frames(path, times):
            frame = self.store.add(as_jpeg(image))
            own.entries.append(Entry("visual", url, title, "", url, round(time, 2), frame))
            own.entries += [
                Entry("video", url, title, text, url, round(time, 2)) for text in pieces(self._ocr(frame), PASSAGE)
            ]
        return media, [Paragraph(about), *(Paragraph(f"[{start:.1f} s] {text}") for start, _, text in speech)]

    def _ocr(self, asset: str) -> str:
        if not self.settings.ocr:
            return ""
        return str(self._once(asset, "ocr", lambda: read_text(self.store.shrunk(asset, OCR_PIXELS))))

    def _once(self, asset: str, kind: str, read: Callable[[], Any]) -> Any:
        """Slow readings are kept by content, so a file that is moved or copied is not read again."""
        if (known := self.catalog.reading(asset, kind)) is None:
            self.catalog.rows(
                "INSERT INTO readings VALUES (?, ?, ?)", asset, kind, known := json.dumps(read()).encode()
            )
        return json.loads(known)


def _words(block: Paragraph | Media) -> str:
    return block.text if isinstance(block, Paragraph) else block.caption


def _filed(location: str) -> str:
    """People find their files by these names too."""
    return f"({Path(location).parent.name}/{Path(location).stem})" if location.startswith("/") else ""


def _found(url: str, page: Page) -> str:
    """In a site that was saved to a folder, `/a.png` starts from the site's top, wherever that is."""
    location = location_of(url)
    if not (location.startswith("/") and page.url.startswith("/")):
        return location
    places = [location, *(f"{folder}{location}" for folder in Path(page.url).parents)]
    return next(filter(os.path.isfile, places), location)


def _joined(speech: list[Speech]) -> Iterator[tuple[float, str]]:
    start, text = 0.0, ""
    for part in speech:
        if text and (len(text) + len(part.text) > SPOKEN or part.start - start > 30):
            yield start, text
            text = ""
        start, text = start if text else part.start, f"{text} {part.text}".strip()
    if text:
        yield start, text
