"""Agents whose model loads at its first use."""

import asyncio
import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.errors import InputError, ModelError
from farseek.types import Search, Watch, unwatched

log = logging.getLogger(__name__)


class Lazy[Agent: (Searcher, Reasoner)]:
    def __init__(self, model: str, build: Callable[[], Agent]) -> None:
        self.model = model
        self._build: Callable[[], Agent] = build
        self._agent: Agent | None = None
        self._loading = asyncio.Lock()

    async def load(self) -> Agent:
        # Shielded: a caller that gives up must not free the lock while the model is still loading.
        return self._agent or await asyncio.shield(self._load())

    def is_healthy(self) -> bool:
        return not (local := self._local()) or bool(local.is_healthy())

    def unload(self) -> None:
        """Free the model's memory. The next use loads it again."""
        if local := self._local():
            local.close()
        self._agent = local = None
        gc.collect()

    def _local(self) -> Any:
        """The sampler, if it holds weights here. A reasoner's lies inside the one that writes its tools as text."""
        outer = self._agent.sampler if self._agent else None
        sampler = getattr(outer, "sampler", outer)
        return sampler if hasattr(sampler, "is_healthy") else None

    async def _load(self) -> Agent:
        async with self._loading:
            if self._agent is None:
                log.info("Loading %s", self.model)
                try:
                    self._agent = await asyncio.to_thread(self._build)
                except InputError as error:  # no fault of the client or the reasoner that asked
                    raise ModelError(str(error)) from error
            return self._agent


class LazySearcher(Lazy[Searcher]):
    async def locate(self, image: str, description: str, watch: Watch = unwatched) -> Search:
        return replace(await (await self.load()).locate(image, description, watch), model=self.model)
