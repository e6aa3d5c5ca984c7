"""The fields of a task: the names that they go by, and the ways that people write their values."""

import ast
import difflib
import functools
import json
import math
import re
import reprlib
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

from farseek.assets.geometry import as_box
from farseek.errors import InputError
from farseek.types import Box, Size

# Where a row fills several names of one field, the earliest wins.
ALIASES = {
    "id": ("id", "question_id"),
    "question": ("question",),
    "images": ("images", "image", "file_name", "image_path", "image_paths", "image_url", "img", "picture", "filename"),
    "audio": ("audio",),
    "options": ("options", "choices", "multi_choice_options"),
    "answers": ("answers", "answer"),
    "description": ("description", "region_description"),
    "box": ("box", "bbox", "core_target_bbox"),
    "category": ("category", "subset"),
    "trajectory": ("trajectory",),
    "provenance": ("provenance",),
    "checklist": ("checklist",),
    "secret": ("canary",),
}
FIELDS = {alias: field for field, aliases in ALIASES.items() for alias in aliases}

_brief = reprlib.Repr()
_brief.maxstring = 80
shown = _brief.repr  # a value in a message, however long or deep it is


class FieldError(InputError):
    def __init__(self, column: str, problem: object) -> None:
        super().__init__(f"{column}: {problem}")


@functools.lru_cache(1024)
def plain_name(name: str) -> str:
    """`Question ID` and `questionId` as `question_id`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


@functools.lru_cache(1024)
def lookalike(name: str) -> str | None:
    """The field that an unknown name was probably meant for."""
    if re.search(r"box|^x_?(1|min)$", name):
        return "box"
    return next((FIELDS[alias] for alias in difflib.get_close_matches(name, FIELDS, 1, 0.8)), None)


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str:
    if isinstance(value, str):
        if re.search("[\ud800-\udfff]", value):
            raise InputError("holds half of a Unicode surrogate pair")
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float | Decimal):  # a column with a gap turns 12 into 12.0
        return format(Decimal(str(value)).normalize(), "f")
    raise InputError(f"must be text or a number, not {shown(value)}")


def as_json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def as_list(value: object) -> list[Any]:
    """A list, also one that a table's cell holds in JSON or Python syntax. Anything else is one item."""
    if isinstance(value, str) and value.strip().startswith("["):
        for parse in (json.loads, _python_literal):
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                if isinstance(items := parse(value.strip()), list):
                    return items
    return value if isinstance(value, list) else [value]


def as_answers(value: object, single: bool) -> tuple[str, ...]:
    items = as_list(value)
    if single and isinstance(value, str) and not any(isinstance(item, str) for item in items):
        items = [value]  # "[2014, 2016]" is one answer, of which neither half is right
    return tuple(as_text(item) for item in items if not is_blank(item))


def format_label(label: str) -> str:
    """A class name such as `traffic_light` as a description."""
    return unicodedata.normalize("NFC", " ".join(label.replace("_", " ").split()))


def normalize_label(label: str) -> str:
    """A key that is equal for spellings of one class, such as `Pier` and `pier.`."""
    printable = "".join(filter(str.isprintable, format_label(label)))
    return unicodedata.normalize("NFKC", printable).casefold().rstrip(".")


def parse_box(value: object) -> Box | None:
    """Four numbers, or None for the ways of saying "not there"."""
    if isinstance(value, str):
        items: object = re.findall(r"[^\s,;()\[\]\"']+", value)
        if not items or value.strip().lower() in ("null", "none", "nan"):
            return None
    else:
        items = value[0] if isinstance(value, list) and len(value) == 1 else value
    box = as_box([parse_number(item) for item in items]) if isinstance(items, list) else None
    if box is None:
        raise InputError(f"must be four numbers, [x1, y1, x2, y2], not {shown(value)}")
    if box.area and max(map(abs, box)) <= 1:
        raise InputError(f"{list(box)} seems to be on a 0-1 scale: give it in pixels")
    return box if any(box) else None


def find_box_problem(box: Box, size: Size | None) -> str | None:
    """Why `box` is no region of an image of `size`, if so."""
    if not box.area:
        return f"{list(box)} is inverted or empty: give the corners, [x1, y1, x2, y2], not a width and height"
    if round(min(box)) < 0:
        return f"{list(box)} starts outside the image"
    if size and (round(box.x2) > size.width or round(box.y2) > size.height):
        return f"{list(box)} reaches outside the {size.width}x{size.height} image"
    return None


def _python_literal(text: str) -> object:
    # NumPy prints no commas, and Python would join the strings.
    return ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", text))


def parse_number(value: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, str | int | float | Decimal) and not isinstance(value, bool):
            return int(number) if (number := float(value)).is_integer() else number
    return None
