"""`watch_video` and `listen`."""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from farseek.assets import clips
from farseek.assets.decoding import as_jpeg
from farseek.config.tools import ToolSettings
from farseek.errors import ContextFull, EndpointError, InputError
from farseek.tools.seen import Item, Seen
from farseek.tools.tool import Result, Tool, field, schema, text_of
from farseek.types import Sound, Speech

SPARSE_RATE, DENSE_RATE = 2, 8  # the most frames a second
SPAN = {"start": field("number", "Seconds"), "end": field("number", "Seconds")}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ears:
    """For a reasoner that does not hear."""

    transcribe: Callable[[Sound], Awaitable[list[Speech]]]
    describe: Callable[[Sound], Awaitable[str]] | None = None


class WatchVideo(Tool):
    schema = schema(
        "watch_video",
        "See frames of a video: a few over all of it, to check it, or with start and end, many over that span.",
        ["video"],
        video=field("string", "A video id or URL"),
        **SPAN,
    )

    def __init__(self, seen: Seen, settings: ToolSettings) -> None:
        self.seen, self.settings = seen, settings

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        item = await self.seen.open(text_of(arguments, "video"), "video")
        return await asyncio.to_thread(self._watch, item, arguments)

    def _watch(self, item: Item, arguments: dict[str, Any]) -> Result:
        store = self.seen.store
        clip = clips.probe(store.path(item.asset), item.id)
        start, end = span_of(arguments, clip.seconds)
        dense = any(arguments.get(name) not in (None, "") for name in SPAN)
        most, rate = (self.settings.dense_frames, DENSE_RATE) if dense else (self.settings.sparse_frames, SPARSE_RATE)
        times = clips.evenly(start, end, min(most, max(math.ceil((end - start) * rate), 1)))
        frames = [(time, store.add(as_jpeg(image))) for time, image in clips.frames(store.path(item.asset), times)]
        if not frames:
            raise InputError(f"{item.id} has no frame that can be read there")
        for time, frame in frames:
            self.seen.add(Item(frame, item.source, item.page, f"{item.id} at {time:.2f} s", round(time, 2), frame))
        listed = "\n".join(f"{time:.2f} s [{frame}]" for time, frame in frames)
        about = f"{item.label} lasts {clip.seconds:.1f} s and has {'a' if clip.has_sound else 'no'} sound track."
        return Result(
            f"{about} The frames below are, in order:\n{listed}",
            tuple(frame for _, frame in frames),
            max_pixels=self.settings.frame_pixels,
            remains=f"{item.label}\n{listed}",
            sources=(item.source,),
            evidence=(replace(item.evidence, start=round(start, 2), end=round(end, 2)),),
        )


class Listen(Tool):
    def __init__(self, seen: Seen, settings: ToolSettings, ears: Ears | None) -> None:
        self.seen, self.settings, self.ears = seen, settings, ears
        purpose = "Get a timed transcript of" if ears else "Hear"
        other = ", and a description of its other sounds" if ears and ears.describe else ""
        audio = field("string", "The id or URL of audio or of a video")
        self.schema = schema("listen", f"{purpose} a clip{other}.", ["audio"], audio=audio, **SPAN)

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        item = await self.seen.open(text_of(arguments, "audio"), "audio", "video")
        clip = await asyncio.to_thread(lambda: clips.probe(self.seen.store.path(item.asset), item.id))
        if not clip.has_sound:
            return Result(f"{item.label} has no sound track.", sources=(item.source,))
        start, end = span_of(arguments, clip.seconds)
        if start == end:
            raise InputError("`end` must be after `start`")
        sound = Sound(item.asset, start, min(end, start + self.settings.listen_seconds))
        lines: list[str] = []
        if self.ears:
            lines, sound = await self._in_words(self.ears, sound)
        else:  # so that a broken file fails this call, and not the request that would carry it
            await asyncio.to_thread(clips.sound, self.seen.store.path(item.asset), sound.start, sound.end)
        onward = [f"(Call again with start={sound.end:.1f} to go on.)"] if sound.end < end - 0.1 else []
        heading = f"{item.label} lasts {clip.seconds:.1f} s. From {start:.1f} to {sound.end:.1f} s:"
        return Result(
            "\n".join([heading, *lines, *onward]),
            sound=None if self.ears else sound,
            remains=item.label,
            sources=(item.source,),
            evidence=(replace(item.evidence, start=round(start, 2), end=round(sound.end, 2)),),
        )

    async def _in_words(self, ears: Ears, sound: Sound) -> tuple[list[str], Sound]:
        """What is heard, and the span that fitted."""
        speech, described = await asyncio.gather(ears.transcribe(sound), _described(ears, sound))
        lines: list[str] = []
        room = self.settings.page_chars
        for start, end, text in speech:
            if (room := room - len(text)) < 0 and lines:
                sound = sound._replace(end=start)
                break
            lines.append(f"[{start:.1f}-{end:.1f} s] {text}")
        return [*(lines or ["No speech."]), described], sound


async def _described(ears: Ears, sound: Sound) -> str:
    if not ears.describe:
        return "(Sounds other than speech cannot be described: no audio model is set.)"
    try:
        return f"Other sounds: {await ears.describe(sound)}"
    except (EndpointError, ContextFull) as error:
        log.warning("The audio model failed: %s", error)
        return "(The model that describes other sounds failed.)"


def span_of(arguments: dict[str, Any], seconds: float) -> tuple[float, float]:
    start, end = _seconds(arguments, "start", 0.0), _seconds(arguments, "end", seconds)
    if start >= seconds:
        raise InputError(f"`start` is past the end: the clip lasts {seconds:.1f} s")
    if end < start:
        raise InputError("`end` must be after `start`")
    return start, min(end, seconds)


def _seconds(arguments: dict[str, Any], name: str, default: float) -> float:
    """Models also write 75 as "75", "75s" and "1:15"."""
    if arguments.get(name) in (None, ""):
        return default
    if not (found := re.fullmatch(r"((?:\d{1,4}:){0,2}\d{1,9}(?:\.\d+)?) ?s?", str(arguments[name]).strip())):
        raise InputError(f"`{name}` must be a number of seconds from 0")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(found[1].split(":"))))
