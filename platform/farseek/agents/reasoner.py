"""The reasoner: answers a question with tools. In training it also rates each of the searcher's crops."""

import asyncio
import copy
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from farseek.agents.answers import RATINGS, bare_answer, read_rating
from farseek.agents.citing import evidence_for
from farseek.agents.loop import Episode, run_episode
from farseek.agents.memory import Memory
from farseek.agents.opening import ANSWER_NOW, opening
from farseek.assets.store import Store
from farseek.config.settings import ReasonerSettings
from farseek.models.sampler import Sampler, Sampling
from farseek.models.text_tools import parse_json
from farseek.tools.kit import Kit
from farseek.tools.scrape import Summarise
from farseek.tools.seen import Item, Seen
from farseek.tools.tool import Result, Tool, call_tool, clipped, failed
from farseek.tools.zoom import Locate
from farseek.types import (
    Call,
    Evidence,
    Inquiry,
    Look,
    Mark,
    Message,
    Said,
    Step,
    Stop,
    Trajectory,
    Turn,
    Watch,
    unwatched,
)

NO_ANSWER = "Your reply had no valid call and no complete answer. Call a tool, or answer briefly."
ASK_RATING = "Was the last crop helpful? Reply with one word: helpful or unhelpful."
RATING = "previous_crop"
NOTE = 600  # characters: a result that is no longer, and leaves nothing to remember, is never dropped
MAX_MALFORMED = 3  # replies in a row
MAX_OVERSIZED = 3  # times that new results alone overfill the context, before that ends the search

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reasoner:
    sampler: Sampler
    store: Store
    settings: ReasonerSettings
    kit: Kit = field(default_factory=Kit)
    summarise: Summarise | None = None  # keeps a running summary of dropped results

    async def ask(
        self,
        question: str,
        media: Sequence[str] = (),
        options: Sequence[str] = (),
        locate: Locate | None = None,
        rate: bool = False,
        seed: int = 0,
        salvage: Callable[[Inquiry], None] | None = None,
        earlier: Sequence[Said] = (),
        watch: Watch = unwatched,
    ) -> Inquiry:
        """`media` are asset ids. With `rate`, regions must be described, so that every crop is the searcher's work."""
        lettered = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
        conversation = [*earlier, Said("user", "\n".join([question, *lettered]), tuple(media))]
        seen = Seen(self.store, self.kit.sources)
        for asset in (asset for said in conversation for asset in said.media):
            seen.add(Item(asset, asset, asset=asset))
        tools = self.kit.tools(seen, question, locate if rate or self.settings.uses_searcher else None, not rate)
        episode = _Episode(self, conversation, tools, rate, watch)
        schemas = tuple(_with_rating(tool.schema) if rate else tool.schema for tool in tools.values())
        sampling = Sampling(self.settings.max_new_tokens or 0, self.settings.temperature, seed, tools=schemas)
        partial = (lambda trajectory: salvage(episode.outcome(trajectory))) if salvage else None
        return episode.outcome(await run_episode(episode, self.sampler, sampling, partial))


class _Episode(Episode):
    def __init__(
        self, reasoner: Reasoner, conversation: Sequence[Said], tools: dict[str, Tool], rate: bool, watch: Watch
    ) -> None:
        self.reasoner, self.tools, self.rate, self.watch = reasoner, tools, rate, watch
        self.first = opening(
            conversation, tools.keys(), reasoner.settings, reasoner.sampler.lens, reasoner.store, reasoner.kit
        )
        self.memory = Memory(reasoner.settings.keep, conversation[-1].text, reasoner.summarise, len(self.first))
        self.turns_left = reasoner.settings.max_turns
        self.length = 0  # of the trajectory, when the model last read it
        self.full = False
        self.oversized = 0
        self.malformed = 0
        self.used: Counter[str] = Counter()
        self.outages: dict[str, str | None] = {}  # by tool; None once it has worked
        self.looks: list[Look] = []
        self.evidence: list[Evidence] = []
        self.reply = ""
        self.answer: str | None = None

    def opening(self) -> Sequence[Message]:
        return self.first

    def outcome(self, trajectory: Trajectory) -> Inquiry:
        down = next((f"{name} never worked: {why}" for name, why in self.outages.items() if why), None)
        return Inquiry(self.answer, self.looks, trajectory, evidence_for(self.reply, self.evidence), down)

    def may_call(self) -> bool:
        return self.turns_left > 1 and self.answer is None

    async def context(self, messages: Sequence[Message]) -> Sequence[Message]:
        self.length = len(messages)
        return await self.memory.context(messages)

    async def make_room(self, messages: Sequence[Message]) -> Sequence[Message] | Stop:
        if await self.memory.drop_read(messages):
            return []
        self.oversized += 1
        if self.oversized < MAX_OVERSIZED and await self.memory.drop_unread(messages):
            return []
        if self.answer is not None or not await self.memory.drop_more(messages):
            return Stop.CONTEXT_FULL
        self.turns_left, self.full = 1, True
        return [] if messages[-1].text == ANSWER_NOW else [Message("user", (ANSWER_NOW,))]

    async def respond(self, turn: Turn) -> Sequence[Message] | Stop:
        self.watch(Step("model", turn.shown, turn.message.calls))
        if self.answer is not None:  # this turn is the last rating
            self._take_rating(turn.message.said)
            self.malformed += 1
            again = self._awaits_rating() and self.malformed < MAX_MALFORMED and not turn.message.calls
            return [Message("user", (ASK_RATING,))] if again else Stop.ANSWERED
        self.turns_left -= 1
        calls, said = turn.message.calls, turn.message.said
        # A server returns a call that it cannot parse as text. In the last turn, no call can be run anyway.
        final = not (calls or "<tool_call>" in said) or (not self.turns_left and "\\boxed{" in said and not self.rate)
        if final and not turn.truncated and (answer := bare_answer(turn.message.text)):
            self.answer, self.reply, self.malformed = answer, said, 0
            return [Message("user", (ASK_RATING,))] if self._awaits_rating() else Stop.ANSWERED
        self.malformed = 0 if any(call.name in self.tools for call in calls) else self.malformed + 1
        if self.malformed == MAX_MALFORMED:
            return Stop.TRUNCATED if turn.truncated else Stop.MALFORMED
        if not self.turns_left:
            return Stop.CONTEXT_FULL if self.full else Stop.OUT_OF_TURNS
        results = await asyncio.gather(*(self._run(call, index) for index, call in enumerate(calls)))
        messages = [self._take(*pair, self.length + 1 + i) for i, pair in enumerate(zip(calls, results, strict=True))]
        if self.turns_left == 1:
            return [*messages, Message("user", (ANSWER_NOW,))]
        return messages or [Message("user", (NO_ANSWER,))]

    async def _run(self, call: Call, index: int) -> Result:
        if self.rate and index:  # "the previous crop" must mean one crop
            return failed("make one call in each turn")
        if index >= self.memory.keep:  # its result would be dropped unread
            return failed(f"make at most {self.memory.keep} calls in a turn")
        self.used[call.name] += 1
        budgets = self.reasoner.kit.settings.budgets
        if call.name in self.tools and self.used[call.name] > budgets.get(call.name, self.used[call.name]):
            return failed(f"{call.name} may not be called again; use another tool, or answer")
        arguments = parse_json(call.arguments)
        if call.name in self.tools and isinstance(arguments, dict):
            self._take_rating(arguments.get(RATING))
        return await call_tool(self.tools, call.name, arguments)

    def _take(self, call: Call, result: Result, position: int) -> Message:
        outcome = f": {result.error!r}" if result.error else ""
        log.debug("%s%s", clipped(ascii(call.name)[1:-1] + " " + call.arguments, 150), outcome)
        marks = tuple(Mark("zoom", one.asset, one.box) for one in result.evidence if one.asset and one.box)
        self.watch(Step(call.name, result.text, images=result.images, marks=marks, sources=result.sources))
        self.looks += [result.look] if result.look else []
        self.evidence += result.evidence
        if result.outage:
            self.outages.setdefault(call.name, result.error)
        elif not result.error:
            self.outages[call.name] = None
        if result.remains or result.images or len(result.text) > NOTE:
            self.memory.hold(position, result.remains)
        lens, store = self.reasoner.sampler.lens, self.reasoner.store
        views = [lens.view(image, store.size(image), result.max_pixels) for image in result.images]
        return Message("tool", (result.text, *views, *filter(None, [result.sound])), call_id=call.id)

    def _awaits_rating(self) -> bool:
        return self.rate and bool(self.looks and self.looks[-1].crop and self.looks[-1].helpful is None)

    def _take_rating(self, rating: object) -> None:
        if self._awaits_rating() and isinstance(rating, str):
            self.looks[-1].helpful = read_rating(rating)


def _with_rating(schema: dict[str, Any]) -> dict[str, Any]:
    schema = copy.deepcopy(schema)
    schema["parameters"]["properties"][RATING] = {
        "type": "string",
        "enum": [*RATINGS, "none"],
        "description": "Whether the crop before this call helped you; none if there was no crop",
    }
    schema["parameters"]["required"].append(RATING)
    return schema
