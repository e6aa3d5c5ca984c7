"""The transformers sampler. Turns are generated together, and new ones join those under way."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from farseek.errors import FarseekError
from farseek.models.broadcast import Address, Channel, meet
from farseek.models.family import Family
from farseek.models.generation import Generator, Request
from farseek.models.local import LocalSampler
from farseek.models.sampler import Sampling
from farseek.models.tree import Text
from farseek.models.vision import Vision
from farseek.types import View

MAX_ROWS = 64
MAX_IMAGE_TOKENS = 16_384  # of a batch's distinct views; they dominate its memory
MAX_TEXT_TOKENS = 65_536  # of its prompts, shared or not
GATHER_SECONDS = 0.02  # turns that were sent together arrive within this
STUCK_SECONDS = 900  # for one prefill or step


class EmbeddedSampler(LocalSampler):
    def __init__(
        self,
        family: Family,
        pixels: Callable[[View], Image.Image],
        *,
        max_pixels: int,
        context: int,
        dtype: torch.dtype,
        device: torch.device,
        features: Path | None = None,
    ) -> None:
        super().__init__(family, max_pixels, context)
        self.model = family.load(dtype).to(device)
        self.generator = Generator(family, self.model, Vision(family, self.model, pixels, features))
        self._waiting: deque[tuple[Request, Future[None]]] = deque()
        self._batch: dict[int, tuple[Request, Future[None]]] = {}  # by the request's identity; the worker's own
        self._channel: Channel | None = None
        self._pulse = time.monotonic()
        self._worker = ThreadPoolExecutor(1, "sampler")

    def load(self, weights: dict[str, Tensor]) -> None:
        for name, weight in weights.items():
            self.model.get_parameter(name).copy_(weight)

    async def join(self, address: Address, rank: int, size: int) -> None:
        if self._channel:
            self._channel.close()
        self._channel = Channel(meet(address, rank, size, None), rank, size, self.generator.device)

    async def receive(self) -> None:
        assert self._channel
        for name, weight in self._channel.receive():
            self.load({name: weight})

    def is_healthy(self) -> bool:
        return not self._batch or time.monotonic() - self._pulse < STUCK_SECONDS

    def close(self) -> None:
        self._worker.shutdown()

    async def _refresh(self) -> None:
        # In the worker's queue, because an abandoned turn may still be adding to the cache.
        await asyncio.wrap_future(self._worker.submit(self.generator.cache.clear))

    async def _generate(self, prompt: Text, sampling: Sampling) -> tuple[list[int], list[float]]:
        request, done = Request(prompt, sampling), Future[None]()
        self._waiting.append((request, done))
        asyncio.get_running_loop().call_later(GATHER_SECONDS, self._wake)
        try:
            await asyncio.wrap_future(done)
        finally:
            request.abandoned = True
        return request.reply, request.logprobs

    def _wake(self) -> None:
        try:
            if self._waiting:
                self._worker.submit(self._run)
        except RuntimeError:
            while self._waiting:
                if (done := self._waiting.popleft()[1]).set_running_or_notify_cancel():
                    done.set_exception(FarseekError("the model was closed while it was in use"))

    def _run(self) -> None:
        with torch.inference_mode():
            while self._admit():
                try:
                    for request in self.generator.generate([own for own, _ in self._batch.values()], self._has_next):
                        self._batch.pop(id(request))[1].set_result(None)
                except Exception as error:
                    while self._batch:
                        self._batch.popitem()[1][1].set_exception(error)

    def _has_next(self) -> bool:
        """Whether a turn waits for which the batch has room. It is asked at every step, so it is the pulse too."""
        self._pulse = time.monotonic()
        if not (self._waiting and self._batch) or len(self._batch) >= MAX_ROWS:
            return bool(self._waiting) and not self._batch
        requests = [self._waiting[0][0], *(request for request, _ in self._batch.values())]
        tokens = {view: end - start for request in requests for view, start, end in request.prompt.spans}
        text = sum(
            len(ids) - sum(end - start for _, start, end in spans) for ids, spans in (r.prompt for r in requests)
        )
        return sum(tokens.values()) <= MAX_IMAGE_TOKENS and text <= MAX_TEXT_TOKENS

    def _admit(self) -> bool:
        """Encode each turn's images first: later turns join meanwhile, and a broken image fails alone."""
        while self._has_next():
            request, done = self._waiting.popleft()
            if not done.set_running_or_notify_cancel():
                continue
            self._batch[id(request)] = request, done
            try:
                self.generator.vision([span.view for span in request.prompt.spans])
            except Exception as error:
                self._batch.pop(id(request))[1].set_exception(error)
        return bool(self._batch)
