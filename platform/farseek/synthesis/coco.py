"""A COCO file's boxes, as the detections that the `regions` pipeline describes."""

import logging
from pathlib import Path
from typing import NamedTuple

from farseek.models.detectors import Detection
from farseek.tasks.annotations.coco import parse_coco
from farseek.tasks.formats import read_json
from farseek.tasks.notices import Notices
from farseek.types import Size

log = logging.getLogger(__name__)


class Annotated(NamedTuple):
    size: Size | None  # as the file states it
    boxes: tuple[Detection, ...]
    crowds: tuple[str, ...]  # categories that are there without a box for each
    absent: tuple[str, ...]


def read_coco(path: Path, image_directory: Path) -> dict[str, Annotated]:
    """By the path of each image, which starts from `image_directory`. Empty boxes stay, for the pipeline to count."""
    notices = Notices()
    images = parse_coco(read_json(path), path, notices, image_directory)
    for line in notices.format_lines():
        log.warning("%s: %s", path, line)
    # Exports list categories that they never mark.
    used_labels = {_get_noun(entry.label) for image in images for entry in image.annotations if entry.box.area}
    return {
        image.path: Annotated(
            image.size,
            tuple(Detection(_get_noun(entry.label), entry.box) for entry in image.annotations if not entry.is_crowd),
            tuple(_get_noun(entry.label) for entry in image.annotations if entry.is_crowd),
            tuple(sorted(used_labels - {_get_noun(entry.label) for entry in image.annotations})),
        )
        for image in images
    }


def _get_noun(label: str) -> str:
    return label.replace("_", " ") or "unlisted category"
