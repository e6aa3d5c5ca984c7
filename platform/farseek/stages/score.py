"""The eval stage."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any

from farseek import settling, wiring
from farseek.cluster.examiners import Trial, examine_all
from farseek.cluster.placement import Placement, Role, placed
from farseek.cluster.samplers import Samplers
from farseek.cluster.session import connected
from farseek.config.settings import Settings
from farseek.errors import FarseekError
from farseek.evaluation.ablations import fitting
from farseek.evaluation.overlap import find_overlapping_tasks, read_training_images
from farseek.evaluation.results import Result, Results
from farseek.evaluation.reuse import count_trials, label_tasks, load_reusable_results
from farseek.evaluation.summary import headline, list_caveats, summary_of
from farseek.models.hub import model_folder
from farseek.progress import Pace
from farseek.stages.eval_inputs import pin_inputs, read_version_1_task_ids, resolve_local_models
from farseek.stages.job import START, Job, Outcome
from farseek.stages.output import PAID
from farseek.stages.reporting import publish, subject_of, trace
from farseek.tasks.splits import select_subset
from farseek.types import Task

SAMPLER_ROLES: dict[str, Role] = {"model": "sampler", "reasoner.model": "reasoner"}

log = logging.getLogger(__name__)


def run(job: Job) -> Outcome:
    """Alone, it scores what the settings name. In a recipe, it scores every model so far, each in a folder."""
    settings = job.files.with_scoring(job.settings, "test_tasks")
    current = settings.model
    models: Mapping[str, str | None] = {subject_of(settings): current}
    several = bool(current and job.models.keys() - {START})
    if several:
        models = job.models if current in job.models.values() else {**job.models, job.name: current}
    directories = {label: job.folder / label if several else job.folder for label in models}
    tasks = _select_tasks(job, settings, list(directories.values()))
    outcome = Outcome()
    with ExitStack() as cleanup:
        hosts = Hosts(cleanup)
        for label, model in models.items():
            results, summary = _evaluate(job, hosts, playing(settings, model), tasks, directories[label], label)
            publish(job, settings, tasks, results, summary, directories[label], label if several else None)
            outcome.scores[label] = headline(summary)
            outcome.errors += summary["errors"]
            outcome.notes += [f"{label}: {caveat}" if several else caveat for caveat in list_caveats(summary)]
            if model == current:
                outcome.notes.append(f"Report: {directories[label] / 'report.html'}")
            for cause, count in Counter(result.error for result in results if result.error).most_common(1):
                if summary["errors"] == summary["total"]:
                    raise FarseekError(f"every episode failed, {count:,} of them as: {cause}")
                outcome.notes.append(f"The commonest error of {label}, {count:,} times: {cause}")
    return outcome


def _select_tasks(job: Job, settings: Settings, directories: Sequence[Path]) -> list[Task]:
    all_tasks = job.files.scored(settings, "test_tasks")
    tasks = fitting(all_tasks, settings.eval)
    if len(tasks) < len(all_tasks):
        log.warning("%d tasks lack what this ablation needs, and are left out", len(all_tasks) - len(tasks))
    if settings.limit is None:
        return tasks
    # Format version 1 drew its subset by path. Those tasks come first, since their episodes are paid for.
    paid_ids = set[str]().union(*map(read_version_1_task_ids, directories))
    selected = select_subset([task for task in tasks if task.id in paid_ids], settings.limit, settings.seed)
    others = [task for task in tasks if task.id not in paid_ids]
    selected += select_subset(others, settings.limit - len(selected), settings.seed)
    selected_ids = {task.id for task in selected}
    return [task for task in tasks if task.id in selected_ids]


def playing(settings: Settings, model: str | None) -> Settings:
    """The settings with `model` in the role that is being scored."""
    update: dict[str, Any] = {"model": model}
    if settings.agent == "reasoner" and model:
        update["reasoner"] = settings.reasoner.model_copy(update={"model": settling.resolve_model(model)})
    return settings.model_copy(update=update)


def _find_training_overlap(settings: Settings, tasks: Sequence[Task]) -> tuple[dict[str, bool], bool]:
    """Return, by task id, whether it shows a training image, where known; and whether some training is unrecorded."""
    _, models = resolve_local_models(settings)
    directories = [model_folder(model, weights=False) for model in models.values()]
    records = [record for record in map(read_training_images, directories) if record]
    if not records:
        return {}, False
    overlapping_ids = find_overlapping_tasks(tasks, records)
    if all(record.is_complete for record in records):
        return {task.id: task.id in overlapping_ids for task in tasks}, False
    return dict.fromkeys(overlapping_ids, True), True


def _evaluate(
    job: Job, hosts: Hosts, settings: Settings, tasks: Sequence[Task], directory: Path, label: str
) -> tuple[list[Result], dict[str, Any]]:
    """Return one model's results and their summary."""
    assert settings.eval.scores
    stored_results = Results(directory)
    unverified_inputs = pin_inputs(directory, settings)
    overlap, has_unrecorded_training = _find_training_overlap(settings, tasks)
    labels = label_tasks(tasks, overlap)
    reusable = load_reusable_results(stored_results, settings, tasks, labels, unverified_inputs)
    results = {key: result for key, result in reusable.items() if not result.error}
    episodes = [(task, trial) for task in tasks for trial in range(count_trials(settings))]
    left = [
        (task, trial, reusable.get((task.id, trial))) for task, trial in episodes if (task.id, trial) not in results
    ]
    log.info("%s: %d episodes, of which %d are already done", label, len(episodes), len(results))
    for result in results.values():
        if not stored_results.is_traced(result):  # the run was killed, or MLflow was unavailable
            trace(job.run, label, stored_results, result)
    pace = Pace()
    for unlabelled in hosts.examine(settings, left, directory / "pictures") if left else ():
        result = labels[unlabelled.id].apply_to(unlabelled)
        stored_results.put(result)
        if not result.error or result.ungraded:
            (job.folder / PAID).touch()
        results[result.id, result.trial] = result
        trace(job.run, label, stored_results, result)
        if pace.is_due() or len(results) == len(episodes):
            _log_progress(label, list(results.values()), len(episodes))
    ordered = [results[task.id, trial] for task, trial in episodes]
    summary = summary_of(ordered, settings.eval.scores)
    if has_unrecorded_training:
        summary["has_unrecorded_training"] = True
    return ordered, summary


def _log_progress(label: str, results: Sequence[Result], episode_count: int) -> None:
    score = fmean(result.score for result in results)
    error_count = sum(bool(result.error) for result in results)
    failed_count = sum(result.failed_searches for result in results)
    failures = f"  failed searches {failed_count}" if failed_count else ""
    log.info("%s %d/%d  score %.3f  errors %d%s", label, len(results), episode_count, score, error_count, failures)


def list_endpoint_roles(settings: Settings, trials: Sequence[Trial]) -> list[str]:
    """The roles whose endpoints these trials may call."""
    if settings.eval.scores == "boxes":
        return ["searcher"]
    if all(earlier for _, _, earlier in trials):  # only judging is left
        return ["judge"]
    roles = ["reasoner", "judge", "summariser", "listener"]
    return [*roles, "searcher"] if settings.reasoner.uses_searcher else roles


class Hosts:
    """Samplers for the models that farseek itself runs. They start when first needed, and serve each in turn."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.samplers: dict[Role, Samplers] = {}
        self.placement: Placement | None = None

    def examine(self, settings: Settings, trials: Sequence[Trial], pictures: Path) -> Iterator[Result]:
        wiring.probe_endpoints(settings, list_endpoint_roles(settings, trials))
        settings, local_models = resolve_local_models(settings)
        models = {SAMPLER_ROLES[key]: model for key, model in local_models.items()}
        if not self.placement:
            counts = {role: 1 if number else settings.samplers for number, role in enumerate(models)}
            self.cleanup.enter_context(connected())
            self.placement = self.cleanup.enter_context(placed(settings, counts or {"sampler": 0}))
            self.samplers = {role: Samplers(self.placement, role) for role in models}
        loading = {role: self.samplers[role].open(model) for role, model in models.items()}
        ready = {role: samplers.ready() for role, samplers in loading.items()}
        return examine_all(self.placement, settings, trials, pictures, ready.get("sampler"), ready.get("reasoner"))
