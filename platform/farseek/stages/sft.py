"""The SFT stage: the searcher on episodes written from true boxes, or the reasoner on a teacher's trajectories."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from farseek.agents.habits import as_taught
from farseek.agents.records import load_inquiry
from farseek.assets.store import open_store
from farseek.cluster.learners import Learners
from farseek.cluster.placement import placed
from farseek.cluster.samplers import Samplers
from farseek.config.fingerprint import resolve_learning_rate, resolve_tasks_per_image
from farseek.config.settings import Settings
from farseek.errors import InputError
from farseek.learning.batching import Row, rows_of
from farseek.learning.objective import Objective
from farseek.learning.schedule import TaskStream
from farseek.models.sampler import derive_seed
from farseek.models.templates import read_thinking_prefix
from farseek.stages.job import Job, Outcome
from farseek.stages.training import is_trained, outcome_of, steps_for, train, validates
from farseek.types import Task, Trajectory

THOUGHT_SAMPLE_SIZE = 100  # trajectories that are read before training, to see whether the teacher shows its thoughts

Batch = tuple[Sequence[Row], dict[str, float]]

log = logging.getLogger(__name__)


def run(job: Job) -> Outcome:
    if is_trained(job):
        return outcome_of(job)
    settings, model = job.settings, job.settings.model or ""
    if settings.agent == "reasoner":
        tasks, about = job.files.taught(settings), "with a teacher's trajectory"
        settings = settings.model_copy(update={"reasoner": as_taught(settings.reasoner, tasks[0])})
        job = replace(job, settings=settings)
        warn_if_thoughts_are_missing(tasks, settings)
    else:
        tasks = job.files.regions(settings, "tasks")
        about = f'({sum(task.box is None for task in tasks)} of them "not found")'
    steps = steps_for(settings, len(tasks))
    log.info("Loading %s, for %d steps on %d tasks %s", model, steps, len(tasks), about)
    with placed(settings, {"learner": settings.learners, "sampler": int(validates(job, steps))}) as placement:
        samplers = Samplers(placement, "sampler").open(model) if validates(job, steps) else None
        learners = Learners(placement, Objective())
        return train(job, Demonstrations(job, tasks, steps), learners, samplers)


def warn_if_thoughts_are_missing(tasks: Sequence[Task], settings: Settings) -> None:
    """Warn if a thinking model is about to be taught mostly by turns that have no thought."""
    if settings.reasoner.prompt_version == 1 or not read_thinking_prefix(settings.model or ""):
        return
    sample = tasks[:: math.ceil(len(tasks) / THOUGHT_SAMPLE_SIZE)]
    turns = [turn for task in sample for turn in load_inquiry(Path(task.trajectory or "")).trajectory.turns]
    missing_count = sum(not turn.thought for turn in turns)
    if missing_count > len(turns) / 2:
        log.warning(
            "%s is a thinking model, but %d of %d sampled teacher turns have no thought, so SFT teaches it to reply "
            "without thinking. Collect the trajectories with a teacher that returns its reasoning, or train an "
            "Instruct model",
            settings.model,
            missing_count,
            len(turns),
        )


class Demonstrations:
    on_policy = False

    def __init__(self, job: Job, tasks: Sequence[Task], steps: int) -> None:
        from farseek.models.family import open_family
        from farseek.synthesis.demonstrations import Demonstrator

        self.settings, self.steps = job.settings, steps
        self.lr = resolve_learning_rate("sft", job.settings)
        self.stream = TaskStream(tasks, job.settings.seed, resolve_tasks_per_image("sft", job.settings))
        self.family = open_family(job.settings.model or "", job.settings.families)
        self.demonstrator = Demonstrator(self.family, open_store(), job.settings)
        self.by_image = defaultdict(list)
        for task in tasks:
            self.by_image[task.images].append(task)
        self._writer = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[Batch]] = {}

    def batch(self, step: int) -> Batch:
        for soon in range(step, min(step + 2, self.steps)):  # the next is written while the learners work
            if soon not in self._ahead:
                self._ahead[soon] = self._writer.submit(asyncio.run, self._write(soon))
        return self._ahead.pop(step).result()

    async def _write(self, step: int) -> Batch:
        tasks = self.stream.take(step * self.settings.batch, (step + 1) * self.settings.batch)
        if self.settings.agent == "reasoner":
            trajectories, too_long = zip(*[await self._lesson(task) for task in tasks], strict=True)
            if not step and not any(trajectory.turns for trajectory in trajectories):
                raise InputError("no turn of the first trajectories fits the context; raise sampling.context")
            return rows_of(trajectories), {"turns/too_long": sum(too_long)}
        shown = []
        for task in tasks:
            seed = derive_seed(self.settings.seed, step, task.id)
            shown += await self.demonstrator.demonstrate(task, self.by_image[task.images], seed)
        return rows_of(shown), {}

    async def _lesson(self, task: Task) -> tuple[Trajectory, int]:
        from farseek.synthesis.lessons import lesson

        try:
            taught, too_long = await lesson(
                load_inquiry(Path(task.trajectory or "")).trajectory, self.family, open_store(), self.settings
            )
        except InputError as error:
            raise InputError(f"task {task.id}: {error}") from error
        if too_long:
            log.warning("Task %s has %d turns too long for sampling.context, which are not learned", task.id, too_long)
        return taught, too_long
