"""FUNSD's form annotations: one JSON file for each scanned page."""

from pathlib import Path
from typing import Any

from farseek.tasks.annotations.types import AnnotatedImage, Annotation, Record, find_image, validate_document
from farseek.types import Box


class _Entity(Record):
    id: str
    text: str
    label: str
    box: tuple[float, float, float, float]
    linking: tuple[tuple[str, str], ...] = ()


class _Document(Record):
    form: list[_Entity]


def is_funsd(document: object) -> bool:
    return isinstance(document, dict) and isinstance(document.get("form"), list) and "question" not in document


def parse_funsd(document: Any, path: Path) -> AnnotatedImage:
    entities = validate_document(_Document, document, path, "FUNSD").form
    answer_index_by_id = {entity.id: index for index, entity in enumerate(entities) if entity.label == "answer"}
    annotations = []
    for entity in entities:
        linked_ids = {entity_id for link in entity.linking for entity_id in link} if entity.label == "question" else ()
        answer_indices = sorted(answer_index_by_id[linked] for linked in linked_ids if linked in answer_index_by_id)
        annotations.append(
            Annotation(entity.label, Box(*entity.box), text=entity.text, answer_indices=tuple(answer_indices))
        )
    image_names = [f"{path.stem}{suffix}" for suffix in (".png", ".jpg", ".jpeg", ".tif", ".tiff")]
    return AnnotatedImage(find_image(image_names, path), None, annotations)
