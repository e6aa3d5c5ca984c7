"""Speech to timed text, with Whisper."""

import functools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from farseek.assets import clips
from farseek.assets.clips import RATE
from farseek.models.hub import NO_CODE, model_folder
from farseek.types import Speech

WINDOW = 29 * RATE  # Whisper hears 30 seconds at a time
PAUSE = 3 * RATE  # a longer one starts a new window
BLOCK_SECONDS = 600  # decoded at a time


class Transcriber:
    def __init__(self, model: str, device: str = "auto") -> None:
        self.model = model
        self.device = device
        self._lock = threading.Lock()

    def transcribe(self, path: Path, start: float, end: float) -> list[Speech]:
        speech: list[Speech] = []
        with self._lock:
            while start < end:
                stop = min(start + BLOCK_SECONDS, end)
                samples = clips.sound(path, start, stop)
                spans = list(windows(self._voiced(samples)))
                if stop < end and spans and spans[-1][1] > len(samples) - RATE and spans[-1][0]:
                    stop = start + spans.pop()[0] / RATE  # someone is in mid-sentence
                for first, last in spans:
                    speech += self._hear(samples[first:last], start + first / RATE)
                start = stop
        return speech

    def _voiced(self, samples: np.ndarray) -> list[tuple[int, int]]:
        """Whisper makes up words for noise, so it hears only what a voice detector lets through."""
        from faster_whisper.vad import VadOptions, get_speech_timestamps

        options = VadOptions(
            max_speech_duration_s=WINDOW / RATE, min_silence_duration_ms=500, min_speech_duration_ms=200
        )
        return (
            [(span["start"], span["end"]) for span in get_speech_timestamps(samples, options)] if len(samples) else []
        )

    def _hear(self, samples: np.ndarray, offset: float) -> Iterator[Speech]:
        processor, model = self._whisper
        features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features.to(
            model.device, model.dtype
        )
        ids = model.generate(features, return_timestamps=True, force_unique_generate_call=True)[0]
        heard, length = (
            processor.tokenizer.decode(ids, skip_special_tokens=True, output_offsets=True),
            len(samples) / RATE,
        )
        timed = [(*part["timestamp"], part["text"]) for part in heard["offsets"]]
        # Words after the last timestamp have none of their own.
        rest = heard["text"].removeprefix("".join(text for *_, text in timed))
        timed += [(timed[-1][1] if timed else 0.0, length, rest)] if rest != heard["text"] or not timed else []
        for start, end, text in timed:
            if text.strip():
                yield Speech(round(offset + min(start, length), 2), round(offset + min(end, length), 2), text.strip())

    @functools.cached_property
    def _whisper(self) -> tuple[Any, Any]:
        import transformers

        from farseek.models.encoders import load

        model = load(transformers.WhisperForConditionalGeneration, self.model, self.device)
        return transformers.WhisperProcessor.from_pretrained(model_folder(self.model), **NO_CODE), model


def windows(voiced: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Join stretches of speech into windows, cutting only in pauses."""
    current = None
    for start, end in voiced:
        if current and end - current[0] <= WINDOW and start - current[1] <= PAUSE:
            current = current[0], end
            continue
        if current:
            yield current
        current = start, end
    if current:
        yield current
