"""What every annotation format is read into, and the helpers that their readers share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from farseek.assets.media import is_url
from farseek.errors import InputError
from farseek.types import Box, Size

EMPTY_BOX = Box(0, 0, 0, 0)


class Annotation(NamedTuple):
    label: str
    box: Box  # in pixels; it may be empty or reach outside the image
    is_crowd: bool = False  # one box around many instances
    text: str | None = None  # a transcription, which then identifies the region in place of `label`
    answer_indices: tuple[int, ...] = ()  # for a form's field name, the annotations that hold its value


class AnnotatedImage(NamedTuple):
    path: str  # absolute, or a URL
    size: Size | None  # as the export states it
    annotations: list[Annotation]


class Record(BaseModel):
    """An object in an export. Numbers may be written as text, and ids as numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def validate_document[T](schema: type[T], document: Any, path: Path, format_name: str) -> T:
    try:
        return TypeAdapter(schema).validate_python(document)
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is not a {format_name} file: {location} {problem['msg']}") from None


def make_size(width: float | None, height: float | None) -> Size | None:
    """None for a missing size, which some tools write as 0."""
    return Size(round(width), round(height)) if width and height else None


def enclose_points(xs: Iterable[float], ys: Iterable[float]) -> Box:
    sorted_xs = sorted(xs)
    sorted_ys = sorted(ys)
    return Box(sorted_xs[0], sorted_ys[0], sorted_xs[-1], sorted_ys[-1]) if sorted_xs and sorted_ys else EMPTY_BOX


def find_image(names: Iterable[str], annotation_path: Path, extra_directories: Iterable[str] = ()) -> str:
    """The first of `names` in the directories where labeling tools put images, near `annotation_path`.

    If none exists, the result is the first name, relative to the annotation file.
    """
    names = [name.replace("\\", "/") for name in names]
    if is_url(names[0]):
        return names[0]
    directory = annotation_path.parent.resolve()
    subdirectories = [*extra_directories, ".", "images", "data", "../images", "../JPEGImages", ".."]
    candidates = (directory / subdirectory / name for name in names for subdirectory in subdirectories)
    return os.path.normpath(next(filter(os.path.isfile, candidates), directory / names[0]))
