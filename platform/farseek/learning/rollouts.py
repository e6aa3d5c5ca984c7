"""Running one prompt's group of episodes, and rewarding them."""

import asyncio
import functools
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.assets.media import media_of
from farseek.config.settings import Settings
from farseek.errors import EndpointError
from farseek.evaluation.judge import Judges, grade
from farseek.learning.advantages import Rollout
from farseek.learning.custom_reward import CustomReward
from farseek.learning.rewards import in_loop_quality, out_of_loop_quality, reward
from farseek.models.sampler import derive_seed
from farseek.types import Box, Inquiry, Search, Task


@dataclass(frozen=True)
class Prompt:
    task: Task
    in_loop: bool
    index: int  # within its step
    seed: int


@dataclass
class Group:
    """What came of a prompt. A reasoner's failure is counted and explained, and never becomes a reward."""

    rollouts: list[Rollout] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Roller:
    settings: Settings
    searcher: Searcher | None  # None when the reasoner is the policy
    reasoner: Reasoner | None = None
    judges: Judges = ()

    async def roll(self, prompt: Prompt) -> Group:
        agent = self.searcher or self.reasoner
        assert agent
        media = await asyncio.to_thread(media_of, agent.store, prompt.task)
        group = Group()
        episode = self._inquiry if not self.searcher else self._in_loop if prompt.in_loop else self._out_of_loop
        seeds = [derive_seed(prompt.seed, member) for member in range(self.settings.group)]
        for rollouts in await asyncio.gather(*(episode(prompt, media, seed, group) for seed in seeds)):
            group.rollouts += rollouts
        return group

    async def _inquiry(self, prompt: Prompt, media: Sequence[str], seed: int, group: Group) -> list[Rollout]:
        """To give no answer is the policy's own doing here, and so is simply wrong."""
        assert self.reasoner
        task = prompt.task
        group.counts["episodes"] += 1
        try:
            inquiry = await self.reasoner.ask(task.question or "", media, task.options, seed=seed)
            inquiry.raise_for_outage()
            correct = await grade(inquiry.answer, task, self.judges)
        except EndpointError as error:
            group.failures.append(str(error))
            return []
        group.counts["correct"] += correct
        return [Rollout(inquiry, await self._earned(task, inquiry, float(correct), seed), False, prompt.index)]

    async def _out_of_loop(self, prompt: Prompt, images: Sequence[str], seed: int, _: Group) -> list[Rollout]:
        assert self.searcher
        truth = prompt.task.box
        search = await self.searcher.look(images[0], prompt.task.description or "", seed)
        quality = out_of_loop_quality(search.box, truth, self.settings.gates)
        return [await self._rewarded(prompt, search, quality, seed, truth)]

    async def _in_loop(self, prompt: Prompt, images: Sequence[str], seed: int, group: Group) -> list[Rollout]:
        assert self.reasoner
        task, calls = prompt.task, itertools.count()

        async def locate(image: str, description: str) -> Search:
            assert self.searcher
            return await self.searcher.look(image, description, derive_seed(seed, "search", next(calls)))

        group.counts["episodes"] += 1
        try:
            inquiry = await self.reasoner.ask(task.question or "", images, task.options, locate, rate=True, seed=seed)
            correct = await grade(inquiry.answer, task, self.judges)
        except EndpointError as error:
            group.failures.append(str(error))
            return []
        if inquiry.answer is None:
            group.failures.append(f"the reasoner gave no answer ({inquiry.trajectory.stop})")
            return []
        group.counts["correct"] += correct
        rollouts, unrated = [], 0
        for number, look in enumerate(inquiry.looks):
            assert look.search
            quality = in_loop_quality(look.crop is not None, look.helpful, correct, self.settings.gates)
            if quality is None:
                unrated += 1
            else:
                rollouts.append(await self._rewarded(prompt, look.search, quality, derive_seed(seed, number)))
        group.counts["missing_ratings"] += unrated
        if unrated and not rollouts:
            group.failures.append("the reasoner rated none of its crops")
        return rollouts

    async def _rewarded(
        self, prompt: Prompt, search: Search, quality: float, seed: int, truth: Box | None = None
    ) -> Rollout:
        gates = self.settings.gates
        # No crop can be required when zooming is off, or when there is nothing to zoom in on.
        if self.settings.searcher.max_turns == 1 or not (prompt.in_loop or truth):
            gates = gates.model_copy(update={"require_crop": False})
        earned = await self._earned(prompt.task, search, reward(search, quality, gates), seed)
        return Rollout(search, earned, prompt.in_loop, prompt.index, truth)

    async def _earned(self, task: Task, episode: Search | Inquiry, usual: float, seed: int) -> float:
        if self.settings.reward == "paper":
            return usual
        if self.settings.reward == "random":
            return random.Random(seed).random()
        return await self._custom_reward.compute_reward(task, episode, usual)

    @functools.cached_property
    def _custom_reward(self) -> CustomReward:
        return CustomReward(self.settings.reward, self.settings.reward_timeout)
