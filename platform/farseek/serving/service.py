"""What the HTTP routes and the MCP tools all do, wherever the models run."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from farseek.assets.store import open_store
from farseek.config.settings import Settings
from farseek.models.dialects import JPEG
from farseek.models.lens import Lens
from farseek.serving.intake import Intake
from farseek.serving.limits import BUSY
from farseek.serving.monitoring import Monitor
from farseek.serving.reasoning import Reasoning, Searching
from farseek.serving.refusals import Refusal
from farseek.tools.tool import Result
from farseek.tools.zoom import cut
from farseek.types import Inquiry, Said, Search, Step, Watch, unwatched


class Service:
    def __init__(self, settings: Settings, searching: Searching, reasoning: Reasoning) -> None:
        self.settings, self.searching, self.reasoning = settings, searching, reasoning
        self.store = open_store()
        self.reserved_count = 0  # searches, answers and tool calls that have been admitted
        self.intake, self.monitor = Intake(settings, self.store), Monitor(settings.serve.traces)

    def check_room(self, episodes: int) -> None:
        """Raise 429 unless `episodes` more fit in the queue. An idle server takes any request."""
        if self.reserved_count and self.reserved_count + episodes > self.settings.serve.queue:
            raise Refusal(429, "rate_limit_exceeded", BUSY)

    @contextmanager
    def _reserve_capacity(self, episodes: int) -> Iterator[None]:
        """No `await` separates the check from the reservation, so concurrent requests cannot share capacity."""
        self.check_room(episodes)
        self.reserved_count += episodes
        try:
            yield
        finally:
            self.reserved_count -= episodes

    async def locate(self, image: str, description: str, watch: Watch = unwatched) -> Search:
        (search,) = await self.locate_all(image, [description], watch)
        return search

    async def locate_all(self, image: str, descriptions: Sequence[str], watch: Watch = unwatched) -> list[Search]:
        """Each description counts in the queue. All are admitted or none, and the first failure cancels the rest."""
        with self._reserve_capacity(len(descriptions)):
            tasks = [asyncio.create_task(self._run_search(image, description, watch)) for description in descriptions]
            try:
                return await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()

    async def _run_search(self, image: str, description: str, watch: Watch) -> Search:
        asked = {"image": image, "description": description}
        return await self._episode("searcher", asked, lambda own: self.searching.locate(image, description, own), watch)

    async def ask(self, conversation: Sequence[Said], seed: int, max_turns: int | None, watch: Watch) -> Inquiry:
        asked = {"question": conversation[-1].text, "media": conversation[-1].media}
        ask = self.reasoning.ask
        with self._reserve_capacity(1):
            return await self._episode("reasoner", asked, lambda own: ask(conversation, seed, max_turns, own), watch)

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        with self._reserve_capacity(1):
            async with self._in_time():
                return await self.reasoning.call(name, arguments)

    async def found(self, search: Search, crop: bool) -> dict[str, Any]:
        found = search.summary() | {"model": search.model}
        if crop and search.box:
            asset = await asyncio.to_thread(cut, self.store, search.image, search.box)
            found |= {"crop_id": asset, "crop": JPEG + await self.shown(asset)}
        return found

    async def shown(self, image: str, max_pixels: int | None = None) -> str:
        """A picture as a reasoner sees it: JPEG, in base64."""
        view = Lens(self.settings.reasoner.max_pixels).view(image, await self.intake.size(image), max_pixels)
        return base64.b64encode(await self.intake.jpeg(view)).decode()

    async def _episode[Outcome: (Search, Inquiry)](
        self, agent: str, asked: dict[str, Any], work: Callable[[Watch], Awaitable[Outcome]], watch: Watch
    ) -> Outcome:
        started, steps, told = time.time(), list[Step](), {"error": "the client left"}

        def noting(step: Step) -> None:
            steps.append(step)
            watch(step)

        stop = "cancelled"
        try:
            async with self._in_time():
                outcome = await work(noting if self.settings.serve.traces else watch)
            self.monitor.count(agent, outcome.usage if isinstance(outcome, Search) else outcome.trajectory.usage)
            told, stop = outcome.summary(), outcome.trajectory.stop.value
            return outcome
        except Exception as error:
            told, stop = {"error": str(error)}, "error"
            raise
        finally:
            self.monitor.episodes.labels(agent, stop).inc()
            self.monitor.trace(agent, asked, told, steps, started)

    @asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds := self.settings.serve.timeout):
                yield
        except TimeoutError:
            raise Refusal(408, "timeout", f"there was no answer within {seconds:g} s (serve.timeout)") from None
