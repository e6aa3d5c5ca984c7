"""All arithmetic on boxes and sizes."""

import math

from farseek.types import Box, Size

GRID = Size(1000, 1000)


def as_box(value: object) -> Box | None:
    """The box in a parsed JSON value, if that is four ordinary numbers."""
    if not isinstance(value, list | tuple) or len(value) != 4:
        return None
    return Box(*value) if all(type(x) in (int, float) and abs(x) < 1e9 for x in value) else None


def whole(size: Size) -> Box:
    return Box(0, 0, *size)


def overlap(a: Box, b: Box) -> float:
    return Box(max(a.x1, b.x1), max(a.y1, b.y1), min(a.x2, b.x2), min(a.y2, b.y2)).area


def iou(a: Box, b: Box) -> float:
    shared = overlap(a, b)
    return shared / (a.area + b.area - shared) if shared else 0.0


def coverage(box: Box, target: Box) -> float:
    """The share of `target` that lies inside `box`."""
    return overlap(box, target) / target.area if target.area else 0.0


def rescale(box: Box, source: Size, target: Size) -> Box:
    """Move a box from one frame to another, each axis on its own."""
    return Box(*(x * target[i % 2] / source[i % 2] for i, x in enumerate(box)))


def shift(box: Box, x: float, y: float) -> Box:
    return Box(box.x1 + x, box.y1 + y, box.x2 + x, box.y2 + y)


def snap(box: Box, size: Size) -> Box | None:
    """The whole pixels of an image that a box touches; None if it is empty, inverted or outside."""
    box = Box(*(round(x, 6) for x in box))  # rescaling can leave 4000 as 4000.0000000000005
    if not overlap(box, whole(size)):
        return None
    return Box(
        max(math.floor(box.x1), 0),
        max(math.floor(box.y1), 0),
        min(math.ceil(box.x2), size.width),
        min(math.ceil(box.y2), size.height),
    )


def widen(box: Box, least: Size, size: Size) -> Box:
    """Grow a whole-pixel box about its centre to at least `least`, staying inside the image."""

    def grow(low: float, high: float, length: int, limit: int) -> tuple[int, int]:
        length = min(max(int(high - low), length), limit)
        start = min(max(int(low + high - length) // 2, 0), limit - length)
        return start, start + length

    x1, x2 = grow(box.x1, box.x2, least.width, size.width)
    y1, y2 = grow(box.y1, box.y2, least.height, size.height)
    return Box(x1, y1, x2, y2)


def scale_to_area(size: Size, least: int, most: int, multiple: int = 1) -> Size:
    """The size of the same shape with an area in `least..most` and sides divisible by `multiple`.

    Slivers are squeezed to an aspect of 100, since Qwen's processor refuses those above 200.
    """
    width, height = min(size.width, 100 * size.height), min(size.height, 100 * size.width)
    units = [max(round(side / multiple), 1) for side in (width, height)]
    area = math.prod(units) * multiple**2
    if not least <= area <= most:
        bound, rounded = (most, math.floor) if area > most else (least, math.ceil)
        scale = math.sqrt(bound / (width * height))
        units = [max(rounded(side * scale / multiple), 1) for side in (width, height)]
    # Rounding the short side up to one unit can overshoot the cap; the long side gives way.
    long = units.index(max(units))
    units[long] = max(min(units[long], most // multiple**2 // units[1 - long]), 1)
    return Size(units[0] * multiple, units[1] * multiple)


def enclosing(a: Box, b: Box) -> Box:
    return Box(min(a.x1, b.x1), min(a.y1, b.y1), max(a.x2, b.x2), max(a.y2, b.y2))


def tiles(size: Size, side: int) -> list[Box]:
    """Squares of `side` that cover an image, row by row. Neighbours share at least a fifth of it."""

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= side:
            return [(0, length)]
        steps = math.ceil((length - side) / (side - side // 5))
        return [(start, start + side) for start in ((length - side) * n // steps for n in range(steps + 1))]

    return [Box(x1, y1, x2, y2) for y1, y2 in spans(size.height) for x1, x2 in spans(size.width)]


def whereabouts(box: Box, size: Size) -> str:
    """The ninth of an image that holds a box's centre, in words."""
    row = ("top", "middle", "bottom")[int(1.5 * (box.y1 + box.y2) / size.height)]
    column = ("left", "center", "right")[int(1.5 * (box.x1 + box.x2) / size.width)]
    return f"at the {row} {column}"
