"""Content hashes of tasks, which do not depend on where their files are."""

from collections.abc import Iterable, Mapping
from typing import Any

from farseek.assets.media import is_url
from farseek.types import Task
from farseek.utils.file_hashes import try_hash_files
from farseek.utils.hashing import stable_key

UNREADABLE = "unreadable"  # with check_media=false, such a file fails only the episode that opens it


def hash_tasks(tasks: Iterable[Task]) -> list[str]:
    """Return one digest for each task, of its text, boxes, media bytes and teacher trajectory.

    `id` is excluded, since it defaults to the row number. A URL is identified by its text, not downloaded.
    """
    tasks = list(tasks)
    paths = list({location for task in tasks for location in _list_locations(task) if not is_url(location)})
    results = zip(paths, try_hash_files(paths), strict=True)
    digests = {path: digest if isinstance(digest, str) else UNREADABLE for path, digest in results}
    return [stable_key(_describe_task(task, digests)) for task in tasks]


def _list_locations(task: Task) -> list[str]:
    trajectories = [task.trajectory] if task.trajectory else []
    return [*task.images, *task.audio, *trajectories]


def _describe_task(task: Task, digests: Mapping[str, str]) -> dict[str, Any]:
    """The keys are literals, so that renaming a field changes no digest."""
    content = {
        "question": task.question,
        "options": task.options,
        "answers": task.answers,
        "description": task.description,
        "category": task.category,
        "checklist": task.checklist,
        "secret": task.secret,
        "images": [digests.get(image, image) for image in task.images],
        "audio": [digests.get(clip, clip) for clip in task.audio],
        "trajectory": task.trajectory and digests.get(task.trajectory, task.trajectory),
        "box": task.box and [float(coordinate) for coordinate in task.box],
        # Provenance holds paths. Only the teacher's context settings in it affect a result.
        "provenance": task.trajectory and task.about.get("context"),
    }
    # Empty fields are omitted, so that adding a field to Task changes no digest.
    return {name: value for name, value in content.items() if value}
