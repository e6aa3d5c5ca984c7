"""What the search providers have in common."""

import html
import re
from abc import ABC, abstractmethod
from typing import Any

from PIL import Image

from farseek.assets.media import is_url
from farseek.config.endpoint import key_in
from farseek.errors import InputError, RequestRefused, SourceError
from farseek.sources.source import Hit, Index, Media
from farseek.sources.web.http import Http, Reply

BAD_REQUEST_STATUSES = (400, 413, 414, 415, 422)  # the query or the image is at fault, and not the service


class Provider(ABC):
    indexes: frozenset[Index] = frozenset(("text", "image", "video", "visual"))
    default_url = ""
    key_variable = ""
    can_upload = False  # an image for visual search; without that, it takes only a public URL

    def __init__(self, http: Http) -> None:
        self.http, self.name = http, type(self).__name__
        self.url = (http.settings.search_url or self.default_url).rstrip("/")
        self.key = key_in(self.key_variable)
        if not self.url:
            raise InputError(f"{self.name} needs web.search_url")
        if self.key_variable and not self.key:
            raise InputError(f"{self.name} needs a key, but the variable {self.key_variable} is not set")

    @abstractmethod
    async def batch(self, index: Index, query: str, number: int) -> list[Hit]:
        """One of the provider's own pages, from 0, of whatever length it likes."""

    async def like(self, image: Image.Image, url: str | None) -> list[Hit]:
        raise RequestRefused(f"{self.name} has no visual search")

    def failure(self, reply: Reply, cause: object, may_pass: bool | None = None) -> Exception:
        kind = RequestRefused if self.is_refusal(reply) else SourceError
        return reply.refusal(self.name, self.key, cause, may_pass, kind)

    def is_refusal(self, reply: Reply) -> bool:
        """Whether a failed reply is about this request alone. Otherwise it is an outage."""
        return reply.status in BAD_REQUEST_STATUSES


def plain(markup: object) -> str:
    return html.unescape(re.sub(r"<[^<>]*>", "", str(markup or ""))).strip()


def hits(index: Index, results: Any, url: str, text: str, *pictures: str) -> list[Hit]:
    """The other arguments name a result's fields. A result that lacks an address is left out."""
    found = []
    for result in filter(lambda result: isinstance(result, dict), results if isinstance(results, list) else ()):
        title, page = str(result.get("title") or ""), str(result.get(url) or "")
        addresses = [re.sub("^//", "https://", str(result.get(name) or "")) for name in pictures]
        picture = next((address for address in addresses if is_url(address) or address.startswith("data:")), None)
        length = result.get("duration") or result.get("length")
        snippet = " ".join(filter(None, [str(result.get(text) or ""), length and f"(length {length})"]))
        media = Media("video", page) if index == "video" else None
        if index in ("image", "visual") and picture:
            media = Media("image", picture)
        if is_url(page) and (media or index != "image"):
            found.append(Hit(page, title, snippet, media))
    return found
