"""Where each image of a collage goes.

The target is shuffled in among the fillers before any panel is sized, and all images are drawn whole by one rule. So
no panel's position, size, shape or crop tells that it is the target.
"""

import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from farseek.assets.geometry import rescale, shift
from farseek.config.data import CollageSettings
from farseek.types import Box, Size, View

CELL = 224  # the canvas's grid, and the nominal shortest side of an image
FRAME, HEADING = 3, 26  # pixels around a picture, and above it for its label
MIN_ROWS = 2
UNBOXED_ROWS = 3  # a target without a box must stay readable
# The range of a panel's aspect ratio. An image outside it is padded, so that its label fits and it fills no whole row.
MIN_ASPECT = 0.6
MAX_ASPECT = 5.0


class Tile(NamedTuple):
    picture: View  # at its own size
    panel: Box  # with its label and padding
    inside: Box  # what the image covers, in whole pixels

    def place(self, box: Box) -> Box:
        """Where a box of the image lies on the canvas."""
        inside = self.inside
        return shift(rescale(box, self.picture.size, Size(int(inside.width), int(inside.height))), *inside[:2])


class Layout(NamedTuple):
    size: Size
    tiles: tuple[Tile, ...]  # in reading order, as they are labelled
    target: int


class Deck:
    """Deals the images of one split as fillers, in turn, so that all are used about equally often."""

    def __init__(self, images: Sequence[View], rng: random.Random, copies: Iterable[Sequence[str]] = ()) -> None:
        """`copies` lists the assets that are near-duplicates. Each such group has one turn."""
        self._group_by_asset = {asset: group[0] for group in copies for asset in group}
        groups = defaultdict(list)
        for image in rng.sample(images, len(images)):
            groups[self._get_group(image)].append(image)
        self.group_count = len(groups)
        self._turns = itertools.cycle([itertools.cycle(group) for group in groups.values()])
        aspects = [_get_aspect(image) for image in images]
        self.mean_aspect = statistics.fmean(aspects)
        self.min_height = CELL / min(statistics.median(aspects), 1)
        self.max_height = max(image.size.height for image in images)

    def deal(self, count: int, target: View, rng: random.Random) -> list[View]:
        """Return `count` images, none of which is `target` or a copy of it. It needs a `group_count` of 2 or more."""
        turns = (image for image in map(next, self._turns) if self._get_group(image) != self._get_group(target))
        distinct = list(itertools.islice(turns, min(count, self.group_count - 1)))
        # If a small deck repeated all its images, the target would be the only one that appears once.
        repeated = rng.sample(distinct, math.ceil(len(distinct) / 2))
        return [*distinct, *itertools.islice(itertools.cycle(repeated), count - len(distinct))]

    def _get_group(self, image: View) -> str:
        return self._group_by_asset.get(image.asset, image.asset)


def pack(target: View, box: Box | None, deck: Deck, settings: CollageSettings, rng: random.Random) -> Layout:
    canvas = _draw_canvas_size(settings, rng)
    nominal_height = _choose_image_height(target, box, canvas, deck, settings.target_share)
    max_row_count = math.floor(canvas.height / (deck.min_height + HEADING + FRAME))
    row_count = max(min(round(canvas.height / (nominal_height + HEADING + FRAME)), max_row_count), MIN_ROWS)
    image_height = min(math.floor(nominal_height), canvas.height // row_count - HEADING - FRAME)
    images_per_row = max(canvas.width / (image_height * deck.mean_aspect + 2 * FRAME), 1)
    images = [target, *deck.deal(math.floor(row_count * images_per_row) - 1, target, rng)]
    rng.shuffle(images)
    rows = _break_rows(images, row_count)
    tiles = []
    for index, row in enumerate(rows):
        strip = Box(0, index * canvas.height // len(rows), canvas.width, (index + 1) * canvas.height // len(rows))
        tiles += _lay_out_row(row, strip, image_height)
    return Layout(canvas, tuple(tiles), images.index(target))


def _draw_canvas_size(settings: CollageSettings, rng: random.Random) -> Size:
    area, aspect = rng.uniform(settings.min_pixels, settings.max_pixels), rng.uniform(0.7, 1.6)
    columns = max(round(math.sqrt(area * aspect) / CELL), 3)
    rows = min(
        max(round(area / columns / CELL**2), math.ceil(settings.min_pixels / columns / CELL**2)),
        settings.max_pixels // (columns * CELL**2),
    )
    return Size(columns * CELL, max(rows, 3) * CELL)


def _choose_image_height(target: View, box: Box | None, canvas: Size, deck: Deck, target_share: float) -> float:
    """Return the height at which `box` covers `target_share` of the canvas.

    The limits come from the whole deck: one from the target's own size would show which panel it was chosen for.
    """
    if box and box.area:
        height = min(target.size.height * math.sqrt(target_share * canvas.area / box.area), deck.max_height)
    else:
        height = canvas.height / UNBOXED_ROWS - HEADING - FRAME
    return max(height, deck.min_height)


def _break_rows(images: Sequence[View], row_count: int) -> list[list[View]]:
    """Cut the sequence into at most `row_count` rows of about equal width."""
    widths = [_get_aspect(image) for image in images]
    row_width = sum(widths) / row_count
    rows = defaultdict(list)
    for image, width, right_edge in zip(images, widths, itertools.accumulate(widths), strict=True):
        rows[(right_edge - width / 2) // row_width].append(image)
    return list(rows.values())


def _lay_out_row(images: Sequence[View], strip: Box, max_height: int) -> list[Tile]:
    """Divide `strip` in proportion to the images' aspect ratios, and fit each image into its panel."""
    edges = [0.0, *itertools.accumulate(_get_aspect(image) for image in images)]
    columns = [round(strip.width * edge / edges[-1]) for edge in edges]
    tiles = []
    for image, (left, right) in zip(images, itertools.pairwise(columns), strict=True):
        scale = min((right - left - 2 * FRAME) / image.size.width, max_height / image.size.height)
        size = Size(*(max(math.floor(side * scale + 1e-6), 1) for side in image.size))
        inside = shift(Box(0, 0, *size), left + FRAME, strip.y1 + HEADING)
        tiles.append(Tile(image, Box(left, strip.y1, right, strip.y2), inside))
    return tiles


def _get_aspect(image: View) -> float:
    return min(max(image.size.width / image.size.height, MIN_ASPECT), MAX_ASPECT)
