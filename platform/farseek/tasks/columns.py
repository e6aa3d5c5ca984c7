"""Mapping a row's columns to task fields. Every column is used, listed as ignored, or refused."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any, NamedTuple

from farseek.assets.media import is_url
from farseek.errors import InputError
from farseek.tasks.embedded import is_embedded_image
from farseek.tasks.fields import (
    ALIASES,
    FIELDS,
    FieldError,
    as_list,
    as_text,
    format_label,
    is_blank,
    lookalike,
    parse_number,
    plain_name,
    shown,
)
from farseek.tasks.options import holds_options

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif", ".heic", ".jp2", ".ppm")
CLIP_SUFFIXES = (".wav", ".mp3", ".ogg", ".flac", ".m4a", ".opus", ".mp4", ".mkv", ".webm", ".mov")
LABEL_COLUMNS = ("class", "label", "class_name", "label_name", "category_name", "category")
# Columns in the order of their values, by how those become corners. Corners come first: beside them, `width` and
# `height` are the image's.
COORDINATE_LAYOUTS = {
    "corners": ["x1 y1 x2 y2", "x0 y0 x1 y1", "xmin ymin xmax ymax", "left top right bottom"],
    "origin": ["x y w h", "left top w h", "xmin ymin w h", "x1 y1 w h"],
    "center": ["cx cy w h", "xcenter ycenter w h", "centerx centery w h"],
}
_COORDINATE_NAMES = {name for layouts in COORDINATE_LAYOUTS.values() for layout in layouts for name in layout.split()}
_OPTION_COLUMN = re.compile(r"(?:(?:option|choice|opt)_?)?([a-z])|(?:option|choice|opt)_?(\d+)")
_OPTION_WORDS = re.compile(r"(^|_)(options?|choices?|distractors?)(_?\d+|_[a-z])?$|^(answer|ans|op)_?[a-e]$")
_IMAGE_WORDS = re.compile(r"(^|_)(image|img|photo|picture|screenshot)s?(_|$)")
_AXIS_WORDS = re.compile(r"(^|_)[xy]\d?(_|$)")
_BOX_FORMAT_COLUMN = re.compile(r"b?box_(format|mode)")
_SIZE_BASED_FORMAT = re.compile(r"wh|coco|yolo", re.IGNORECASE)


class Cell(NamedTuple):
    column: str  # as the file spells it
    value: Any


@dataclass
class MappedRow:
    cells: dict[str, Cell] = field(default_factory=dict)  # by task field
    ignored_columns: list[str] = field(default_factory=list)
    is_instance: bool = False  # a row of a table of labeled boxes, where a class may repeat in an image


def collect_cells(row: dict[str, Any]) -> dict[str, Cell]:
    """The cells that are not blank, by plain name."""
    cells: dict[str, Cell] = {}
    for column, value in row.items():
        if is_blank(value):
            continue
        name = plain_name(column)
        if name in cells and name in FIELDS:
            raise FieldError(name, "is given twice")
        # A leading underscore marks a column as not to be read, but `_id` is an id in many exports.
        is_marked = column.startswith("_") and name != "id"
        cells[f"_{column}" if is_marked or name in cells else name] = Cell(column, value)
    return cells


def map_columns(cells: dict[str, Cell], is_strict: bool) -> MappedRow:
    """With `is_strict`, an unrecognized column that holds media, boxes or options raises a FieldError."""
    remaining = dict(cells)
    row = MappedRow()
    for task_field, aliases in ALIASES.items():
        names = [name for name in aliases if name in remaining and _is_meant_as_field(name, remaining[name].value)]
        if names:
            row.cells[task_field] = remaining.pop(names[0])
        row.ignored_columns += [remaining.pop(name).column for name in names[1:]]
    _map_coordinates(remaining, row)
    _map_label(remaining, row)
    _map_option_columns(remaining, row)
    for name, cell in remaining.items():
        if is_strict and not cell.column.startswith("_"):
            _check_unrecognized(name, cell, row)
        row.ignored_columns.append(cell.column)
    return row


def describes_task(columns: Collection[str]) -> bool:
    """Whether columns with these plain names give a question or a description."""
    fields = {FIELDS.get(name) for name in columns}
    has_box = "box" in fields or _find_coordinates(columns) is not None
    return bool(fields & {"question", "description"}) or (has_box and any(name in columns for name in LABEL_COLUMNS))


def holds_images(value: object) -> bool:
    return any(is_embedded_image(item) or _has_suffix(item, IMAGE_SUFFIXES) for item in _list_leaves(value))


def holds_boxes(value: object) -> bool:
    if isinstance(value, dict):
        return _find_coordinates([*map(plain_name, value)]) is not None or any(map(holds_boxes, value.values()))
    items = as_list(value)
    if len(items) == 1 and isinstance(value, str) and not re.fullmatch(r"\d{1,3}(,\d{3}){3}", value):
        items = re.findall(r"[^\s,;()\[\]]+", value[:200])
    if len(items) == 4 and None not in map(parse_number, items):
        return True
    return any(holds_boxes(item) for item in items if isinstance(item, list | dict))


def _is_meant_as_field(name: str, value: object) -> bool:
    return name != "filename" or holds_images(value)  # it often names a question's source document


def _find_coordinates(columns: Collection[str]) -> tuple[str, list[str]] | None:
    """The kind of layout and its four columns."""
    # Beside `w` or `box_width`, a plain `width` is the image's, so the other names overwrite it.
    names = sorted(columns, key=lambda name: name not in ("width", "height"))
    by_coordinate = {_normalize_coordinate(name): name for name in names}
    for kind, layouts in COORDINATE_LAYOUTS.items():
        for layout in map(str.split, layouts):
            if all(coordinate in by_coordinate for coordinate in layout):
                return kind, [by_coordinate[coordinate] for coordinate in layout]
    return None


def _normalize_coordinate(name: str) -> str:
    """`bbox_x_min` as `xmin`, and `width` as `w`."""
    if name.startswith("_"):
        return name
    coordinate = name.removeprefix("bbox_").removeprefix("box_").replace("_", "")
    return {"width": "w", "height": "h"}.get(coordinate, coordinate)


def _map_coordinates(remaining: dict[str, Cell], row: MappedRow) -> None:
    layout = _find_coordinates(remaining)
    if layout is None:
        return
    kind, names = layout
    cells = [remaining.pop(name) for name in names]
    if "box" in row.cells:
        row.ignored_columns += [cell.column for cell in cells]
        return
    x, y, third, fourth = map(_parse_coordinate, cells)
    corners = {
        "corners": [x, y, third, fourth],
        "origin": [x, y, x + third, y + fourth],
        "center": [x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2],
    }[kind]
    row.cells["box"] = Cell(", ".join(cell.column for cell in cells), [round(value, 6) for value in corners])
    row.is_instance = True


def _parse_coordinate(cell: Cell) -> float:
    value = cell.value
    if isinstance(value, str) and not re.search(r",\d{3}\s*$", value):  # 1,234 could be either 1234 or 1.234
        value = value.replace(",", ".")
    number = parse_number(value)
    if number is None:
        raise FieldError(cell.column, f"must be a number such as 1234.5, not {shown(cell.value)}")
    return number


def _map_label(remaining: dict[str, Cell], row: MappedRow) -> None:
    if "box" not in row.cells or row.cells.keys() & {"question", "description"}:
        return
    name = next((name for name in LABEL_COLUMNS if name in remaining), None)
    cell = remaining.pop(name) if name else row.cells.get("category")
    if cell is None:
        return
    try:
        row.cells["description"] = Cell(cell.column, format_label(as_text(cell.value)))
    except InputError as error:
        raise FieldError(cell.column, error) from None
    row.cells.setdefault("category", row.cells["description"])
    row.is_instance = True


def _map_option_columns(remaining: dict[str, Cell], row: MappedRow) -> None:
    """Columns such as `A`, `option_b` or `choice3`."""
    positions = {}
    for name in remaining:
        match = _OPTION_COLUMN.fullmatch(name)
        if match:
            positions[name] = int(match[2]) if match[2] else ascii_lowercase.index(match[1]) + 1
    if "question" not in row.cells or min(positions.values(), default=3) > 2:
        return
    # A lone letter far from the others, such as `n` or `x`, is no choice.
    names = [name for name in positions if len(name) > 1 or positions[name] <= len(positions) + 3]
    names.sort(key=positions.__getitem__)
    cells = [remaining.pop(name) for name in names]
    if "options" in row.cells:
        row.ignored_columns += [cell.column for cell in cells]
        return
    column = ", ".join(cell.column for cell in cells)
    first_position = min(positions[names[0]], 1)  # numbering may start from 0
    if [positions[name] - first_position for name in names] != list(range(len(names))):
        raise FieldError(column, "a choice before the last one is missing or given twice")
    row.cells["options"] = Cell(column, [cell.value for cell in cells])


def _check_unrecognized(name: str, cell: Cell, row: MappedRow) -> None:
    advice = f"or to {'_' + cell.column!r} to ignore it"
    task_field = _classify_content(name, cell.value, row)
    if task_field:
        hint = " (as [x1, y1, x2, y2])" if task_field == "box" else ""
        raise FieldError(
            cell.column, f"is not a field, but holds {shown(cell.value)}: rename it to {task_field!r}{hint}, {advice}"
        )
    if "box" in row.cells and _BOX_FORMAT_COLUMN.fullmatch(name) and _SIZE_BASED_FORMAT.search(str(cell.value)):
        raise FieldError(
            cell.column,
            f"is {shown(cell.value)}, but a box is read as [x1, y1, x2, y2]: "
            f"convert the boxes to corners, or rename it {advice[3:]}",
        )
    # A misspelt "box" would silently mean "not found".
    task_field = None if name in FIELDS else lookalike(name)
    coordinate = _normalize_coordinate(name)
    is_region = "description" in row.cells or "question" not in row.cells
    if coordinate in _COORDINATE_NAMES and is_region and "box" not in row.cells:
        if coordinate not in ("w", "h"):
            raise FieldError(cell.column, f"a box needs four coordinates: add the others, or rename it {advice[3:]}")
    elif task_field and task_field not in row.cells:
        is_needed = task_field in ("images", "audio", "options", "answers")
        if is_needed or (task_field == "box" and "description" in row.cells):
            raise FieldError(cell.column, f"is not a field, and the row has no {task_field!r}: rename it so, {advice}")


def _classify_content(name: str, value: object, row: MappedRow) -> str | None:
    """The field whose kind of value an unrecognized column holds."""
    if holds_images(value):
        return "images"
    if "images" not in row.cells and _IMAGE_WORDS.search(name) and isinstance(value, str) and is_url(value):
        return "images"
    if any(_has_suffix(item, CLIP_SUFFIXES) for item in _list_leaves(value)):
        return "audio"
    if holds_boxes(value):
        return "box"
    if "description" in row.cells and "box" not in row.cells and _holds_coordinates(name, value):
        return "box"  # ignoring it would make the description mean "not found"
    if "question" not in row.cells:
        return None
    if holds_options(value):
        return "options"
    if "options" in row.cells:
        return None
    items = as_list(value)
    answer = row.cells["answers"].value if "answers" in row.cells else None
    is_answer_a_choice = isinstance(answer, str) and (answer in items or bool(re.fullmatch("[A-F]", answer)))
    return "options" if _OPTION_WORDS.search(name) or (len(items) > 1 and is_answer_a_choice) else None


def _holds_coordinates(name: str, value: object) -> bool:
    """Whether a column holds a polygon, or one coordinate under a name such as `x_start`."""
    leaves = [] if isinstance(value, dict) else _list_leaves(value)
    is_coordinate = (
        len(leaves) == 1 and _AXIS_WORDS.search(name) and _normalize_coordinate(name) not in _COORDINATE_NAMES
    )
    return bool(is_coordinate or len(leaves) >= 4) and None not in map(parse_number, leaves)


def _list_leaves(value: object) -> list[object]:
    items = value.values() if isinstance(value, dict) else as_list(value)
    return [leaf for item in items for leaf in (_list_leaves(item) if isinstance(item, list | dict) else [item])]


def _has_suffix(value: object, suffixes: tuple[str, ...]) -> bool:
    if not isinstance(value, str) or len(value) > 2000 or "\n" in value.strip():
        return False
    text = value.strip().lower()
    return text.endswith(suffixes) or ("://" in text and text.partition("?")[0].endswith(suffixes))
