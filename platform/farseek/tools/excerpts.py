"""Choosing what to show of a page that is too long for one call."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from farseek.sources.passages import pieces
from farseek.sources.source import Link, Media, Page
from farseek.sources.words import best_first
from farseek.tools.seen import CAPTION

PASSAGE = 700  # characters
LABEL = len("[img_k3vq7mzt2xw5a: ]")


class Line(NamedTuple):
    text: str  # of a picture, its caption
    media: Media | None = None
    links: tuple[Link, ...] = ()

    @property
    def length(self) -> int:
        return 1 + (LABEL + min(len(self.text), CAPTION) if self.media else len(self.text))


def lines_of(page: Page, limit: int) -> list[Line]:
    lines = []
    for block in page.blocks:
        if isinstance(block, Media):
            lines.append(Line(block.caption, block))
            continue
        # Links are in reading order, so each is sought from where the one before was found.
        places, cursor = [], 0
        for link in block.links:
            cursor = max(block.text.find(link.text, cursor, cursor + 10 * PASSAGE), cursor)
            places.append(cursor)
        end = taken = 0
        for piece in pieces(block.text, min(PASSAGE, limit - 1)):
            end = block.text.index(piece, end) + len(piece)
            first, taken = taken, bisect.bisect_left(places, end)
            lines.append(Line(piece, links=block.links[first:taken]))
    return lines


def runs(lines: Sequence[Line], limit: int) -> list[range]:
    """Consecutive lines, as many as fit in `limit` characters each time."""
    found, start, used = [], 0, 0
    for position, line in enumerate(lines):
        if used + line.length > limit and position > start:
            found.append(range(start, position))
            start, used = position, 0
        used += line.length
    return [*found, range(start, len(lines))]


def best_lines(lines: Sequence[Line], question: str, limit: int) -> list[int]:
    """The passages that best match, then the opening, in reading order. None if nothing matches."""
    passages = runs(lines, min(PASSAGE, limit))
    ranked = best_first([" ".join(lines[i].text for i in passage) for passage in passages], question)
    chosen: list[int] = []
    for number in dict.fromkeys([*ranked[:1], 0, *ranked] if ranked else []):
        if (length := sum(lines[i].length for i in passages[number])) <= limit:
            chosen += passages[number]
            limit -= length
    return sorted(chosen)
