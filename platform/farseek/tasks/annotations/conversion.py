"""From annotated images to region tasks, and to question tasks for a form's linked fields."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from farseek.assets.media import is_url
from farseek.errors import InputError
from farseek.tasks.annotations.types import AnnotatedImage, Annotation
from farseek.tasks.fields import format_label, normalize_label
from farseek.tasks.instances import Unusable, describe_positions
from farseek.tasks.media import Media, read_image_size
from farseek.tasks.notices import Notices
from farseek.types import Box, Size, Task

MAX_QUOTED_WORDS = 12
MAX_ROUNDING_PIXELS = 1  # clipping by no more than this is not reported


def convert_to_tasks(images: Iterable[AnnotatedImage], media: Media, notices: Notices) -> list[Task]:
    """A task's id is its image's stem and the annotation's number, so it survives edits to other images."""
    tasks: list[Task] = []
    stem_counts: Counter[str] = Counter()
    for image in _merge_by_path(images):
        stem = Path(image.path.partition("?")[0]).stem
        if not image.annotations:
            notices.add("skipped images without annotations", stem)
            continue
        stem_counts[stem] += 1
        id_prefix = stem if stem_counts[stem] == 1 else f"{stem}~{stem_counts[stem]}"
        tasks += _convert_image(_check_image(image, media), id_prefix, notices)
    return tasks


def _merge_by_path(images: Iterable[AnnotatedImage]) -> Iterable[AnnotatedImage]:
    """An export may list one file twice, and its instances must be counted together."""
    merged: dict[str, AnnotatedImage] = {}
    for image in images:
        earlier_annotations = merged[image.path].annotations if image.path in merged else []
        merged[image.path] = image._replace(annotations=earlier_annotations + image.annotations)
    return merged.values()


def _check_image(image: AnnotatedImage, media: Media) -> AnnotatedImage:
    (path,) = media.images([image.path])
    size = media.size(path)
    if size and image.size and size != image.size:
        raise InputError(
            f"{path} is {size.width}x{size.height} upright, "
            f"but its annotations are for {image.size.width}x{image.size.height}"
        )
    return image._replace(path=path, size=size or image.size or _try_read_size(path, media))


def _try_read_size(path: str, media: Media) -> Size | None:
    """With `check_media=false`, boxes are still clipped to every image that opens, so that the tasks are the same."""
    try:
        return None if is_url(path) else read_image_size(path, media.size_cache)
    except InputError:
        return None


def _convert_image(image: AnnotatedImage, id_prefix: str, notices: Notices) -> Iterator[Task]:
    usable = _select_usable(image, id_prefix, notices)
    subjects = [_describe_subject(annotation) for annotation in usable.values()]
    keys = [_normalize_subject(annotation) for annotation in usable.values()]
    suffixes = describe_positions(keys, [annotation.box for annotation in usable.values()])
    for (index, annotation), subject, suffix in zip(usable.items(), subjects, suffixes, strict=True):
        task_id = f"{id_prefix}-{index + 1}"
        if isinstance(suffix, Unusable):
            notices.add(suffix.value, task_id)
            continue
        description = subject + suffix
        category = format_label(annotation.label)
        yield Task(task_id, images=(image.path,), description=description, box=annotation.box, category=category)
        if not annotation.answer_indices:
            continue
        answer = usable.get(annotation.answer_indices[0])
        if len(annotation.answer_indices) > 1 or answer is None:
            notices.add("made no question for form fields whose value is blank or in several parts", task_id)
            continue
        yield Task(
            f"{task_id}-question",
            question=f"What value does this form give for {description}?",
            images=(image.path,),
            answers=(" ".join((answer.text or "").split()),),
            category="form field",
            provenance=json.dumps({"regions": [answer.box]}),
        )


def _select_usable(image: AnnotatedImage, id_prefix: str, notices: Notices) -> dict[int, Annotation]:
    """The annotations that can be described, by index, with their boxes clipped to the image."""
    crowd_labels = {annotation.label for annotation in image.annotations if annotation.is_crowd}
    usable = {}
    for index, annotation in enumerate(image.annotations):
        location = f"{id_prefix}-{index + 1}"
        box = _clip_box(annotation.box, image.size)
        if not (annotation.label if annotation.text is None else annotation.text).strip():
            notices.add("skipped annotations without a class name or text", location)
        elif annotation.label in crowd_labels:
            notices.add("skipped annotations of a class that has a crowd region in the same image", location)
        elif not box.area or max(box) <= 1:
            notices.add("skipped boxes that are malformed, empty or outside the image", location)
        else:
            if any(abs(new - old) > MAX_ROUNDING_PIXELS for new, old in zip(box, annotation.box, strict=True)):
                notices.add("clipped boxes to their image", location)
            usable[index] = annotation._replace(box=box)
    return usable


def _clip_box(box: Box, size: Size | None) -> Box:
    limits = (*size, *size) if size else box
    clipped = [round(max(min(value, limit), 0), 2) for value, limit in zip(box, limits, strict=True)]
    return Box(*(int(value) if value.is_integer() else value for value in clipped))


def _describe_subject(annotation: Annotation) -> str:
    if annotation.text is None:
        return format_label(annotation.label)
    words = annotation.text.replace('"', "'").split()
    if len(words) > MAX_QUOTED_WORDS:
        return f'the text that begins "{" ".join(words[:MAX_QUOTED_WORDS])}"'
    return f'the text "{" ".join(words)}"'


def _normalize_subject(annotation: Annotation) -> str:
    """Texts that differ only in case, spacing or punctuation, such as "Date" and "DATE:", count as one class."""
    if annotation.text is None:
        return normalize_label(annotation.label)
    opening = "".join(annotation.text.replace('"', "'").casefold().split()[:MAX_QUOTED_WORDS])
    return re.sub(r"\W", "", opening) or opening
