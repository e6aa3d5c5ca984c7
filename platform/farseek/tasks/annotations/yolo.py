"""YOLO datasets: a text file of normalized boxes or polygons for each image, and a list of class names."""

import math
import os
from pathlib import Path

import yaml

from farseek.assets.geometry import rescale
from farseek.errors import InputError
from farseek.tasks.annotations.types import AnnotatedImage, Annotation, Record, enclose_points, validate_document
from farseek.tasks.columns import IMAGE_SUFFIXES
from farseek.tasks.fields import parse_number, shown
from farseek.tasks.media import read_image_size
from farseek.tasks.text_files import read_text
from farseek.types import Box, Size
from farseek.utils.file_cache import FileCache

CLASS_LIST = "classes.txt"
CONFIG_NAMES = ("data.yaml", "data.yml", "dataset.yaml", CLASS_LIST)
MAX_NORMALIZED = 1.5  # boxes may overhang the image, but a larger coordinate is in pixels


class _Config(Record):
    names: list[str] | dict[int, str]
    path: str = "."
    train: str | list[str] = ""
    val: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: tuple[int, int] | None = None


def read_yolo(path: Path, split: str | None, size_cache: FileCache) -> list[AnnotatedImage]:
    """Read the dataset that `path` describes: a `data.yaml`, or a `classes.txt` near the images."""
    config = _read_config(path)
    names = config.names if isinstance(config.names, dict) else dict(enumerate(config.names))
    images = []
    for entry in _select_split(config, path, split):
        for image_path in _list_images(_resolve_entry(entry, config, path)):
            label_path = _get_label_path(image_path)
            if not label_path.is_file():
                images.append(AnnotatedImage(str(image_path), None, []))
                continue
            size = read_image_size(image_path, size_cache)
            annotations = _read_labels(label_path, size, names, has_keypoints=bool(config.kpt_shape))
            images.append(AnnotatedImage(str(image_path), size, annotations))
    return images


def _read_config(path: Path) -> _Config:
    if path.name == CLASS_LIST:
        image_directory = next((name for name in ("images", "../images") if (path.parent / name).is_dir()), ".")
        return _Config(names=read_text(path).splitlines(), train=image_directory)
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # every scalar stays text: a class may be named "no"
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return validate_document(_Config, document, path, "YOLO dataset")


def _select_split(config: _Config, path: Path, split: str | None) -> list[str]:
    entries = {"train": config.train, "val": config.val, "test": config.test}
    splits = {name: entry for name, entry in entries.items() if entry not in ("", "null", "~", [])}
    splits = splits or {"train": "images"}
    if split is None and len(set(map(str, splits.values()))) == 1:
        split = next(iter(splits))
    if split not in splits:
        raise InputError(f"{path} has the splits {', '.join(splits)}: choose one, as in {path}:{next(iter(splits))}")
    selected = splits[split]
    return [selected] if isinstance(selected, str) else selected


def _resolve_entry(entry: str, config: _Config, path: Path) -> Path:
    """`path:` often names a directory on another machine, and Roboflow writes `../train/images` for `train/images`."""
    directory = path.parent.resolve()
    entry = entry.replace("\\", "/")
    candidates = [directory / config.path / entry, directory / entry.removeprefix("../"), directory / entry]
    found = next(filter(os.path.exists, candidates), None)
    if found is None:
        raise InputError(f"{path}: no such image directory: {os.path.normpath(candidates[0])}")
    return Path(os.path.normpath(found))


def _list_images(source: Path) -> list[Path]:
    """The images that a text file lists, or those in a directory, where every label file must have an image."""
    if source.is_file():
        lines = filter(None, map(str.strip, read_text(source).splitlines()))
        return [Path(os.path.normpath(source.parent / line)) for line in lines]
    image_paths = [path for path in _list_files(source) if path.suffix.lower() in IMAGE_SUFFIXES]
    expected_labels = set(map(_get_label_path, image_paths))
    for path in _list_files(_get_label_directory(source)):
        if path.suffix == ".txt" and path not in expected_labels and not path.name.startswith((CLASS_LIST, "README")):
            raise InputError(f"{path}: no image named {path.stem} is in {source}")
    return image_paths


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if not path.name.startswith("."))


def _get_label_directory(image_directory: Path) -> Path:
    """The last `images` in the path becomes `labels`. Without such a directory, labels lie beside the images."""
    prefix, separator, suffix = f"{image_directory}/".rpartition("/images/")
    label_directory = Path(f"{prefix}/labels/{suffix}")
    return label_directory if separator and label_directory.is_dir() else image_directory


def _get_label_path(image_path: Path) -> Path:
    return _get_label_directory(image_path.parent) / f"{image_path.stem}.txt"


def _read_labels(path: Path, size: Size, names: dict[int, str], has_keypoints: bool) -> list[Annotation]:
    annotations = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, box = _parse_line(line, names, has_keypoints)
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        annotations.append(Annotation(label, rescale(box, Size(1, 1), size)))
    return annotations


def _parse_line(line: str, names: dict[int, str], has_keypoints: bool) -> tuple[str, Box]:
    parsed = [parse_number(word) for word in line.split()]
    numbers = [number for number in parsed if number is not None and math.isfinite(number)]
    if numbers != parsed or len(numbers) < 5:
        raise InputError(f"expected a class index and a box or a polygon, not {shown(line)}")
    class_index, *values = numbers
    if class_index not in names:
        raise InputError(f"class {class_index} is not among the dataset's {len(names)} names")
    if has_keypoints or len(values) <= 5:  # a fifth value is a confidence
        center_x, center_y, width, height = values[:4]
        box = Box(center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2)
    else:
        box = enclose_points(values[:-1:2], values[1::2])
    if max(box) > MAX_NORMALIZED:
        raise InputError(f"coordinates must be fractions of the image's size, not {shown(line)}")
    return names[int(class_index)], box
