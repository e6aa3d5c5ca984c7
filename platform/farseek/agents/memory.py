"""The context policies. Only tool results are ever dropped, until the context is full."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from farseek.errors import ContextFull, EndpointError
from farseek.tools.scrape import Summarise
from farseek.types import Message

DROPPED = "(dropped)"
TOO_LARGE = "(This result was too large to show. Ask for less at a time.)"

log = logging.getLogger(__name__)


class Memory:
    """Holds the last `keep` results at most. With `summarise`, those before live on in a running summary."""

    def __init__(self, keep: int, question: str, summarise: Summarise | None = None, opening: int = 0) -> None:
        """The first `opening` messages always stay."""
        self.keep, self.question, self.summarise, self.opening = keep, question, summarise, opening
        self._remains: dict[int, str] = {}  # by position, for the results that are still held
        self._stubs: dict[int, Message] = {}
        self._said: set[str] = set()  # in the stubs, where each line stands once
        self._summary = ""
        self._skipped = range(0)  # whole turns

    def hold(self, position: int, remains: str) -> None:
        self._remains[position] = remains

    async def context(self, messages: Sequence[Message]) -> list[Message]:
        # In blocks: a prompt that changed at every turn could never continue from a cache.
        if len(self._remains) > self.keep:
            await self._drop(messages, max((self.keep + 1) // 2, self._unread(messages)))
        context = [self._stubs.get(position, message) for position, message in enumerate(messages)]
        if self._summary:
            last = max(self._stubs)
            notes = f"\nNotes on all the dropped results:\n{self._summary}"
            context[last] = replace(context[last], parts=(context[last].text + notes,))
        del context[self._skipped.start : self._skipped.stop]
        return context

    async def drop_read(self, messages: Sequence[Message]) -> bool:
        """Drop all that the model has already seen. Whether there was any."""
        return await self._drop(messages, self._unread(messages))

    async def drop_unread(self, messages: Sequence[Message]) -> bool:
        return await self._drop(messages, 0, TOO_LARGE)

    async def drop_more(self, messages: Sequence[Message]) -> bool:
        """Drop every result, or if none is left, the older half of the turns. Whether there was anything."""
        if await self._drop(messages, 0):
            return True
        replies = [p for p in range(self.opening, len(messages)) if messages[p].role == "assistant"]
        if not (shown := [position for position in replies if position >= self._skipped.stop]):
            return False
        end = len(messages) - (messages[-1].role == "user")  # a result never stays without its call
        self._skipped = range(replies[0], shown[len(shown) // 2] if len(shown) > 1 else end)
        return True

    def _unread(self, messages: Sequence[Message]) -> int:
        reply = next((p for p in reversed(range(len(messages))) if messages[p].role == "assistant"), 0)
        return sum(position > reply for position in self._remains)

    async def _drop(self, messages: Sequence[Message], spare: int, note: str = DROPPED) -> bool:
        going = list(self._remains)[: len(self._remains) - spare]
        for position in going:
            new = [line for line in self._remains.pop(position).splitlines() if line not in self._said]
            self._said.update(new)
            self._stubs[position] = replace(messages[position], parts=("\n".join([note, *new]),))
        if going and self.summarise and note == DROPPED:
            texts = [self._summary, *(messages[position].text for position in going)]
            try:
                self._summary = await self.summarise(self.question, "\n\n".join(filter(None, texts)))
            except (EndpointError, ContextFull) as error:
                log.warning("The summariser failed, so some results left only their ids: %s", error)
        return bool(going)
