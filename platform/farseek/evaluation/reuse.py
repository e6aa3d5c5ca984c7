"""Which stored episodes are still valid for an evaluation's tasks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from farseek.config.settings import Settings
from farseek.evaluation.ablations import as_asked, get_ablation_inputs
from farseek.evaluation.migration import has_judges, migrate_result
from farseek.evaluation.rescoring import rescore_answer
from farseek.evaluation.results import Result, Results
from farseek.tasks.identity import hash_tasks
from farseek.types import Task
from farseek.utils.hashing import stable_key

MAX_LISTED_TASKS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskLabels:
    """The fields of a result that come from its task, and not from its episode."""

    task_hash: str  # of everything in the task that the episode or its score depends on
    category: str | None
    has_training_image: bool | None

    def apply_to(self, result: Result) -> Result:
        return replace(result, **vars(self))


def label_tasks(tasks: Sequence[Task], training_overlap: Mapping[str, bool]) -> dict[str, TaskLabels]:
    """Return the labels by task id. `training_overlap` says which tasks show a training image, where that is known."""
    digests = hash_tasks(replace(task, category=None, trajectory=None) for task in tasks)
    labels = {}
    for task, digest in zip(tasks, digests, strict=True):
        task_hash = stable_key([digest, get_ablation_inputs(task)])
        labels[task.id] = TaskLabels(task_hash, task.category, training_overlap.get(task.id))
    return labels


def load_reusable_results(
    stored_results: Results,
    settings: Settings,
    tasks: Sequence[Task],
    labels: Mapping[str, TaskLabels],
    unverified_inputs: Sequence[str],
) -> dict[tuple[str, int], Result]:
    """Return the stored episodes of unchanged tasks by task id and trial, migrated and scored by the current matcher.

    An episode that ended in an error is omitted, unless only its judging failed.
    """
    previous_hashes = stored_results.read_task_hashes()
    changed_ids = set()
    results = {}
    for task in tasks:
        task_hash = labels[task.id].task_hash
        for trial in range(count_trials(settings)):
            stored = stored_results.get(task.id, trial, task_hash) or stored_results.get(task.id, trial, None)
            if not stored and previous_hashes.get(task.id, task_hash) != task_hash:
                changed_ids.add(task.id)
            if not stored or (stored.error and not stored.ungraded):
                continue
            result = stored if stored.task_hash else migrate_result(stored, task, settings, unverified_inputs)
            if not result:
                changed_ids.add(task.id)
                continue
            result = labels[task.id].apply_to(result)
            if settings.eval.scores == "answers":
                result = rescore_answer(result, as_asked(task, settings.eval), has_judges(settings))
            if result != stored:
                stored_results.update(stored, result)
            results[task.id, trial] = result
    if changed_ids:
        examples = ", ".join(sorted(changed_ids)[:MAX_LISTED_TASKS])
        log.warning(
            "Tasks whose text or media changed are evaluated again (%d), such as: %s", len(changed_ids), examples
        )
    return results


def count_trials(settings: Settings) -> int:
    return settings.eval.trials if settings.eval.scores == "answers" else 1  # boxes are decoded greedily
