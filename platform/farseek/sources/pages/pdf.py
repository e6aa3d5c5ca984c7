"""A PDF as a page: each sheet's text, then its pictures."""

import base64
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

import pypdfium2 as pdfium
from PIL import Image

from farseek.assets.decoding import as_jpeg
from farseek.errors import InputError, TooLarge
from farseek.sources.source import Media, Page, Paragraph

MAX_SHEETS = 5000
MAX_PICTURE_BYTES = 2**28  # of one document; pictures past it are left out
PICTURE_PIXELS = 6_000_000
SMALLEST = 60  # points, on the sheet
_FIGURE = re.compile(r"^(?:Figure|Fig\.|Abbildung|図|图) ?\d+[.:\s].*", re.MULTILINE)
_ONE_AT_A_TIME = threading.Lock()  # PDFium is not thread-safe


def read_pdf(content: bytes, url: str) -> Page:
    with _ONE_AT_A_TIME:
        try:
            document = pdfium.PdfDocument(content)
            try:
                if len(document) > MAX_SHEETS:
                    raise TooLarge(f"{url} has more than the limit of {MAX_SHEETS:,} pages")
                return Page(url, document.get_metadata_value("Title").strip(), tuple(_blocks(document)))
            finally:
                document.close()
        except pdfium.PdfiumError as error:
            raise InputError(f"{url} cannot be read as a PDF: {error}") from error


def _blocks(document: Any) -> Iterator[Paragraph | Media]:
    room = MAX_PICTURE_BYTES
    for number, sheet in enumerate(document, 1):
        turn = sheet.get_rotation()
        sheet.set_rotation(0)  # or the lines come out of order
        # PDFium marks a hyphen at the end of a line with one of these.
        text = re.sub("[\x02\ufffe]", "", sheet.get_textpage().get_text_bounded()).replace("\r\n", "\n")
        sheet.set_rotation(turn)
        figures = _FIGURE.findall(text)
        if text.strip():
            yield Paragraph(f"(Page {number}) {' '.join(text.split())}")
        for position, image in enumerate(_pictures(sheet, not text.strip(), bool(figures)) if room > 0 else ()):
            url = "data:image/jpeg;base64," + base64.b64encode(as_jpeg(image, 90)).decode()
            room -= len(url)
            yield Media("image", url, " ".join([f"Page {number}.", *figures[position : position + 1]]))
        sheet.close()


def _pictures(sheet: Any, is_scan: bool, has_figure: bool) -> Iterator[Image.Image]:
    """Regions are rendered, not extracted, so that masks and the labels drawn over a picture show."""
    left, bottom, right, top = sheet.get_bbox()
    regions, nested = [], False
    for picture in sheet.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]):
        x1, y1, x2, y2 = picture.get_bounds()
        box = max(x1, left), max(y1, bottom), min(x2, right), min(y2, top)
        if picture.level:  # inside a form, whose own frame its bounds are in
            nested |= min(picture.get_px_size()) >= 3 * SMALLEST
        elif min(box[2] - box[0], box[3] - box[1]) >= SMALLEST:
            regions.append((box, picture.get_px_size()[0] / (x2 - x1)))
    # A scan may come in strips, and a chart may be drawn in lines: then the whole sheet is the picture.
    scattered = nested or (is_scan and next(sheet.get_objects(), None)) or (has_figure and not regions)
    if scattered or (regions and sheet.get_rotation()):
        regions = [((left, bottom, right, top), max([2.0, *(scale for _, scale in regions)]))]
    for (x1, y1, x2, y2), scale in sorted(regions, key=lambda region: -region[0][3])[:20]:
        scale = min(max(scale, 1.0), math.sqrt(PICTURE_PIXELS / max((x2 - x1) * (y2 - y1), 1)))
        yield sheet.render(scale, crop=(x1 - left, y1 - bottom, right - x2, top - y2)).to_pil().convert("RGB")
