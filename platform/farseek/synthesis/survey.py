"""What is on an image of any size: its lines of text and its detected blocks, in its own pixels."""

import re
from collections.abc import Sequence

from farseek.assets.geometry import coverage, rescale, scale_to_area, shift, snap, tiles
from farseek.assets.store import Store
from farseek.config.data import RegionSettings
from farseek.models.detectors import Detection, open_detector
from farseek.models.ocr import Line, read_lines
from farseek.types import Box, Size, View

OCR_SIDE = 1920  # the reader shrinks anything larger
OCR_LEAST = 1000 * 1000  # a smaller image is enlarged, or its small print is missed
DETECTOR_PIXELS = 2_000_000
GRID, LEAST_PART = 6, 400  # parts along the long side, and their least pixels


def detections(store: Store, image: str, settings: RegionSettings) -> list[Detection]:
    size, small = store.size(image), store.shrunk(image, DETECTOR_PIXELS)
    found = open_detector(settings.detector, settings.threshold)(small)
    boxes = ((label, snap(rescale(box, Size(*small.size), size), size)) for label, box in found)
    return [Detection(re.sub(r"[\s_-]+", " ", label.lower()), box) for label, box in boxes if box]


def lines_on(store: Store, image: str) -> list[Line]:
    """Read at full resolution, tile by tile. A line that a tile's edge may have cut has no confidence."""
    size, kept = store.size(image), list[Line]()
    for tile in tiles(size, OCR_SIDE):
        own = Size(int(tile.width), int(tile.height))
        shown = scale_to_area(own, min(OCR_LEAST, 9 * own.area), OCR_SIDE**2)
        # Only lines in the overlap can be met twice, so the work stays in line with the area.
        near = [line for line in kept if coverage(tile, line.box)]
        for text, box, confidence in read_lines(store.pixels(View(store.crop(image, tile), shown))):
            if not (pixels := snap(shift(rescale(box, shown, own), tile.x1, tile.y1), size)):
                continue
            line = Line(text.strip(), pixels, confidence * _is_whole(pixels, tile, size))
            twins = [o for o in near if max(coverage(o.box, pixels), coverage(pixels, o.box)) > 0.7]
            if all(_rank(line) > _rank(twin) for twin in twins):
                if twins:
                    kept = [other for other in kept if other not in twins]
                kept.append(line)
    return sorted(kept, key=lambda line: (line.box.y1, line.box.x1))


def _is_whole(line: Box, tile: Box, size: Size) -> bool:
    """A line that ends within a letter of a tile's edge may go on beyond it."""
    letter = min(line.width, line.height)
    reach = snap(Box(line.x1 - letter, line.y1 - letter, line.x2 + letter, line.y2 + letter), size)
    return bool(reach) and coverage(tile, reach or line) == 1


def _rank(line: Line) -> tuple[bool, float]:
    return line.confidence > 0, line.box.area


def text_in(box: Box, lines: Sequence[Line]) -> list[str]:
    """The lines inside a box, in reading order."""
    rows: list[list[Line]] = []
    for line in (line for line in lines if coverage(box, line.box) > 0.6):
        if rows and line.box.y1 + line.box.height / 2 < rows[-1][0].box.y2:
            rows[-1].append(line)
        else:
            rows.append([line])
    return [line.text for row in rows for line in sorted(row, key=lambda line: line.box.x1)]


def busiest(lines: Sequence[Line], size: Size) -> list[Box]:
    """The parts of a grid over the image that hold several lines, those with the most first."""
    counts = {tile: len(text_in(tile, lines)) for tile in tiles(size, max(max(size) // GRID, LEAST_PART))}
    return sorted((tile for tile, count in counts.items() if count >= 3), key=lambda tile: -counts[tile])
