"""The searcher: given an image and a description, it zooms, checks, and returns a box or nothing."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from farseek.agents import protocol
from farseek.agents.lenient import read_move_leniently
from farseek.agents.loop import Episode, run_episode
from farseek.agents.tiles import coarse_to_fine
from farseek.assets.geometry import rescale, shift, snap
from farseek.assets.store import Store
from farseek.config.settings import SamplingSettings, SearcherSettings
from farseek.models.sampler import Sampler, Sampling
from farseek.tools.zoom import cut
from farseek.types import Box, Mark, Message, Part, Search, Step, Stop, Turn, View, Watch, unwatched

TILES_IN_FLIGHT = 128  # over all searches: a sampler holds the pixels of each one that waits


@dataclass(frozen=True)
class Searcher:
    sampler: Sampler
    store: Store
    settings: SearcherSettings
    sampling: SamplingSettings
    _tile_slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(TILES_IN_FLIGHT))

    async def locate(self, image: str, description: str, watch: Watch = unwatched) -> Search:
        """Search as for a user: greedy, with replies read leniently, and by tiles if the settings ask for them."""
        if not self.settings.tiles:
            return await self.look(image, description, watch=watch, lenient=True)

        async def look(window: str) -> Search:
            async with self._tile_slots:
                return await self.look(window, description, watch=watch, lenient=True)

        return await coarse_to_fine(look, self.store, image, tile_side(self.settings), self.settings.tiles)

    async def look(
        self, image: str, description: str, seed: int | None = None, watch: Watch = unwatched, lenient: bool = False
    ) -> Search:
        """One episode. It is greedy without a seed; with one, sampled at the training temperature.

        Unless `lenient`, any deviation from the protocol ends it as malformed, which is what rewards need.
        """
        episode = _Episode(self, image, description, watch, lenient)
        temperature = 0.0 if seed is None else self.sampling.temperature
        sampling = Sampling(
            self.sampling.max_new_tokens,
            temperature,
            seed or 0,
            self.sampling.ignore_eos,
            prompt_version=self.settings.prompt_version,
        )
        trajectory = await run_episode(episode, self.sampler, sampling)
        return Search(image, episode.size, description, episode.answer, episode.crops, trajectory)

    def view(self, asset: str) -> View:
        return self.sampler.lens.view(asset, self.store.size(asset))


class _Episode(Episode):
    def __init__(self, searcher: Searcher, image: str, description: str, watch: Watch, lenient: bool) -> None:
        self.searcher, self.settings, self.description = searcher, with_prompts(searcher.settings), description
        self.view, self.watch = searcher.view(image), watch
        self.size = searcher.store.size(image)
        self.lenient = lenient
        self.turn_count = 0
        self.crops: list[Box] = []
        self.answer: Box | None = None

    def opening(self) -> Sequence[Message]:
        system, prompt = self.settings.system_prompt, self.settings.user_prompt or ""
        # The published checkpoint was trained with this newline. SmolVLM's own prompts have none.
        if self.settings.prompt_version > 1 and self.searcher.sampler.lens.family != "smolvlm":
            prompt = "\n" + prompt.removeprefix("\n")
        user = Message("user", (self.view, prompt.replace("{description}", self.description)))
        return [Message("system", (system,)), user] if system else [user]

    async def respond(self, turn: Turn) -> Sequence[Message] | Stop:
        self.turn_count += 1
        response = self._move(turn)
        if self.watch is unwatched:
            return response
        parts = () if isinstance(response, Stop) else response[0].parts
        crops = tuple(part.asset for part in parts if isinstance(part, View))
        marks: tuple[Mark, ...] = ()
        if self.answer:
            marks = (self._mark("answer", self.answer),)
        elif crops:
            marks = (self._mark("zoom", self.crops[-1]),)
        self.watch(Step("searcher", turn.shown, images=crops, marks=marks))
        return response

    def _mark(self, kind: Literal["zoom", "answer"], box: Box) -> Mark:
        """On the original, also when the search is in a tile or a crop."""
        original, window = self.searcher.store.origin(self.view.asset)
        return Mark(kind, original, shift(box, window.x1, window.y1))

    def _move(self, turn: Turn) -> Sequence[Message] | Stop:
        if turn.truncated:
            return Stop.TRUNCATED
        parse = read_move_leniently if self.lenient else protocol.read_move
        move = parse(turn.message.text)
        if move is None:
            return Stop.MALFORMED
        if move == (False, protocol.NOT_FOUND):
            return Stop.ANSWERED
        # Boxes always refer to the first image, never to a crop.
        frame = self.searcher.sampler.lens.frame(self.view)
        # Read in `frame`, coordinates from 0 to 1 would give the image's top-left pixel.
        is_normalized = self.lenient and max(move.box) <= 1
        box = None if is_normalized else snap(rescale(move.box, frame, self.size), self.size)
        if not move.zooms:
            self.answer = box
            return Stop.ANSWERED if box else Stop.MALFORMED
        if box is None and not self.lenient:
            return Stop.MALFORMED
        if self.turn_count >= self.settings.max_turns:
            return Stop.OUT_OF_TURNS
        if box is None:
            return self._build_tool_response(protocol.INVALID_ZOOM.format(width=frame.width, height=frame.height))
        self.crops.append(box)
        return self._build_tool_response(self.searcher.view(cut(self.searcher.store, self.view.asset, box)))

    def _build_tool_response(self, result: Part) -> list[Message]:
        may_zoom = self.turn_count + 1 < self.settings.max_turns
        reminder = self.settings.crop_prompt if may_zoom else self.settings.last_crop_prompt
        return [Message("user", ("<tool_response>", result, f"</tool_response>\n{reminder}".rstrip()))]


def tile_side(settings: SearcherSettings) -> int:
    return math.isqrt(settings.max_pixels)


def with_prompts(settings: SearcherSettings) -> SearcherSettings:
    """Fill in the protocol's own prompt wherever the settings give none."""
    version = settings.prompt_version
    defaults = {
        "system_prompt": protocol.build_system_prompt(version),
        "user_prompt": protocol.USER_PROMPT + protocol.build_reminder(version, may_zoom=settings.max_turns > 1),
        "crop_prompt": protocol.build_reminder(version, may_zoom=True),
        "last_crop_prompt": protocol.build_reminder(version, may_zoom=False),
    }
    return settings.model_copy(update=defaults | settings.model_dump(exclude_none=True))
