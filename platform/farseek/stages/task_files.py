"""Reading a stage's tasks, and what they show of the agent and the scoring that are meant."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from farseek.config.loading import EARLIER
from farseek.config.settings import Settings, listed
from farseek.errors import InputError
from farseek.tasks.reading import read_tasks
from farseek.tasks.split_files import resolve_split_file
from farseek.types import Task


class TaskFiles:
    """Reads and checks each source once."""

    def __init__(self) -> None:
        self._read = functools.cache(read_tasks)

    def read(self, settings: Settings, key: str) -> list[Task]:
        value = getattr(settings, key)
        if not value:
            raise InputError(f"set {key} to a task file")
        files = [source for source in listed(value) if not source.startswith(EARLIER)]  # those are yet to be made
        tasks = self.read_sources([resolve_split_file(source, key) for source in files], settings.check_media)
        if key == "tasks" and not settings.eval.reveal and any(task.secret for task in tasks):
            raise InputError(
                f"{value} is an encrypted benchmark; training writes samples of it, so set eval.reveal=true"
            )
        return tasks

    def read_sources(self, sources: Sequence[str], check_media: bool) -> list[Task]:
        tasks = [task for source in sources for task in self._read(source, check_media)]
        if len({task.id for task in tasks}) < len(tasks):  # several sources each numbered their own
            tasks = [replace(task, id=f"{number}-{task.id}") for number, task in enumerate(tasks, 1)]
        return tasks

    def regions(self, settings: Settings, key: str) -> list[Task]:
        """The tasks that a searcher can be trained or scored on."""
        regions = [task for task in self.read(settings, key) if task.description]
        # With no box at all, a forgotten column would teach that nothing is ever there.
        if not any(task.box for task in regions):
            raise InputError(f"{key}={getattr(settings, key)} has no task with both a description and a box")
        return regions

    def scored(self, settings: Settings, key: str) -> list[Task]:
        """The tasks on which the agent's work can be judged."""
        scores = settings.eval.scores if key == "test_tasks" else None
        if scores == "boxes" or (not scores and settings.agent != "reasoner"):
            return self.regions(settings, key)
        if not (questions := [task for task in self.read(settings, key) if task.question and task.answers]):
            raise InputError(f"{key}={getattr(settings, key)} has no task with both a question and an answer")
        return questions

    def taught(self, settings: Settings) -> list[Task]:
        if not (taught := [task for task in self.read(settings, "tasks") if task.trajectory]):
            raise InputError(
                f"tasks={settings.tasks} has no region for a searcher to learn, and no trajectory for a reasoner; "
                "`farseek data regions` and `farseek data trajectories` make them"
            )
        return taught

    def with_scoring(self, settings: Settings, key: str) -> Settings:
        """Boxes are scored if there are any, unless the model is a reasoner."""
        if settings.eval.scores:
            return settings
        boxes = settings.agent != "reasoner" and any(task.description for task in self.read(settings, key))
        own = settings.eval.model_copy(update={"scores": "boxes" if boxes else "answers"})
        return settings.model_copy(update={"eval": own})

    def with_agent(self, settings: Settings, key: str) -> Settings:
        """Unless the user has said which agent is meant, the tasks that `key` names show it."""
        if settings.agent or not getattr(settings, key):
            return settings
        tasks = self.read(settings, key)
        # Beside a reasoner of its own, `model` is the searcher; so it is in training with nothing to search.
        searches = settings.library or settings.web.is_enabled or settings.tools.extra
        in_loop = settings.reasoner.model or (key == "tasks" and (settings.in_loop_share or not searches))
        scores = settings.eval.scores if key == "test_tasks" else None
        asks = not in_loop and (scores == "answers" if scores else not any(task.description for task in tasks))
        agent = "reasoner" if asks or (key == "tasks" and any(task.trajectory for task in tasks)) else "searcher"
        return settings.model_copy(update={"agent": agent})
