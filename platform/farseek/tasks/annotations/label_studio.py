"""Label Studio's JSON and JSON-MIN exports. Their coordinates are percentages of the image's size."""

import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from farseek.assets.geometry import rescale
from farseek.errors import InputError
from farseek.tasks.annotations.types import (
    AnnotatedImage,
    Annotation,
    Record,
    enclose_points,
    find_image,
    make_size,
    validate_document,
)
from farseek.tasks.columns import holds_images
from farseek.tasks.notices import Notices
from farseek.types import Box, Size

PERCENT = Size(100, 100)


class _Value(Record):
    x: float = 0
    y: float = 0
    width: float | None = None
    height: float | None = None
    rotation: float = 0
    points: tuple[tuple[float, float], ...] = ()
    rectanglelabels: tuple[str, ...] = ()
    polygonlabels: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()


class _Result(Record):
    id: str | None = None
    type: str = "region"
    original_width: float | None = None
    original_height: float | None = None
    value: _Value = _Value()


class _Submission(Record):
    result: list[_Result]
    was_cancelled: bool = False


class _Task(Record):
    data: dict[str, Any]
    annotations: tuple[_Submission, ...] = ()


def is_label_studio(row: object) -> bool:
    if not isinstance(row, dict) or "question" in row:
        return False
    is_full_export = isinstance(row.get("data"), dict) and "annotations" in row
    return is_full_export or {"annotation_id", "annotator"} <= row.keys() or bool(_get_minimal_regions(row))


def parse_label_studio(rows: list[Any], path: Path, notices: Notices) -> list[AnnotatedImage]:
    tasks = validate_document(list[_Task], [_expand_minimal_row(row) for row in rows], path, "Label Studio")
    images: dict[str, AnnotatedImage] = {}
    for number, task in enumerate(tasks, 1):
        location = f"row {number}"
        references = [value for value in task.data.values() if isinstance(value, str) and holds_images(value)]
        if not references and isinstance(task.data.get("image"), str):
            references = [task.data["image"]]
        if len(references) != 1:
            raise InputError(f"{path}, {location}, data: must name exactly one image, not {len(references)}")
        image_path = find_image(_list_image_names(references[0]), path)
        images.setdefault(image_path, AnnotatedImage(image_path, None, []))
        for submission in task.annotations:
            if submission.was_cancelled:
                notices.add("skipped cancelled annotations", location)
            elif images[image_path].annotations:
                notices.add("skipped further annotators' versions of an image", location)
            else:
                images[image_path] = _parse_results(submission.result, image_path, location, notices)
    return list(images.values())


def _parse_results(results: list[_Result], image_path: str, location: str, notices: Notices) -> AnnotatedImage:
    # With separate <Rectangle> and <Labels> controls, a region is two results that share an id.
    labeled_ids = {result.id for result in results if result.id and result.value.labels}
    image_size = None
    annotations = []
    for result in results:
        value = result.value
        labels = value.rectanglelabels + value.polygonlabels + value.labels
        size = make_size(result.original_width, result.original_height)
        if labels and size and (value.points or value.height is not None):
            image_size = size
            annotations += [Annotation(label, _compute_box(value, size)) for label in labels]
        elif not (result.type in ("rectangle", "polygon") and result.id in labeled_ids):
            notices.add(f"skipped {result.type} results that lack a label, a box or the image's size", location)
    return AnnotatedImage(image_path, image_size, annotations)


def _compute_box(value: _Value, size: Size) -> Box:
    if value.points:
        return rescale(enclose_points(*zip(*value.points, strict=True)), PERCENT, size)
    x, y, width, height = rescale(Box(value.x, value.y, value.width or 0, value.height or 0), PERCENT, size)
    # A rectangle is rotated clockwise about its top-left corner.
    cosine = math.cos(math.radians(value.rotation))
    sine = math.sin(math.radians(value.rotation))
    offsets = [(0, 0), (width, 0), (0, height), (width, height)]
    xs = [x + dx * cosine - dy * sine for dx, dy in offsets]
    ys = [y + dx * sine + dy * cosine for dx, dy in offsets]
    return enclose_points(xs, ys)


def _list_image_names(reference: str) -> list[str]:
    """Local names for a reference such as `/data/upload/3/8f2c91ab-map.png` or `/data/local-files/?d=maps/a.png`."""
    relative_path = unquote(reference).rpartition("?d=")[2]
    name = relative_path.rpartition("/")[2]
    return [reference, relative_path, name, re.sub(r"^[0-9a-f]{8}-", "", name)]


def _get_minimal_regions(row: dict[str, Any]) -> list[dict[str, Any]]:
    items = [item for value in row.values() if isinstance(value, list) for item in value]
    return [item for item in items if isinstance(item, dict) and "original_width" in item]


def _expand_minimal_row(row: Any) -> Any:
    """A JSON-MIN row in the layout of the full export."""
    if not isinstance(row, dict) or "data" in row:
        return row
    results = [region | {"value": region} for region in _get_minimal_regions(row)]
    return {"data": row, "annotations": [{"result": results}]}
