"""The training loop that SFT and GRPO share: restore, then step, validate and save."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from farseek import storage
from farseek.agents.habits import write_habits
from farseek.cluster.learners import Learners
from farseek.cluster.samplers import Samplers
from farseek.config.settings import Settings
from farseek.errors import ActorDied, FarseekError, Stranded
from farseek.evaluation.overlap import record_training_images
from farseek.learning.batching import Row
from farseek.learning.schedule import learning_rate
from farseek.progress import Pace
from farseek.stages import resuming
from farseek.stages.job import Job, Outcome
from farseek.stages.validation import dev_metrics, validate

SHOWN = ("loss", "reward/out_of_loop", "reward/in_loop", "kl", "dev/iou", "dev/accuracy")

log = logging.getLogger(__name__)


class Course(Protocol):
    """Where a training stage's batches come from."""

    steps: int
    lr: float  # the schedule's peak
    on_policy: bool  # the samplers need every update

    def batch(self, step: int) -> tuple[Sequence[Row], dict[str, float]]:
        """The rows of a step, counted from 0, and metrics about them."""


def steps_for(settings: Settings, tasks: int) -> int:
    return settings.steps or math.ceil(settings.epochs * tasks / settings.batch)


def validates(job: Job, steps: int) -> bool:
    return bool(job.settings.dev_tasks) and 0 < job.settings.validate_every <= steps


def is_trained(job: Job) -> bool:
    """A run can stop between saving its model and recording that it has."""
    return (job.folder / "model").exists()


def outcome_of(job: Job) -> Outcome:
    return Outcome({"model": str(job.folder / "model"), "agent": job.settings.agent}, str(job.folder / "model"))


def train(
    job: Job,
    course: Course,
    learners: Learners,
    samplers: Samplers | None,
    after_step: Callable[[int], None] | None = None,
) -> Outcome:
    """`after_step` gets the number of finished steps, after that step's metrics are recorded and before any save."""
    settings = job.settings
    learners.ready(job.folder)
    start, pace = resuming.restore(job.folder, learners, samplers), Pace()
    for step in range(start, course.steps):
        done = step + 1
        metrics = {"lr": learning_rate(course.lr, step, course.steps, settings.warmup, settings.decay)}
        validating = validates(job, course.steps) and done % settings.validate_every == 0
        if samplers and course.on_policy:
            samplers.idle_seconds()  # what came between two steps belongs to neither
        with _timed(metrics, "step"):
            with _timed(metrics, "batch"), _saving_on_failure(job, learners, step if step > start else 0):
                rows, about = course.batch(step)
            with _timed(metrics, "learn"):
                if samplers:
                    samplers.make_room()
                metrics |= about | learners.step(rows, metrics["lr"])
            if samplers and (course.on_policy or validating):
                with _timed(metrics, "sync"):
                    samplers.update(learners, done)
        if samplers and course.on_policy:
            metrics["seconds/sampler_idle"] = samplers.idle_seconds()
        metrics |= _rates(metrics)
        if samplers and validating:
            with _timed(metrics, "validate"):
                metrics |= _validate(job, samplers)
        job.record(metrics, done)
        if pace.is_due() or validating or done == course.steps:
            figures = "  ".join(f"{name} {metrics[name]:.3f}" for name in SHOWN if name in metrics)
            log.info("%s %d/%d  %s  (%.1f s)", job.name, done, course.steps, figures, metrics["seconds/step"])
        if after_step:
            after_step(done)
        if settings.checkpoint_every and done % settings.checkpoint_every == 0 and done < course.steps:
            resuming.save(job.folder, learners, done)
    _export(job, learners)
    return outcome_of(job)


def _rates(metrics: dict[str, float]) -> dict[str, float]:
    seconds, unfolded = metrics["seconds/step"], metrics["tokens/unfolded"]
    rates = {"tokens/per_second": unfolded / seconds}
    rates["tokens/share_saved"] = 1 - metrics["tokens/computed"] / unfolded if unfolded else 0.0
    if "tokens/generated" in metrics:
        rates["tokens/generated_per_second"] = metrics["tokens/generated"] / seconds
    return rates


def _validate(job: Job, samplers: Samplers) -> dict[str, float]:
    return dev_metrics(job, validate(job, samplers.placement, samplers.ready()))


def _export(job: Job, learners: Learners) -> None:
    """The model takes its name only when it is whole, and on this machine."""
    draft = job.folder / resuming.CHECKPOINTS / "model"
    with resuming.drafting(draft):
        learners.call("save_model", draft)
        storage.pull(draft)
        record_training_images(draft, job.files.read(job.settings, "tasks"))
        write_habits(draft, job.settings)
        draft.rename(job.folder / "model")


@contextmanager
def _saving_on_failure(job: Job, learners: Learners, steps: int) -> Iterator[None]:
    """An endpoint that is down, or a task that is broken, is no reason to lose the steps since the last checkpoint."""
    try:
        yield
    except FarseekError as error:
        if steps and not isinstance(error, Stranded):
            with suppress(ActorDied):  # the learners may have gone too
                resuming.save(job.folder, learners, steps)
        raise


@contextmanager
def _timed(metrics: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    metrics[f"seconds/{phase}"] = time.perf_counter() - started
