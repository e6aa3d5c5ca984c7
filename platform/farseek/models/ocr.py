"""The text in a picture."""

import functools
import os
from typing import Any, NamedTuple

from PIL import Image

from farseek.types import Box

SURE = 0.8  # photographs yield stray characters, with less confidence than this


class Line(NamedTuple):
    text: str
    box: Box
    confidence: float


def threads() -> int:
    """ONNX Runtime would take every core, also in one of many workers."""
    return int(count) if (count := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() else -1


@functools.cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    # By default it enlarges every thumbnail to 736 pixels, which is slow.
    options = {"Global.log_level": "critical", "Det.limit_type": "max", "Global.use_cls": False}
    return RapidOCR(params=options | {"EngineConfig.onnxruntime.intra_op_num_threads": threads()})


def read_lines(image: Image.Image) -> list[Line]:
    found = _engine()(image, text_score=SURE)
    lines = zip(found.txts, found.boxes, found.scores, strict=True) if found.txts else ()
    return [
        Line(text, Box(*corners.min(0).tolist(), *corners.max(0).tolist()), float(score))
        for text, corners, score in lines
        if len(text) > 1
    ]


def read_text(image: Image.Image) -> str:
    return " ".join(line.text for line in read_lines(image))
