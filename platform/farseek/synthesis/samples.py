"""A made task, as a cell of a contact sheet."""

from pathlib import Path
from string import ascii_uppercase

import numpy as np
from PIL import Image, ImageDraw

from farseek.assets import clips
from farseek.assets.decoding import as_jpeg
from farseek.assets.media import add_media
from farseek.assets.store import ID, Store
from farseek.evaluation.pictures import CELL, Finding
from farseek.synthesis.sounds import SLICE_SECONDS
from farseek.types import Box, Task

WAVE_HEIGHT = 60


def as_finding(store: Store, task: Task) -> Finding:
    about = task.about
    options = [f"({letter}) {option}" for letter, option in zip(ascii_uppercase, task.options, strict=False)]
    answer = f"Answer: {task.answers[0]}." if task.answers else "" if task.box else "(not found)"
    heard = [f"[{clip['label']}]" for clip in about.get("clips", ()) if "label" in clip]
    caption = " ".join(filter(None, [answer, *heard, task.question or task.description, *options]))
    if task.images:
        image = add_media(store, task.images[0])
    elif ID.fullmatch(str(about.get("picture"))) and store.has(about["picture"]):  # the one that holds the answer
        image = about["picture"]
    else:
        image = store.add(as_jpeg(_waves(task.audio)))
    return Finding(image, caption, None, task.box, [Box(*box) for box in about.get("regions", ())])


def _waves(paths: tuple[str, ...]) -> Image.Image:
    picture = Image.new("RGB", (CELL, WAVE_HEIGHT * len(paths) or 1), "white")
    for row, path in enumerate(path for path in map(Path, paths) if path.exists()):
        samples = np.abs(clips.sound(path, 0, SLICE_SECONDS))
        peaks = np.array([part.max(initial=0) for part in np.array_split(samples, CELL)])
        for x, peak in enumerate(peaks / max(peaks.max(), 1e-6) * 0.45):
            ImageDraw.Draw(picture).line([(x, (row + 0.5 + sign * peak) * WAVE_HEIGHT) for sign in (-1, 1)], "#3d7bf0")
    return picture
