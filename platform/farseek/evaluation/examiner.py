"""Running and scoring one trial of a task. Whatever goes wrong is that trial's error, and never its verdict."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.assets.decoding import as_jpeg
from farseek.assets.media import media_of
from farseek.assets.store import Store
from farseek.config.settings import Settings
from farseek.errors import FarseekError, InputError
from farseek.evaluation import ablations, views
from farseek.evaluation.judge import Judges, grade, meets_checklist
from farseek.evaluation.metrics import search_score
from farseek.evaluation.rescoring import needs_judge
from farseek.evaluation.results import Result
from farseek.files import atomically
from farseek.models.sampler import derive_seed
from farseek.tools.zoom import Locate
from farseek.types import Search, Task, Trajectory

THUMBNAIL_PIXELS = 800 * 600
REASONING = 200_000  # characters that a judge reads for a checklist

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examiner:
    settings: Settings
    store: Store
    searcher: Searcher | None  # the one that is scored, if there is no reasoner
    reasoner: Reasoner | None
    locate: Locate  # for the reasoner
    judges: Judges
    pictures: Path | None  # where small copies of an episode's pictures go

    async def examine(self, task: Task, trial: int, earlier: Result | None = None) -> Result:
        """`earlier` is a result that only a judge failed on."""
        absent, hidden = not (self.reasoner or task.box), task.secret and not self.settings.eval.reveal
        result = replace(earlier, error=None) if earlier else Result(task.id, trial, task.id, task.category, absent)
        started, limit = time.monotonic(), self.settings.eval.timeout
        try:
            async with asyncio.timeout(limit):
                await (self._answer if self.reasoner else self._locate)(task, result)
        except TimeoutError:
            result.error = f"it timed out after {limit:g} s"
        except Exception as error:
            result.error = str(error) if isinstance(error, FarseekError) else f"it crashed: {error!r:.500}"
            if hidden:  # a message may quote the request
                result.error = f"{type(error).__name__}; eval.reveal=true shows its message"
            elif not isinstance(error, FarseekError):
                log.exception("Task %s crashed", task.id)
        result.seconds += time.monotonic() - started
        if hidden:
            result.episode, result.ungraded = None, False
        if result.episode and self.pictures:
            with suppress(InputError):  # the report does without that picture
                await asyncio.to_thread(self._keep_pictures, self.pictures, result.episode)
        return result

    async def _media(self, task: Task, result: Result) -> list[str]:
        media = await asyncio.to_thread(media_of, self.store, task)
        result.cluster = media[0] if media else result.cluster  # by content: copies of one picture have many names
        return media

    async def _locate(self, task: Task, result: Result) -> None:
        assert self.searcher
        search = await self.searcher.locate((await self._media(task, result))[0], task.description or "")
        result.score, result.episode = search_score(search, task.box), views.search_view(search, task, self.store)
        result.failure = search.failure
        result.stop = search.trajectory.stop.value
        result.turns = search.turn_count
        result.prompt_tokens, result.reply_tokens = search.usage
        result.calls = {"zoom": len(search.crops)}
        _count_searches(result, [search])

    async def _answer(self, task: Task, result: Result) -> None:
        task = ablations.as_asked(task, self.settings.eval)
        if not result.ungraded:
            await self._ask(task, result)
        assert result.episode
        result.ungraded = True
        answer = result.episode["answer"]
        if result.judge_verdict is None:  # otherwise only the checklist is left to judge
            result.score = float(await grade(answer, task, self.judges))
            if self.judges and needs_judge(answer, task):
                result.judge_verdict = result.correct
        if task.checklist and self.judges:  # if this fails, the answer is still correct, and only this is an error
            said = "\n".join(step["text"] for step in result.episode["steps"] if step["name"] == "model")
            result.thorough = False
            result.thorough = result.correct and await meets_checklist(said[-REASONING:], task, self.judges)
        result.ungraded = False

    async def _ask(self, task: Task, result: Result) -> None:
        assert self.reasoner
        media = await self._media(task, result)
        crops = await asyncio.to_thread(ablations.oracle_crops, task, media, self.store, self.settings.eval)
        seed = derive_seed(self.settings.seed, task.id, result.trial)
        inquiry = await self.reasoner.ask(task.question or "", [*media, *crops], task.options, self.locate, seed=seed)
        result.episode = views.inquiry_view(inquiry, task, media, self.store)
        _count(result, inquiry.trajectory)
        _count_searches(result, [look.search for look in inquiry.looks if look.search])
        inquiry.raise_for_outage()  # the reasoner went on without it, but its score would be that of another system

    def _keep_pictures(self, folder: Path, episode: views.Json) -> None:
        for asset in views.pictures_in(episode):
            if not (path := folder / f"{asset}.jpg").exists():
                with atomically(path) as draft:
                    draft.write_bytes(as_jpeg(self.store.shrunk(asset, THUMBNAIL_PIXELS), 70))


def _count_searches(result: Result, searches: Sequence[Search]) -> None:
    result.searches = len(searches)
    result.failed_searches = sum(search.failure is not None for search in searches)


def _count(result: Result, trajectory: Trajectory) -> None:
    offered = {tool["name"] for tool in trajectory.tools}  # any other name is the model's own text
    calls = (call.name for turn in trajectory.turns for call in turn.message.calls)
    result.calls = dict(Counter(name if name in offered else "unknown" for name in calls))
    result.stop, result.turns = trajectory.stop.value, len(trajectory.turns)
    result.prompt_tokens, result.reply_tokens = trajectory.usage
