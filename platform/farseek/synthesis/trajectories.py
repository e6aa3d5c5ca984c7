"""`data trajectories`: a teacher answers each question in the real agent loop, and its correct episodes are kept."""

from dataclasses import replace
from pathlib import Path

from farseek.agents.habits import CONTEXT_KEYS
from farseek.agents.records import save_inquiry
from farseek.assets.media import is_url
from farseek.config.settings import listed
from farseek.errors import InputError
from farseek.evaluation.judge import grade
from farseek.synthesis import migration
from farseek.synthesis.filters import attempt, confined, refuse_solved
from farseek.synthesis.pipeline import Dropped, Item, Made, Pipeline
from farseek.synthesis.sources import identify_media, tasks_in
from farseek.tasks.identity import hash_tasks
from farseek.tasks.splits import Splitter
from farseek.types import Task


class Trajectories(Pipeline[Task]):
    reads, needs, searches = "tasks", "reasoner", True
    roles = ("reasoner", "solvers", "judge", "summariser", "listener")

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Task]]:
        """Nothing is held out: questions to score on need no teacher."""
        all_tasks = tasks_in([*listed(self.settings.tasks), *self.settings.trajectories.mix])
        tasks = self.apply_limit(all_tasks, hash_tasks, migration.format_task)
        items: dict[str, Item[Task]] = {}
        for task, digest in zip(tasks, hash_tasks(tasks), strict=True):
            source = f"task {task.id}"
            with unusable.row(source):
                if not (task.question and task.answers):
                    raise InputError("it needs a question and an answer")
                if digest in items:
                    raise Dropped("duplicate", f"it repeats {items[digest].source}")
                items[digest] = self.create_item(
                    source,
                    "train",
                    task,
                    content=["trajectories", digest],
                    names=[task.id, task.images, task.audio, task.provenance],
                    release_text=migration.format_task(task),
                )
        return list(items.values())

    def check_release_result(self, item: Item[Task], made: Made) -> bool:
        """A stored episode names the question's media by the ids of their bytes."""
        paths = [location for location in (*item.order.images, *item.order.audio) if not is_url(location)]
        digests = [str(asset).partition("_")[2] for asset in identify_media(paths).values()]  # of any kind of asset
        episodes = [Path(task.trajectory).read_text() for task in made.tasks if task.trajectory]
        return all(digest in episode for episode in episodes for digest in digests)

    async def make(self, item: Item[Task], made: Made) -> None:
        assert self.shop.reasoner
        task, own = item.order, self.settings.trajectories
        await refuse_solved(self.shop, "answered without search", task, self.shop.solvers)
        for number in range(own.tries):
            inquiry = await attempt(confined(self.shop.reasoner, own.max_turns), task, number)
            if await grade(inquiry.answer, task, self.shop.judges):
                break
        else:
            raise Dropped("no answer" if inquiry.answer is None else "wrong", f"it ended as {inquiry.trajectory.stop}")
        if not any(turn.message.calls for turn in inquiry.trajectory.turns):
            raise Dropped("answered without search", "the teacher called no tool")
        save_inquiry(inquiry, path := self.shop.folder / "trajectories" / f"{item.key}.json", self.store)
        about = {"task": task.id, "teacher": self.shop.names["reasoner"], "turns": len(inquiry.trajectory.turns)}
        context = self.shop.reasoner.settings.model_dump(include=CONTEXT_KEYS)
        made.keep(replace(task, trajectory=str(path)), **task.about | about | {"context": context})
