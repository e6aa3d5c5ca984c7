"""The reasoner as it is served: whole answers, and its tools one call at a time."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from farseek import wiring
from farseek.agents.lazy import Lazy
from farseek.agents.reasoner import Reasoner
from farseek.assets.store import open_store
from farseek.config.settings import Settings
from farseek.tools.seen import Seen
from farseek.tools.tool import Result, Tool, call_tool
from farseek.types import Inquiry, Said, Search, Watch, unwatched


class Searching(Protocol):
    async def locate(self, image: str, description: str, watch: Watch = unwatched) -> Search: ...


class Reasoning(Lazy[Reasoner]):
    def __init__(self, settings: Settings, searching: Searching) -> None:
        self.searching, self.kit = searching, wiring.build_kit(settings)
        super().__init__(settings.reasoner.model or "", lambda: wiring.build_reasoner(settings, kit=self.kit))

    async def ask(
        self, conversation: Sequence[Said], seed: int, max_turns: int | None = None, watch: Watch = unwatched
    ) -> Inquiry:
        """The last message is the question."""
        reasoner, (*earlier, last) = await self.load(), conversation
        if max_turns and max_turns < reasoner.settings.max_turns:
            reasoner = replace(reasoner, settings=reasoner.settings.model_copy(update={"max_turns": max_turns}))
        locate = functools.partial(self.searching.locate, watch=watch)
        return await reasoner.ask(last.text, last.media, locate=locate, seed=seed, earlier=earlier, watch=watch)

    async def schemas(self) -> list[dict[str, Any]]:
        return [tool.schema for tool in self._tools().values()]

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        return await call_tool(self._tools(), name, arguments)

    def _tools(self) -> dict[str, Tool]:
        """Calls share no episode, and may go to different replicas, so an id has to open by itself."""
        return self.kit.tools(Seen(open_store(), self.kit.sources, any_id=True), "", self.searching.locate, True)
