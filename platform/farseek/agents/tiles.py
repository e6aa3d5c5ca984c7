"""Coarse to fine: finding what is too small to be read when the whole image is shrunk to the searcher's size."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from farseek.assets.geometry import coverage, iou, shift, tiles, whole, widen
from farseek.assets.store import Store
from farseek.types import Box, Search, Size, sum_usage

ROOM = 1.5  # a second look shows at least this many times a box's width and height
VISIBLE = 16  # pixels, as the searcher sees the whole image


def rounds(size: Size, side: int, most: int) -> list[list[Box]]:
    """The tiles of each round, coarsest first. The last shows full resolution, if `most` tiles can."""
    while most and len(tiles(size, side)) > most:
        side += side // 8
    sides = (side * 4**level for level in reversed(range(8)))
    return [tiles(size, own) for own in sides if most and 1.5 * own <= max(size)]


async def coarse_to_fine(
    look: Callable[[str], Awaitable[Search]], store: Store, image: str, side: int, most: int
) -> Search:
    """Look at the whole image, then at ever smaller tiles, until a second look bears an answer out.

    The result is "not found" only if every look answered. It counts the turns and tokens of all looks.
    """
    searches: list[Search] = []

    async def record_look(window: str) -> Search:
        search = await look(window)
        searches.append(search)
        return search

    result = await _search_rounds(record_look, store, image, side, most)
    failures = [search for search in searches if search.failure]
    if result.box is None and not result.failure and failures:  # the region may be where a look failed
        failure = min(failures, key=lambda search: search.image)  # looks finish in any order
        result = replace(result, crops=[], trajectory=failure.trajectory)
    others = [search for search in searches if search.trajectory is not result.trajectory]
    return replace(
        result,
        other_usage=sum_usage([search.usage for search in others]),
        other_turn_count=sum(search.turn_count for search in others),
    )


async def _search_rounds(
    look: Callable[[str], Awaitable[Search]], store: Store, image: str, side: int, most: int
) -> Search:
    size = store.size(image)

    async def within(window: Box) -> Search:
        search = await look(await asyncio.to_thread(store.crop, image, window))
        box = search.box and shift(search.box, window.x1, window.y1)
        crops = [window, *(shift(crop, window.x1, window.y1) for crop in search.crops)]
        return replace(search, image=image, size=size, box=box, crops=crops)

    async def second_look(box: Box) -> tuple[float, Search] | None:
        window = widen(box, Size(max(side, int(ROOM * box.width)), max(side, int(ROOM * box.height))), size)
        if window == whole(size) or not (found := (search := await within(window)).box):
            return None
        return (iou(found, box), search) if max(coverage(found, box), coverage(box, found)) >= 0.5 else None

    first = await look(image)
    if not (finer := rounds(size, side, most)):
        return first
    for windows in [[], *finer]:
        searches = await asyncio.gather(*map(within, windows)) if windows else [first]
        checked = await asyncio.gather(*(second_look(search.box) for search in searches if search.box))
        if best := max(filter(None, checked), key=lambda pair: pair[0], default=None):
            return best[1]
    # Words such as "at the top left" fit no window, so a box that the first look could really see still stands.
    visible = first.box and min(first.box.width, first.box.height) * side / size.area**0.5 >= VISIBLE
    return first if visible else replace(first, box=None)
