"""Generated posters: six coloured shapes, each with a number too small to read without zooming in."""

import itertools
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from farseek.types import Box, Task

SIDE = 1500
# Each shape has one of nine cells, and one of two sizes. Finer positions would be digits that a small model
# cannot predict, and their noise drowns what a few minutes of training can teach.
STEP = SIDE // 20
CELL = 6 * STEP
COLOURS = {
    "red": "#e53935",
    "green": "#2eac4b",
    "blue": "#3d7bf0",
    "yellow": "#fdd835",
    "purple": "#a855d6",
    "orange": "#fb8c00",
}
SHAPES = ("circle", "square", "triangle", "diamond")


def make_poster(path: Path, seed: int, with_question: bool) -> list[Task]:
    """Draw a poster, and return a task for each shape. The first may also ask for its shape's number."""
    rng = random.Random(seed)
    image = Image.new("RGB", (SIDE, SIDE), "white")
    draw = ImageDraw.Draw(image)
    tasks: list[Task] = []
    for colour, box in zip(rng.sample(list(COLOURS), len(COLOURS)), _scatter(rng), strict=True):
        shape, number = rng.choice(SHAPES), str(rng.randrange(10, 100))
        _draw_shape(draw, shape, box, COLOURS[colour])
        draw.text(((box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2), number, "black", ImageFont.load_default(30), "mm")
        description, asks = f"the {colour} {shape}", with_question and not tasks
        tasks.append(
            Task(
                id=f"{path.stem}-{colour}",
                question=f"What number is on {description}?" if asks else None,
                images=(str(path),),
                answers=(number,) if asks else (),
                description=description,
                box=box,
                category=shape,
            )
        )
    image.save(path, compress_level=3)
    return tasks


def _scatter(rng: random.Random) -> list[Box]:
    boxes = []
    for row, column in rng.sample(list(itertools.product(range(3), repeat=2)), len(COLOURS)):
        side = rng.choice((CELL - STEP, CELL))
        x, y = (STEP + cell * CELL + rng.randrange(0, CELL - side + 1, STEP) for cell in (column, row))
        boxes.append(Box(x, y, x + side, y + side))
    return boxes


def _draw_shape(draw: ImageDraw.ImageDraw, shape: str, box: Box, colour: str) -> None:
    left, top, right, bottom = box.x1, box.y1, box.x2 - 1, box.y2 - 1  # Pillow includes the far edge
    across, down = (left + right) / 2, (top + bottom) / 2
    match shape:
        case "circle":
            draw.ellipse((left, top, right, bottom), colour)
        case "square":
            draw.rectangle((left, top, right, bottom), colour)
        case "triangle":
            draw.polygon([(across, top), (right, bottom), (left, bottom)], colour)
        case "diamond":
            draw.polygon([(across, top), (right, down), (across, bottom), (left, down)], colour)
