"""What the tools need from a source, and what a source gives back."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from PIL import Image
from pydantic import TypeAdapter

from farseek.types import Kind

Index = Literal["text", "image", "video", "visual"]


@dataclass(frozen=True)
class Media:
    """A picture or clip that a page or a hit shows."""

    kind: Kind
    url: str  # absolute; a data URL, or a path in a library
    caption: str = ""
    asset: str | None = None  # set if a library holds its bytes


class Link(NamedTuple):
    text: str
    url: str


@dataclass(frozen=True)
class Paragraph:
    """Also a heading (`## Early life`), a list item (`- one`) or a table row (`| a | b |`)."""

    text: str
    links: tuple[Link, ...] = ()


@dataclass(frozen=True)
class Page:
    url: str
    title: str
    blocks: tuple[Paragraph | Media, ...]  # in reading order


@dataclass(frozen=True)
class Hit:
    url: str  # of the page, which `Source.page` opens; a path in a library
    title: str
    snippet: str = ""  # plain text
    media: Media | None = None  # the picture or clip that matched
    start: float | None = None  # where in the clip, in seconds


# To and from JSON. Libraries and recordings store these shapes, so a change needs a new version of both.
HITS, PAGE = TypeAdapter(list[Hit]), TypeAdapter(Page)


class Source(Protocol):
    """A failure is a FarseekError, whose message is short enough for a model to read and act on."""

    indexes: frozenset[Index]  # the searches that it offers
    accepts_local_images: bool  # its visual search takes crops and the user's images, and not only a URL
    live: bool  # it names media from their URLs; a library names them from their bytes

    async def search(self, index: Index, query: str, count: int, page: int = 1) -> list[Hit]:
        """Up to `count` hits, best first. Pages count from 1."""

    async def search_like(self, image: Image.Image, url: str | None, count: int) -> list[Hit]:
        """Visual search. `url` is set only for a whole picture that came from the web."""

    def holds(self, location: str) -> bool:
        """Whether this source is the one to open a URL, a path or an asset id. It does no slow work."""

    def held(self, location: str) -> Media | None:
        """The picture or clip at a location, if this source already has its bytes."""

    async def page(self, url: str) -> Page:
        """The page of a picture or clip has that `Media` as its first block."""

    async def media(self, location: str, kind: Kind) -> str:
        """Bring a picture or clip into the shared store, and return the id of its bytes."""
