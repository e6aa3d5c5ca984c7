"""The sounds that audio tasks start from: reading their table, cutting them, and hearing what they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from farseek.assets import clips
from farseek.errors import InputError
from farseek.files import atomically
from farseek.synthesis.forms import Form, Short
from farseek.synthesis.pipeline import BAD_INPUT, Dropped, Made
from farseek.synthesis.sources import identify_media, media_in
from farseek.tasks.fields import as_text, is_blank, plain_name
from farseek.tasks.formats import READERS, table_rows
from farseek.tasks.media import Media
from farseek.utils.hashing import stable_key

SoundKind = Literal["speech", "music", "animal", "ambient"]
CATEGORIES: dict[SoundKind, str] = {"speech": "SPEECH", "music": "MUSIC", "animal": "BIO", "ambient": "ENV"}
FILE_COLUMNS = ("file", "audio", "filename", "file_name", "path")
SLICE_SECONDS = 10
SEARCHED_SECONDS = 600  # of a long recording, for its loudest slice
SILENCE = 1e-3


@dataclass(frozen=True)
class Recording:
    path: str
    label: str | None = None
    kind: SoundKind | None = None
    content: str = ""  # so that a file that is replaced is heard again


class Heard(Form):
    """Listen to this clip. Is there one source of sound that a careful listener could identify?"""

    clear: bool
    """true or false"""
    label: Short
    """who or what is heard, as exactly as you are sure of"""
    kind: SoundKind
    """speech, music, animal or ambient"""


def hash_recordings(recordings: Sequence[Recording]) -> list[str]:
    return [stable_key([recording.content, recording.label, recording.kind]) for recording in recordings]


def recordings_in(source: str, unusable: Made) -> list[Recording]:
    listed = _list_recordings(source, unusable)
    assets = identify_media(recording.path for recording in listed)
    readable = []
    for recording in listed:
        asset = assets[recording.path]
        if isinstance(asset, InputError):
            unusable.drop(BAD_INPUT, str(asset), recording.path)
        else:
            readable.append(replace(recording, content=asset))
    return readable


def _list_recordings(source: str, unusable: Made) -> list[Recording]:
    path = Path(source).expanduser()
    if path.suffix.lower() not in READERS or not path.is_file():
        return [Recording(file) for file in media_in(source, "audio", unusable)]
    read, media, found = READERS[path.suffix.lower()], Media(path.parent, check=True), []
    for number, row in table_rows(path, FILE_COLUMNS) if read is table_rows else read(path):
        with unusable.row(f"{source}, row {number}"):
            if not isinstance(row, dict):
                raise InputError("a row is an object with `file`, `label` and `kind`")
            if cells := {plain_name(key): value for key, value in row.items() if not is_blank(value)}:
                found.append(_recording(cells, media))
    return found


def _recording(cells: dict[str, object], media: Media) -> Recording:
    if len(files := media.audio(next((cells[name] for name in FILE_COLUMNS if name in cells), None))) != 1:
        raise InputError("it needs one `file`")
    kind = as_text(cells.get("kind", "")).lower()
    if kind and kind not in CATEGORIES:
        raise InputError(f"`kind` must be one of {', '.join(get_args(SoundKind))}")
    return Recording(files[0], as_text(cells.get("label", "")) or None, kind or None)


def cut(source: Path, name: str, target: Path) -> tuple[float, float]:
    """Save the loudest slice, and return its span. It is a new file, so no name or tag says what it holds."""
    samples = clips.sound(source, 0, min(clips.probe(source, name).seconds, SEARCHED_SECONDS))
    if not len(samples) or np.abs(samples).max() < SILENCE:
        raise Dropped("unclear", "it is silent")
    energy = np.add.reduceat(samples**2, range(0, len(samples), clips.RATE))
    start = int(np.convolve(energy, np.ones(min(SLICE_SECONDS, len(energy))), "valid").argmax())
    kept = samples[start * clips.RATE : (start + SLICE_SECONDS) * clips.RATE]
    with atomically(target) as draft:
        draft.write_bytes(clips.as_wav(kept))
    return start, start + len(kept) / clips.RATE
