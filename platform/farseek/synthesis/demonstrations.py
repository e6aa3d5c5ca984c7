"""SFT episodes written from known boxes. They run through the real agents, so they match what is served."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from farseek.agents.habits import get_tools_prompt
from farseek.agents.protocol import NOT_FOUND, Move, write_move
from farseek.agents.reasoner import RATING, Reasoner
from farseek.agents.searcher import Searcher
from farseek.assets.geometry import overlap, rescale, snap, whereabouts, widen
from farseek.assets.media import add_media
from farseek.assets.store import Store
from farseek.config.settings import Settings
from farseek.errors import InputError
from farseek.models.chat import render, reply_ids
from farseek.models.family import Family
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.models.text_tools import TextTools, write_call
from farseek.tools import zoom
from farseek.types import Box, Message, Search, Size, Task, Tokens, Trajectory, Turn

UNHELPFUL_SHARE = 0.25


@dataclass
class Teacher:
    """A sampler whose replies are given. Each is tokenised once."""

    family: Family
    lens: Lens
    replies: list[str]

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        text = self.replies.pop(0)
        ids = reply_ids(self.family, text, sampling.prompt_version)
        prompt, spans = render(self.family, messages, sampling.prompt_version)
        return Turn(Message("assistant", (text,), sampled=ids), tokens=Tokens(prompt, spans, ids))


@dataclass(frozen=True)
class Demonstrator:
    family: Family
    store: Store
    settings: Settings

    async def demonstrate(self, task: Task, neighbours: Sequence[Task], seed: int) -> list[Trajectory]:
        """`neighbours` are tasks on the same image; their boxes serve as examples of unhelpful crops."""
        search = await self._search(add_media(self.store, task.images[0]), task)
        shown = [search.trajectory]
        if self.settings.teach_reasoner and task.question and task.answers and task.box:
            rng = random.Random(seed)
            elsewhere = [other.box for other in neighbours if other.box and not overlap(other.box, task.box)]
            wrong = rng.choice(elsewhere) if elsewhere and rng.random() < UNHELPFUL_SHARE else None
            shown.append(await self._inquiry(task, search, wrong))
        for trajectory in shown:
            last = trajectory.turns[-1].tokens
            if last and len(last.prompt) + len(last.reply) > min(self.settings.sampling.context, self.family.context):
                raise InputError(f"task {task.id} does not fit the context; lower searcher.max_pixels")
        return shown

    async def _search(self, image: str, task: Task) -> Search:
        teacher = Teacher(self.family, self.family.lens(self.settings.searcher.max_pixels), [])
        searcher = Searcher(teacher, self.store, self.settings.searcher, self.settings.sampling)
        version = self.settings.searcher.prompt_version
        frame = teacher.lens.frame(searcher.view(image))
        # Rounded outwards: a tiny box stays a box, and still covers its target.
        box = task.box and snap(rescale(task.box, self.store.size(image), frame), frame)
        # A pretrained model has words for places long before it has coordinates, and learns the numbers through them.
        thought = f"{task.description} is {whereabouts(box, frame) if box else 'not here'}"
        if box and self.settings.searcher.max_turns > 1:
            margin = Size(int(box.width) + frame.width // 20, int(box.height) + frame.height // 20)
            teacher.replies.append(write_move(Move(True, widen(box, margin, frame)), thought, version))
            thought = "the crop shows it"
        teacher.replies.append(write_move(Move(False, box or NOT_FOUND), thought, version))
        return await searcher.look(image, task.description or "")

    async def _inquiry(self, task: Task, search: Search, wrong: Box | None) -> Trajectory:
        async def locate(_image: str, _description: str) -> Search:
            return replace(search, box=wrong or search.box)

        version = self.settings.searcher.prompt_version  # one model plays both roles
        replies = [
            write_call(zoom.NAME, {"region": task.description, RATING: "none"}, version),
            f"\\boxed{{{'unknown' if wrong else task.answers[0]}}}",
            "unhelpful" if wrong else "helpful",
        ]
        teacher = Teacher(self.family, self.family.lens(self.settings.reasoner.max_pixels), replies)
        sampler = TextTools(teacher, tools_prompt=self._tools_prompt, prompt_version=version)
        reasoner = Reasoner(sampler, self.store, self.settings.reasoner)
        inquiry = await reasoner.ask(task.question or "", [search.image], task.options, locate, rate=True)
        return inquiry.trajectory

    @cached_property
    def _tools_prompt(self) -> str | None:
        version = self.settings.searcher.prompt_version
        return self.settings.reasoner.tools_prompt or get_tools_prompt(self.family.folder, version)
