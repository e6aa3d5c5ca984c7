"""The scores on development tasks, which training and merging go by."""

import logging
import statistics
from collections.abc import Mapping, Sequence

from farseek.cluster.examiners import examine_all
from farseek.cluster.placement import Placement, placed
from farseek.cluster.samplers import RemoteSampler, Samplers
from farseek.errors import FarseekError
from farseek.evaluation.results import Result, Scoring
from farseek.evaluation.summary import headline, summary_of
from farseek.stages.job import Job

MAX_ERROR_SHARE = 0.5

log = logging.getLogger(__name__)


def dev_scores(job: Job, models: Mapping[str, str]) -> dict[str, list[float]]:
    """Each model's score on each development task whose episode ran without an error for all of them."""
    results = {}
    with placed(job.settings, {"sampler": job.settings.samplers}) as placement:
        samplers = Samplers(placement, "sampler")
        for label, model in models.items():
            log.info("Scoring %s on dev_tasks", label)
            results[label] = validate(job, placement, samplers.open(model).ready())
    return select_comparable_scores(results)


def select_comparable_scores(results: Mapping[str, Sequence[Result]]) -> dict[str, list[float]]:
    """Leave a task out for every model if it has an error for one, so that all means cover the same tasks."""
    errors: dict[str, str] = {}
    for label, model_results in results.items():
        _report_errors(model_results, label)
        errors |= {result.id: result.error for result in model_results if result.error is not None}
    task_count = max(map(len, results.values()))
    if len(errors) > MAX_ERROR_SHARE * task_count:
        raise FarseekError(
            f"{len(errors):,} of {task_count:,} dev_tasks failed, too many to compare the models on the rest. "
            f"Fix the cause, then rerun the command. Most often: {statistics.mode(errors.values())}"
        )
    return {
        label: [result.score for result in model_results if result.id not in errors]
        for label, model_results in results.items()
    }


def validate(job: Job, placement: Placement, policy: RemoteSampler) -> list[Result]:
    """The model in training, alone in its role, on the development tasks and in their order."""
    reasons = job.settings.agent == "reasoner"
    own = job.settings.eval.model_copy(update={"scores": "answers" if reasons else "boxes"})
    settings = job.settings.model_copy(update={"eval": own})
    tasks = job.files.scored(settings, "dev_tasks")
    roles = (None, policy) if reasons else (policy, None)
    found = {r.id: r for r in examine_all(placement, settings, ((task, 0, None) for task in tasks), None, *roles)}
    return [found[task.id] for task in tasks]


def dev_metrics(job: Job, results: Sequence[Result]) -> dict[str, float]:
    """Episodes with an error count only in `dev/errors`. A malformed reply is the model's own, and scores 0."""
    _report_errors(results, job.name)
    scored = [result for result in results if result.error is None]
    scoring: Scoring = "answers" if job.settings.agent == "reasoner" else "boxes"
    figures = headline(summary_of(scored, scoring)) if scored else {}
    figures["errors"] = len(results) - len(scored)
    return {f"dev/{name}": value for name, value in figures.items()}


def _report_errors(results: Sequence[Result], label: str) -> None:
    failed = [result for result in results if result.error is not None]
    if failed:
        log.warning(
            "%s: %d of %d dev_tasks failed and are left out of the score. Task %s: %s",
            label,
            len(failed),
            len(results),
            failed[0].id,
            failed[0].error,
        )
