"""Searches and tasks, drawn on their images."""

import html
import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from farseek.assets.geometry import rescale, shift, snap, widen
from farseek.assets.store import Store
from farseek.tools.tool import clipped
from farseek.types import Box, Size, View

CELL = 384
CAPTION = 700  # characters
PICTURED = 12
TINY = 48  # pixels of a cell: a true box that is smaller is also shown close up
LEGEND = {"answer": "#e6007e", "true box": "#00a33d", "region": "#1e6fe0"}


@dataclass(frozen=True)
class Finding:
    image: str
    caption: str
    box: Box | None
    truth: Box | None = None
    crops: Sequence[Box] = ()


def spread[T](items: Sequence[T]) -> list[T]:
    """As many as a sheet shows, from start to end."""
    count = min(len(items), PICTURED)
    return [items[n * len(items) // count] for n in range(count)]


def contact_sheet(store: Store, findings: Sequence[Finding], columns: int = 4) -> Image.Image:
    cells = [_cell(store, finding) for finding in findings]
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    heights = [max(cell.height for cell in row) + 12 for row in rows]
    sheet = Image.new("RGB", (len(rows[0]) * (CELL + 8) + 8, sum(heights) + 32), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (meaning, colour) in enumerate(LEGEND.items()):
        draw.rectangle((8 + 110 * index, 9, 22 + 110 * index, 23), outline=colour, width=2)
        draw.text((28 + 110 * index, 7), meaning, "black", ImageFont.load_default(15))
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            sheet.paste(cell, (8 + column * (CELL + 8), 32 + sum(heights[:number])))
    return sheet


def _cell(store: Store, finding: Finding) -> Image.Image:
    size, truth = store.size(finding.image), finding.truth
    pictures = [_marked(store, finding, Box(0, 0, *size))]
    if truth and min(truth.width, truth.height) * CELL / max(size) < TINY and (pixels := snap(truth, size)):
        height = max(int(1.5 * truth.height), int(0.4 * truth.width), 64)
        pictures.append(_marked(store, finding, widen(pixels, Size(3 * height, height), size), CELL // 2))
    pictures.append(_caption(clipped(finding.caption, CAPTION)))
    cell, y = Image.new("RGB", (CELL, sum(picture.height + 3 for picture in pictures)), "white"), 0
    for picture in pictures:
        cell.paste(picture, (0, y))
        y += picture.height + 3
    return cell


def _caption(text: str) -> Image.Image:
    """Pango takes each script from whichever of the machine's fonts has it. Matplotlib's is always there."""
    import pyvips

    font = importlib.metadata.distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    printable = "".join(filter(str.isprintable, text)).strip() or "."
    ink = pyvips.Image.text(
        html.escape(printable), font="DejaVu Sans 13", fontfile=str(font), width=CELL, wrap="word-char"
    )
    return Image.fromarray(255 - ink.numpy().reshape(ink.height, ink.width))


def _marked(store: Store, finding: Finding, window: Box, max_height: int = CELL) -> Image.Image:
    size = store.size(shown := store.crop(finding.image, window))
    scale = min(CELL / size.width, max_height / size.height)
    small = Size(*(max(int(side * scale), 1) for side in size))
    picture = store.pixels(View(shown, small))
    marks = [*(("region", crop) for crop in finding.crops), ("true box", finding.truth), ("answer", finding.box)]
    for meaning, box in marks:
        if box and (visible := snap(rescale(shift(box, -window.x1, -window.y1), size, small), small)):
            # A label on a huge map would shrink to nothing.
            ImageDraw.Draw(picture).rectangle(widen(visible, Size(8, 8), small), outline=LEGEND[meaning], width=2)
    return picture
