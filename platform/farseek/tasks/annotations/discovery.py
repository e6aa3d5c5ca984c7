"""Recognizing an annotation export by its file name, its directory layout or its first record."""

from pathlib import Path

from farseek.errors import InputError
from farseek.tasks.annotations.coco import is_coco, parse_coco
from farseek.tasks.annotations.funsd import is_funsd, parse_funsd
from farseek.tasks.annotations.label_studio import is_label_studio, parse_label_studio
from farseek.tasks.annotations.types import AnnotatedImage
from farseek.tasks.annotations.voc import read_voc
from farseek.tasks.annotations.yolo import CLASS_LIST, CONFIG_NAMES, read_yolo
from farseek.tasks.formats import json_rows, read_json
from farseek.tasks.notices import Notices
from farseek.utils.file_cache import FileCache

EXPORT_SUFFIXES = (".xml", ".yaml", ".yml")  # besides .json


def read_export(path: Path, split: str | None, notices: Notices, size_cache: FileCache) -> list[AnnotatedImage] | None:
    """The images of the export at `path`, a file or a directory. None if it is not an export."""
    paths = _find_annotation_files(path) if path.is_dir() else [path]
    if not paths:
        return None
    suffix = paths[0].suffix.lower()
    if suffix in (".yaml", ".yml") or paths[0].name == CLASS_LIST:
        return read_yolo(paths[0], split, size_cache)
    images = None
    if suffix == ".xml":
        images = [read_voc(file) for file in paths]
    elif suffix == ".json":
        images = _read_json_export(paths, notices)
    if images is not None and split:
        raise InputError(f"{path} has no splits: remove :{split}")
    return images


def _find_annotation_files(directory: Path) -> list[Path]:
    if any(directory.glob("metadata.*")):  # the layout of `datasets`
        return []
    for name in (*CONFIG_NAMES, f"labels/{CLASS_LIST}"):
        if (directory / name).is_file():
            return [directory / name]
    for pattern in ("[Aa]nnotations/[!.]*.xml", "[!.]*.xml", "[Aa]nnotations/[!.]*.json", "[!.]*.json"):
        paths = sorted(directory.glob(pattern))
        if paths:
            return paths
    return []


def _read_json_export(paths: list[Path], notices: Notices) -> list[AnnotatedImage] | None:
    rows = (row for _, row in json_rows(paths[0]))
    first_row = next(rows, None)
    if is_funsd(first_row):
        return [parse_funsd(read_json(path), path) for path in paths]
    if not (is_coco(first_row) or is_label_studio(first_row)):
        return None
    if len(paths) > 1:  # they are usually splits, which must not be mixed
        raise InputError(f"{paths[0].parent} holds {len(paths)} JSON files: name one, such as {paths[0]}")
    all_rows = [first_row, *rows]
    if is_coco(first_row):
        return [image for document in all_rows for image in parse_coco(document, paths[0], notices)]
    return parse_label_studio(all_rows, paths[0], notices)
