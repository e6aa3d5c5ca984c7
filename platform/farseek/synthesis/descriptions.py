"""Words for a region: a model's, or with no model, its kind, its place and its opening text."""

import re
from collections.abc import Sequence

from PIL import ImageDraw

from farseek.assets.decoding import as_jpeg
from farseek.assets.geometry import rescale, whereabouts, widen
from farseek.assets.store import Store
from farseek.synthesis.blocks import Region
from farseek.synthesis.filters import plain
from farseek.synthesis.forms import Form, Text, fill
from farseek.synthesis.pipeline import Dropped, Workshop, compute
from farseek.types import Box, Size

OPENING_WORDS, OPENING_CHARACTERS = 6, 48
MAX_WORDS = 40
HEADING_LINES = 2  # a description may repeat these
QUOTED_WORDS = 5  # in a row, from below the heading, give the content away
_MARK = re.compile(
    r"\bred (box|outline|rectangle|frame|border)|\b(outlined|highlighted|boxed|framed|marked) (in red|area|region)",
    re.I,
)
_ORDINAL = re.compile(r"\bthe (first|second|third|fourth|fifth|sixth|last|\d+(st|nd|rd|th))\b", re.I)


class Description(Form):
    """The first picture has one region outlined in red, and the second shows that region close up. Describe the
    region for someone who must find it in the unmarked picture and has not read it yet. Say what kind of thing it
    is, and its title or topic, and if it helps, roughly where it is. The words must fit no other region. Give none
    of its figures or fine print, do not count regions as in "the third chart", and do not mention the outline."""

    description: Text
    """a noun phrase of at most 25 words"""


def from_text(region: Region, text: Sequence[str], size: Size, alone: bool) -> tuple[str, str | None]:
    """A description, and the words that it quotes. `alone` says that the image has no other of its kind."""
    opening = " ".join(" ".join(text).split()[:OPENING_WORDS])[:OPENING_CHARACTERS].replace('"', "'")
    place = whereabouts(region.box, size).replace("at the middle center", "in the center")
    if len(re.findall(r"[^\W\d]", opening)) < 4:
        return f"the {region.noun}" if alone else f"the {region.noun} {place}", None
    return f'the {region.noun} {place} whose text begins "{opening}"', opening


async def from_model(shop: Workshop, image: str, region: Region, text: Sequence[str]) -> str:
    assert shop.writer
    marked = await compute(outlined, shop.store, image, region.box, shop.writer.lens.max_pixels)
    pictures = [marked, shop.store.crop(image, region.box)]
    filled = await fill(shop.writer, Description, {}, pictures, shop.store, lambda own: check(own.description, text))
    return filled.description.rstrip(".")


def check(description: str, text: Sequence[str]) -> None:
    if len(description.split()) > MAX_WORDS:
        raise Dropped("bad description", "it is too long")
    if found := _MARK.search(description) or _ORDINAL.search(re.sub(r'".*?"', "", description)):
        raise Dropped("bad description", f'it must not say "{found[0]}"')
    heading, body = plain(" ".join(text[:HEADING_LINES])), plain(" ".join(text[HEADING_LINES:]))
    words = plain(description).split()
    runs = [" ".join(words[start : start + QUOTED_WORDS]) for start in range(len(words) - QUOTED_WORDS + 1)]
    figures = [
        plain(n).strip()
        for n in re.findall(r"\d+(?:[.,]\d+)+|\d{2,}", description)
        if not re.fullmatch(r"(19|20)\d\d", n)
    ]
    if told := [part for part in [*figures, *runs] if f" {part} " in body and f" {part} " not in heading]:
        raise Dropped("gives itself away", f'it must not repeat "{told[0]}" from the region')


def outlined(store: Store, image: str, box: Box, max_pixels: int) -> str:
    picture = store.shrunk(image, max_pixels)
    size = Size(*picture.size)
    mark = widen(rescale(box, store.size(image), size), Size(12, 12), size)
    ImageDraw.Draw(picture).rectangle(mark, outline="red", width=max(2, max(size) // 400))
    return store.add(as_jpeg(picture))
