"""What the samplers that hold a model's weights have in common."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from farseek.errors import ContextFull
from farseek.models.broadcast import Address
from farseek.models.chat import get_thinking_prefix, render, reply_text
from farseek.models.family import Family
from farseek.models.sampler import Sampling
from farseek.models.tree import Text
from farseek.types import Message, Tokens, Turn

# Where the caller sets no value. Greedy thinking tends to repeat itself without end.
MAX_NEW_TOKENS = 2048
THINKING_MAX_NEW_TOKENS = 16_384
THINKING_TEMPERATURE = 1.0


class LocalSampler(ABC):
    """To update the weights: `pause`; `load` any number of buckets, or `receive` them all; `resume`."""

    ranks = 1  # processes that hold its weights

    def __init__(self, family: Family, max_pixels: int, context: int) -> None:
        self.family = family
        self.lens = family.lens(max_pixels)
        self.context = min(context, family.context)
        self.version = 0
        self._changed = asyncio.Condition()
        self._paused = False
        self._running = 0
        self._idle, self._idle_since = 0.0, time.monotonic()

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        prompt = Text(*render(self.family, messages, sampling.prompt_version))
        thinking_prefix = get_thinking_prefix(self.family, sampling.prompt_version)
        room = self.context - len(prompt.ids)
        if room < 1:
            raise ContextFull(f"a prompt of {len(prompt.ids):,} tokens fills the context of {self.context:,}")
        sampling = _apply_defaults(sampling, room, is_thinking=bool(thinking_prefix))
        async with self._changed:
            await self._changed.wait_for(lambda: not self._paused)
            self._count(+1)
        try:
            reply, logprobs = await self._generate(prompt, sampling)
            tokens = Tokens(prompt.ids, prompt.spans, reply, logprobs, self.version)
        finally:
            async with self._changed:
                self._count(-1)
                self._changed.notify_all()
        message = Message("assistant", (thinking_prefix + reply_text(self.family, reply),), sampled=reply)
        return Turn(message, truncated=reply[-1] not in self.family.stop_ids, tokens=tokens)

    async def pause(self) -> None:
        """Hold new turns and let those under way finish, so that each turn has one policy version."""
        async with self._changed:
            self._paused = True
            await self._changed.wait_for(lambda: not self._running)

    async def resume(self, version: int) -> None:
        await self._refresh()
        async with self._changed:
            self.version, self._paused = version, False
            self._changed.notify_all()

    def idle_seconds(self) -> float:
        """How long it has had no turn to generate, since it was last asked."""
        self._count(0)
        idle, self._idle = self._idle, 0.0
        return idle

    def _count(self, turns: int) -> None:
        now = time.monotonic()
        self._idle += 0 if self._running else now - self._idle_since
        self._running, self._idle_since = self._running + turns, now

    async def sleep(self) -> None:
        """Pause, and give up the GPU's memory, if the engine can, until new weights come."""
        await self.pause()

    def is_healthy(self) -> bool:
        return True

    @abstractmethod
    def load(self, weights: dict[str, Tensor]) -> None:
        """Take weights, named and oriented as transformers holds them in memory."""

    @abstractmethod
    async def join(self, address: Address, rank: int, size: int) -> None:
        """Join a learner's channel. It takes `ranks` places, from `rank` on."""

    @abstractmethod
    async def receive(self) -> None:
        """Take all that the learner sends over that channel."""

    @abstractmethod
    def close(self) -> None:
        """End whatever the sampler runs in the background."""

    @abstractmethod
    async def _refresh(self) -> None:
        """Put the loaded weights to use, and forget all that the old ones computed."""

    @abstractmethod
    async def _generate(self, prompt: Text, sampling: Sampling) -> tuple[list[int], list[float]]: ...


def _apply_defaults(sampling: Sampling, max_tokens: int, is_thinking: bool) -> Sampling:
    if is_thinking and sampling.temperature is None:
        sampling = replace(sampling, temperature=THINKING_TEMPERATURE)
    default_limit = THINKING_MAX_NEW_TOKENS if is_thinking else MAX_NEW_TOKENS
    return replace(sampling, max_new_tokens=min(sampling.max_new_tokens or default_limit, max_tokens))
