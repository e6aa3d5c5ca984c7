"""Reading audio and video: what a file is, its sound over a span, and its frames at given times."""

import io
import wave
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import av
import numpy as np
from PIL import Image

from farseek.errors import InputError, TooLarge

RATE = 16_000  # samples a second, which speech models expect
MAX_SECONDS = 12 * 3600
MAX_FRAME_PIXELS = 8192 * 8192
# Plain containers only: a playlist would have FFmpeg open other files and URLs.
FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,wav,w64,mp3,flac,aac,aiff,caf,amr,au,ac3"
SEEK_SECONDS = 3  # a nearer frame is reached sooner by decoding on


class Clip(NamedTuple):
    kind: Literal["audio", "video"]
    seconds: float
    has_sound: bool


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    try:
        if not path.stat().st_size:
            raise InputError(f"{name} cannot be read as audio or video: it is empty")
        options = {"format_whitelist": FORMATS}
        with path.open("rb") as file, av.open(file, container_options=options) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"{name} cannot be read as audio or video: {error.strerror or error}") from error


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """As a player does, it goes on past a damaged packet."""
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from packet.decode()


def _sounding(container: Any) -> Any:
    return next((stream for stream in container.streams.audio if stream.codec_context), None)


def _moving(container: Any) -> Any:
    """The video stream, if there is one. An album cover is stored as one too."""
    known = (stream for stream in container.streams.video if stream.codec_context)
    return next((stream for stream in known if not stream.disposition & av.stream.Disposition.attached_pic), None)


def _zero(container: Any) -> float:
    """A player counts from the first timestamp, which need not be 0."""
    return float(container.start_time or 0) / av.time_base


def probe(path: Path, name: str) -> Clip:
    with _opened(path, name) as container:
        video, has_sound = _moving(container), bool(_sounding(container))
        if not (video or has_sound):
            raise InputError(f"{name} has no sound or video in a known codec")
        if video and video.codec_context.width * video.codec_context.height > MAX_FRAME_PIXELS:
            raise TooLarge(f"{name} has frames of more than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
        seconds = (container.duration or 0) / av.time_base
        if not seconds or (container.format.name in ("aac", "mp3") and seconds < 2 * MAX_SECONDS):
            seconds = _measure(container)
    if seconds > MAX_SECONDS:
        raise TooLarge(f"{name} is longer than the limit of {MAX_SECONDS // 3600} hours")
    if seconds <= 0:
        raise InputError(f"{name} is empty")
    return Clip("video" if video else "audio", seconds, has_sound)


def _measure(container: Any) -> float:
    """Browsers record without writing a duration, and that of a bare stream is a guess from its first bit rate."""
    timed = (packet for packet in container.demux() if packet.pts is not None)
    return max((float((p.pts + (p.duration or 0)) * p.time_base) for p in timed), default=0.0) - _zero(container)


def sound(path: Path, start: float, end: float) -> np.ndarray:
    """Mono float32 samples at `RATE`. There are none if the clip has no sound track."""
    with _opened(path, path.name) as container:
        if not (stream := _sounding(container)):
            return np.zeros(0, np.float32)
        zero, samples = _zero(container), np.zeros(round((end - start) * RATE), np.float32)
        if start > SEEK_SECONDS:
            container.seek(int((zero + start - 1) * av.time_base))  # a decoder needs a moment to settle
        resamplers: dict[tuple[str, str, int], Any] = {}  # joined files change their rate midway
        position = None
        for frame in _decoded(container, stream):
            if (form := (frame.format.name, frame.layout.name, frame.sample_rate)) not in resamplers:
                resamplers[form] = av.AudioResampler("flt", "mono", RATE)
            if position is None:
                position = round(((frame.time or 0) - zero - start) * RATE)
            for chunk in resamplers[form].resample(frame):
                part = chunk.to_ndarray()[0][max(-position, 0) : max(len(samples) - position, 0)]
                samples[max(position, 0) : max(position, 0) + len(part)] = part
                position += chunk.samples
            if position >= len(samples):
                break
        return samples


def as_wav(samples: np.ndarray) -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return content.getvalue()


def evenly(start: float, end: float, count: int) -> list[float]:
    """The middles of `count` equal spans."""
    return [start + (end - start) * (n + 0.5) / count for n in range(count)]


def frames(path: Path, times: Sequence[float]) -> Iterator[tuple[float, Image.Image]]:
    """The upright frame on screen at each of the rising `times`, with its own time. None comes twice."""
    with _opened(path, path.name) as container:
        if not (stream := _moving(container)):
            return
        stream.codec_context.thread_type = "AUTO"
        zero, decoded = _zero(container), _timed(container, stream)
        shown, coming, given = None, next(decoded, None), None
        for time in times:
            if coming and zero + time - coming.time > SEEK_SECONDS:
                decoded = _from(container, stream, zero + time)
                shown, coming = None, next(decoded, None)
            while coming and (shown is None or coming.time <= zero + time):
                shown, coming = coming, next(decoded, None)
            if shown and shown.time != given:
                given = shown.time
                yield max(shown.time - zero, 0.0), _upright(shown, stream)


def _timed(container: Any, stream: Any) -> Iterator[Any]:
    return (frame for frame in _decoded(container, stream) if frame.time is not None)


def _from(container: Any, stream: Any, time: float) -> Iterator[Any]:
    """Frames from a key frame at or before `time`. In a file with no index, a seek can land after it."""
    back = 0.0
    while True:
        container.seek(int(max(time - back, 0) / stream.time_base), stream=stream)
        decoded = _timed(container, stream)
        first = next(decoded, None)
        if (first and first.time <= time) or back >= time:
            yield from [first] if first else []
            yield from decoded
            return
        back = 2 * back + SEEK_SECONDS


def _upright(frame: Any, stream: Any) -> Image.Image:
    """Phones store a turn beside the pixels, and DVDs have pixels that are not square."""
    image = frame.to_image(width=round(frame.width * (stream.sample_aspect_ratio or 1)))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
