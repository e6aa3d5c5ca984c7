"""Pascal VOC annotations: one XML file for each image."""

from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from farseek.errors import InputError
from farseek.tasks.annotations.types import AnnotatedImage, Annotation, Record, find_image, make_size, validate_document
from farseek.types import Box


class _Corners(Record):
    xmin: float
    ymin: float
    xmax: float
    ymax: float


class _Object(Record):
    name: str
    bndbox: _Corners


class _Document(Record):
    width: float | None
    height: float | None
    object: list[_Object]


def read_voc(path: Path) -> AnnotatedImage:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    if root.tag != "annotation":
        raise InputError(f"{path} is not a Pascal VOC file: its root element is <{root.tag}>, not <annotation>")
    values = {
        "width": root.findtext("size/width") or None,
        "height": root.findtext("size/height") or None,
        "object": [
            {"name": element.findtext("name"), "bndbox": {side.tag: side.text for side in element.findall("bndbox/*")}}
            for element in root.findall("object")
        ],
    }
    document = validate_document(_Document, values, path, "Pascal VOC")
    annotations = [
        Annotation(entry.name, Box(entry.bndbox.xmin, entry.bndbox.ymin, entry.bndbox.xmax, entry.bndbox.ymax))
        for entry in document.object
    ]
    stated_name = PureWindowsPath((root.findtext("filename") or "").strip())
    # Renaming an image and its annotation file together leaves a stale <filename>, so the file's own stem comes first.
    suffixes = dict.fromkeys([stated_name.suffix or ".jpg", ".jpg", ".png", ".jpeg"])
    image_names = [*(f"{path.stem}{suffix}" for suffix in suffixes), stated_name.name]
    return AnnotatedImage(find_image(image_names, path), make_size(document.width, document.height), annotations)
