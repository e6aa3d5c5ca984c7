"""COCO object detection files."""

from collections import Counter
from pathlib import Path
from typing import Any

from farseek.assets.geometry import as_box
from farseek.errors import InputError
from farseek.tasks.annotations.types import (
    EMPTY_BOX,
    AnnotatedImage,
    Annotation,
    Record,
    enclose_points,
    find_image,
    make_size,
    validate_document,
)
from farseek.tasks.fields import parse_number
from farseek.tasks.notices import Notices
from farseek.types import Box


class _Image(Record):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(Record):
    image_id: str
    category_id: str
    bbox: Any = None
    segmentation: Any = None
    iscrowd: bool | None = False


class _Category(Record):
    id: str
    name: str


class _Document(Record):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys() and "question" not in document


def parse_coco(
    document: Any, path: Path, notices: Notices, image_directory: Path | None = None
) -> list[AnnotatedImage]:
    """Without `image_directory`, the images are looked for near `path`."""
    coco = validate_document(_Document, document, path, "COCO")
    for key, records in (("images", coco.images), ("categories", coco.categories)):
        for record_id, count in Counter(record.id for record in records).items():
            if count > 1:
                raise InputError(f"{path}: {count} {key} have the id {record_id}")
    labels = {category.id: category.name for category in coco.categories}
    annotations: dict[str, list[Annotation]] = {image.id: [] for image in coco.images}
    for index, entry in enumerate(coco.annotations):
        if entry.image_id not in annotations:
            notices.add("skipped annotations whose image_id is not in `images`", f"annotations.{index}")
        elif entry.category_id not in labels:
            annotations[entry.image_id].append(Annotation("", EMPTY_BOX))
        else:
            annotation = Annotation(labels[entry.category_id], _parse_box(entry), bool(entry.iscrowd))
            annotations[entry.image_id].append(annotation)
    split = path.stem.rpartition("_")[2]  # annotations/instances_val2017.json describes val2017/
    split_directories = [split, f"../{split}", f"../images/{split}"]
    images = []
    for image in coco.images:
        if image_directory:
            image_path = str(image_directory / image.file_name.replace("\\", "/"))
        else:
            image_path = find_image([image.file_name], path, split_directories)
        images.append(AnnotatedImage(image_path, make_size(image.width, image.height), annotations[image.id]))
    return images


def _parse_box(entry: _Annotation) -> Box:
    """The corners of `bbox`, or else of the polygons. A malformed value gives an empty box."""
    if entry.bbox:
        # Only text is converted: a pipeline's stored keys distinguish 10.0 from 10.
        items = entry.bbox if isinstance(entry.bbox, list) else []
        numbers = [parse_number(item) if isinstance(item, str) else item for item in items]
        x, y, width, height = as_box(numbers) or EMPTY_BOX
        return Box(x, y, x + width, y + height)
    polygons = entry.segmentation if isinstance(entry.segmentation, list) else []
    values = [parse_number(value) for polygon in polygons if isinstance(polygon, list) for value in polygon]
    coordinates = [value for value in values if value is not None]
    return enclose_points(coordinates[::2], coordinates[1::2]) if coordinates == values else EMPTY_BOX
