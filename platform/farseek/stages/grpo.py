"""The GRPO stage. The searcher learns from true boxes and from a reasoner's use of it; the reasoner, from answers."""

import logging
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from farseek import settling
from farseek.cluster.learners import Learners
from farseek.cluster.placement import Role, placed
from farseek.cluster.rollouts import Rollouts, check_keys
from farseek.cluster.samplers import Samplers
from farseek.config.fingerprint import resolve_learning_rate, resolve_tasks_per_image
from farseek.config.settings import Settings
from farseek.errors import EndpointError, InputError
from farseek.evaluation.metrics import search_score
from farseek.learning.advantages import Rollout, advantages
from farseek.learning.batching import Row, rows_of
from farseek.learning.objective import Objective
from farseek.learning.rollouts import Group, Prompt
from farseek.learning.schedule import TaskStream, in_loop_prompts_before
from farseek.models.sampler import derive_seed
from farseek.stages.gradient_check import check_gradient
from farseek.stages.job import Job, Outcome
from farseek.stages.samples import log_samples
from farseek.stages.task_files import TaskFiles
from farseek.stages.training import is_trained, outcome_of, steps_for, train
from farseek.types import Search, Stop, Task

SAMPLES_EVERY = 25  # steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Streams:
    direct: list[Task]  # put to the policy itself: regions for a searcher, questions for a reasoner
    in_loop: list[Task]
    in_loop_share: float


def streams(settings: Settings, files: TaskFiles) -> Streams:
    if settings.agent == "reasoner":
        return Streams(files.scored(settings, "tasks"), [], 0.0)
    tasks = files.read(settings, "tasks")
    questions = [task for task in tasks if task.question and task.answers and task.images]
    share = settings.in_loop_share
    if share is None:
        described = any(task.description for task in tasks)
        share = 1.0 if not described else 0.5 if questions and settings.reasoner.model else 0.0
    if share and not questions:
        raise InputError(
            f"in-loop training needs tasks with an image, a question and answers; {settings.tasks} has none"
        )
    if share and not settings.reasoner.model:
        raise InputError("in-loop training needs reasoner.model; to train the reasoner itself, set agent=reasoner")
    return Streams(files.regions(settings, "tasks") if share < 1 else [], questions if share else [], share)


def run(job: Job) -> Outcome:
    if is_trained(job):
        return outcome_of(job)
    tasks = streams(job.settings, job.files)
    settings = job.settings.model_copy(update={"in_loop_share": tasks.in_loop_share})
    local_reasoner = bool(tasks.in_loop) and settling.reasoner_is_local(settings)
    counts: dict[Role, int] = {
        "learner": settings.learners,
        "sampler": settings.samplers,
        "reasoner": local_reasoner,
    }
    log.info(
        "Loading %s, for %d tasks out of loop and %d in loop", settings.model, len(tasks.direct), len(tasks.in_loop)
    )
    with placed(settings, counts) as placement:
        check_keys(placement)
        samplers = Samplers(placement, "sampler").open(settings.model or "")
        reasoner = Samplers(placement, "reasoner").open(settings.reasoner.model or "") if local_reasoner else None
        objective = Objective(settings.clip, settings.kl, settings.sampling.temperature, stale=settings.max_lag > 0)
        learners = Learners(placement, objective)
        rollouts = Rollouts(placement, samplers.ready(), reasoner.ready() if reasoner else None)
        course = Practice(job, tasks, rollouts.launch)
        return train(job, course, learners, samplers, lambda step: check_gradient(job, step, course.steps))


class Practice:
    on_policy = True

    def __init__(
        self, job: Job, tasks: Streams, launch: Callable[[Sequence[Prompt]], Callable[[], list[Group]]]
    ) -> None:
        self.job, self.settings, self.launch, self.share = job, job.settings, launch, tasks.in_loop_share
        self.steps = steps_for(self.settings, len(tasks.direct) + len(tasks.in_loop))
        self.lr = resolve_learning_rate("grpo", self.settings)
        tasks_per_image = resolve_tasks_per_image("grpo", self.settings)
        self.direct = TaskStream(tasks.direct, derive_seed(self.settings.seed, "regions"), tasks_per_image)
        self.in_loop = TaskStream(tasks.in_loop, derive_seed(self.settings.seed, "questions"))
        self._ahead: dict[tuple[int, bool], Callable[[], list[Group]]] = {}

    def prompts(self, step: int) -> list[Prompt]:
        batch = self.settings.batch
        asked, until = (in_loop_prompts_before(s, batch, self.share) for s in (step, step + 1))
        drawn = [(task, False) for task in self.direct.take(step * batch - asked, (step + 1) * batch - until)]
        drawn += [(task, True) for task in self.in_loop.take(asked, until)]
        return [Prompt(*pair, i, derive_seed(self.settings.seed, step, i)) for i, pair in enumerate(drawn)]

    def batch(self, step: int) -> tuple[Sequence[Row], dict[str, float]]:
        # The samplers hold version `step` now, so what starts here is at most `max_lag` old when it is trained.
        # Beside a reasoner, the other prompts are quick, and so start late enough to stay fresh.
        lags = {
            True: self.settings.max_lag,
            False: min(self.settings.max_lag, 1) if self.share else self.settings.max_lag,
        }
        for in_loop, lag in lags.items():
            for soon in range(step, min(step + lag + 1, self.steps)):
                if (soon, in_loop) not in self._ahead:
                    self._ahead[soon, in_loop] = self.launch([p for p in self.prompts(soon) if p.in_loop == in_loop])
        groups = self._ahead.pop((step, False))() + self._ahead.pop((step, True))()
        metrics = reasoner_metrics(groups, self.settings.reasoner.max_failures)
        rollouts = [rollout for group in groups for rollout in group.rollouts]
        sampled = [rollout for rollout in rollouts if rollout.episode.trajectory.turns]
        if rollouts and not sampled:
            raise InputError(
                f"no prompt fits the context; lower {self.settings.agent}.max_pixels or raise sampling.context"
            )
        gains = advantages(sampled, self.settings.in_loop_baseline)
        rows = rows_of([rollout.episode.trajectory for rollout in sampled], gains)
        if sampled:
            metrics |= stream_metrics(sampled, gains) | episode_metrics(rollouts)
            metrics["lag"] = step - min(row.tokens.version for row in rows)
            if step % SAMPLES_EVERY == 0 or step + 1 == self.steps:
                log_samples(self.job, sampled, step + 1)
        return rows, metrics


def reasoner_metrics(groups: Sequence[Group], max_failures: float) -> dict[str, float]:
    counts = sum((group.counts for group in groups), Counter[str]())
    failures = [failure for group in groups for failure in group.failures]
    if not (episodes := counts["episodes"]):
        return {}
    if len(failures) > max_failures * episodes:
        raise EndpointError(
            f"{len(failures)} of {episodes} reasoner episodes failed, more than reasoner.max_failures allows. "
            f"The same command resumes. Most often: {Counter(failures).most_common(1)[0][0]}"
        )
    return {
        "reasoner/accuracy": counts["correct"] / episodes,
        "reasoner/failures": len(failures),
        "reasoner/missing_ratings": counts["missing_ratings"],
    }


def stream_metrics(rollouts: Sequence[Rollout], gains: Sequence[float]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for name, in_loop in ("out_of_loop", False), ("in_loop", True):
        own = [(rollout, gain) for rollout, gain in zip(rollouts, gains, strict=True) if rollout.in_loop == in_loop]
        if own:
            metrics[f"sequences/{name}"] = len(own)
            metrics[f"reward/{name}"] = statistics.fmean(rollout.reward for rollout, _ in own)
            metrics[f"nonzero_advantages/{name}"] = sum(gain != 0 for _, gain in own)
    return metrics


def episode_metrics(rollouts: Sequence[Rollout]) -> dict[str, float]:
    trajectories = [rollout.episode.trajectory for rollout in rollouts]
    turns = [turn for trajectory in trajectories for turn in trajectory.turns]
    metrics = {f"stop/{stop}": statistics.fmean(own.stop is stop for own in trajectories) for stop in Stop}
    metrics["turns"] = len(turns) / len(rollouts)
    metrics["tokens/generated"] = sum(len(turn.tokens.reply) for turn in turns if turn.tokens)
    offered = {tool["name"] for trajectory in trajectories for tool in trajectory.tools}
    called = Counter(call.name for turn in turns for call in turn.message.calls)
    metrics |= {f"calls/{name}": called[name] / len(rollouts) for name in sorted(offered)}
    searches = [(rollout.episode, rollout) for rollout in rollouts if isinstance(rollout.episode, Search)]
    if searches:
        metrics["crops"] = statistics.fmean(len(search.crops) for search, _ in searches)
    if scores := [search_score(search, rollout.truth) for search, rollout in searches if not rollout.in_loop]:
        metrics["iou"] = statistics.fmean(scores)
    return metrics
