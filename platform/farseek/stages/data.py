"""The data stage: training, development and test tasks, split from the user's own or generated."""

import logging
from collections.abc import Sequence

from farseek import storage
from farseek.config.settings import TASK_KEYS
from farseek.errors import InputError
from farseek.models.sampler import derive_seed
from farseek.stages.job import Job, Outcome
from farseek.synthesis.posters import make_poster
from farseek.tasks.splits import HELD_OUT_SPLITS, SPLITS, Split, Splitter, group_tasks
from farseek.tasks.writing import write_tasks
from farseek.types import Task

EXCLUDED_FILE = "excluded.jsonl"
TASK_KEY_BY_SPLIT = dict(zip(SPLITS, TASK_KEYS, strict=True))

log = logging.getLogger(__name__)


def run(job: Job) -> Outcome:
    settings = job.settings
    held_out_splits = [split for split in HELD_OUT_SPLITS if not getattr(settings, TASK_KEY_BY_SPLIT[split])]
    outcome = Outcome()
    if settings.tasks:
        given_keys = [key for key in TASK_KEYS[1:] if getattr(settings, key)]
        given_tasks = [task for key in given_keys for task in job.files.read(settings, key)]
        splitter = Splitter(settings.holdout, settings.seed)
        splits, excluded = split_tasks(job.files.read(settings, "tasks"), given_tasks, held_out_splits, splitter)
        if excluded:
            outcome.notes.append(_report_excluded(job, excluded, given_keys))
        else:
            storage.unlink(job.folder / EXCLUDED_FILE)  # from a run on other inputs
    else:
        splits = {split: _posters(job, split) for split in (SPLITS[0], *held_out_splits)}
    for split, tasks in splits.items():
        path = job.folder / f"{split}.parquet"
        write_tasks(tasks, path)
        outcome.settings[TASK_KEY_BY_SPLIT[split]] = str(path)
        log.info("%s: %d tasks on %d images", split, len(tasks), len({task.images for task in tasks}))
    job.record({f"tasks/{split}": len(tasks) for split, tasks in splits.items()})
    return outcome


def split_tasks(
    tasks: Sequence[Task], given_tasks: Sequence[Task], held_out_splits: Sequence[Split], splitter: Splitter
) -> tuple[dict[Split, list[Task]], list[Task]]:
    """Return the tasks of each non-empty split, and those excluded for sharing an image group with `given_tasks`.

    Only groups with a box are held out, since those are what a searcher can be scored on.
    """
    holds_out = bool(splitter.share and held_out_splits)
    if not (given_tasks or holds_out):
        return {"train": list(tasks)}, []
    groups = group_tasks([*tasks, *given_tasks])
    reserved_groups = {group for group in groups[len(tasks) :] if group}
    grouped_tasks = list(zip(tasks, groups[: len(tasks)], strict=True))
    excluded = [task for task, group in grouped_tasks if group in reserved_groups]
    remaining = [(task, group) for task, group in grouped_tasks if group not in reserved_groups]
    if not remaining:
        raise InputError("every image of `tasks` is also in dev_tasks or test_tasks, so no task is left to train on")
    boxed_groups = list({group for task, group in remaining if task.description and task.box and group})
    assigned = splitter.assign(boxed_groups, is_required=True, held_out_splits=held_out_splits)
    if holds_out and {"train", *held_out_splits} - set(assigned.values()):
        raise InputError(
            f"{len(boxed_groups)} distinct images with boxes are too few to split (copies, and the images of one task, "
            "count as one); add images, set dev_tasks and test_tasks, or set holdout=0"
        )
    splits: dict[Split, list[Task]] = {split: [] for split in SPLITS}
    for task, group in remaining:
        any_source = next(iter(group), "")
        splits[assigned.get(any_source, "train")].append(task)
    return {split: members for split, members in splits.items() if members}, excluded


def _report_excluded(job: Job, excluded: Sequence[Task], given_keys: Sequence[str]) -> str:
    path = job.folder / EXCLUDED_FILE
    write_tasks(excluded, path)
    job.record({"tasks/excluded": len(excluded)})
    note = f"{len(excluded):,} tasks are excluded because {' or '.join(given_keys)} has the same image; see {path}"
    log.warning(note)
    return note


def _posters(job: Job, split: str) -> list[Task]:
    count, seed = getattr(job.settings.posters, split), job.settings.seed
    questions = job.settings.posters.questions * count if split == "train" else 0
    (job.folder / split).mkdir(exist_ok=True)
    log.info("Drawing %d posters for %s", count, split)
    return [
        task
        for n in range(count)
        for task in make_poster(job.folder / split / f"{n:04}.png", derive_seed(seed, split, n), n < questions)
    ]
