"""Following a registry alias. Each episode runs on one version, and none fails while versions change."""

import asyncio
import logging
import math
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from farseek import settling
from farseek.agents.lazy import Lazy

RETRY_SECONDS = 600  # before a version that did not load is tried again

log = logging.getLogger(__name__)


def is_alias(model: str | None) -> bool:
    return bool(model and model.startswith("models:/") and "@" in model)


class Versions:
    """`make` builds an agent for a model. Unless two fit side by side, requests wait while the new one loads."""

    def __init__(self, model: str | None, make: Callable[[str | None], Lazy[Any]], side_by_side: bool) -> None:
        self.model, self.make, self.side_by_side = model, make, side_by_side
        self.current = make(self._pinned())
        self._users: Counter[Lazy[Any]] = Counter()
        self._open = asyncio.Event()
        self._open.set()
        self._failed = ("", 0.0)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Any]:
        await self._open.wait()
        self._users[agent := self.current] += 1
        try:
            yield agent
        finally:
            self._users[agent] -= 1

    async def follow(self, seconds: float) -> None:
        while is_alias(self.model):
            await asyncio.sleep(seconds * random.uniform(0.5, 1.5))  # so that replicas do not all change at once
            try:
                await self.refresh()
            except Exception as error:
                log.warning("%s stays, since %s could not be had: %s", self.current.model, self.model, error)

    async def refresh(self) -> None:
        old, version = self.current, await asyncio.to_thread(self._pinned) or ""
        if version == old.model or (version == self._failed[0] and time.monotonic() < self._failed[1]):
            return
        await asyncio.to_thread(settling.resolve_model, version)  # the download holds nobody up
        # Where each try holds up requests, there is no second one.
        self._failed = version, time.monotonic() + (RETRY_SECONDS if self.side_by_side else math.inf)
        new = await asyncio.to_thread(self.make, version)
        try:
            if not self.side_by_side:
                self._open.clear()
                await self._retire(old)
            await new.load()
            self.current, self._failed = new, ("", 0.0)
        except Exception:
            await old.load()
            raise
        finally:
            self._open.set()
        await self._retire(old)

    async def _retire(self, agent: Lazy[Any]) -> None:
        while self._users[agent]:
            await asyncio.sleep(0.05)
        del self._users[agent]
        await asyncio.to_thread(agent.unload)

    def _pinned(self) -> str | None:
        if not (self.model and is_alias(self.model)):
            return self.model
        from farseek.tracking import pinned

        return pinned(self.model)
