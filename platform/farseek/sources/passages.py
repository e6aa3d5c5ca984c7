"""Cutting text into pieces of a bounded length, at the most natural break."""

import re
from collections.abc import Iterator

_BREAKS = [re.compile(pattern, re.DOTALL) for pattern in (r".*\n", r".*(?:[.!?]\s|[\u3002\uff01\uff1f])", r".*\s")]


def pieces(text: str, limit: int) -> Iterator[str]:
    """Nothing but white space is lost."""
    start = 0
    while len(text) - start > limit:
        breaks = (pattern.match(text, start + limit // 2, start + limit) for pattern in _BREAKS)
        end = next((found.end() for found in breaks if found), start + limit)
        if piece := text[start:end].strip():
            yield piece
        start = end
    if piece := text[start:].strip():
        yield piece
