"""The papers' ablations that change what a reasoner is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farseek.assets.geometry import as_box
from farseek.assets.store import Store
from farseek.config.evaluation import EvalSettings
from farseek.errors import InputError
from farseek.tools.zoom import cut
from farseek.types import Box, Task

NAME_IT = "Who or what is heard in the audio? Give its name."


def fitting(tasks: Sequence[Task], settings: EvalSettings) -> list[Task]:
    """The tasks that say what the ablation needs to know."""
    kept = [
        task for task in tasks if (_regions(task) or not settings.oracle) and (_labels(task) or not settings.entity)
    ]
    if not kept:
        raise InputError("eval.oracle needs tasks with true regions, and eval.entity tasks that say what is heard")
    return kept


def as_asked(task: Task, settings: EvalSettings) -> Task:
    if settings.oracle:
        task = replace(task, question=f"The images after the first are the regions that matter.\n{task.question}")
    if not settings.entity:
        return task
    labels = _labels(task)
    if settings.entity == "given":
        return replace(task, question=f"What is heard: {'; '.join(labels)}.\n{task.question}")
    return replace(task, question=NAME_IT, options=(), answers=(" and ".join(labels),), checklist=())


def oracle_crops(task: Task, media: Sequence[str], store: Store, settings: EvalSettings) -> list[str]:
    return [cut(store, media[0], Box(*map(round, box))) for box in _regions(task)] if settings.oracle else []


def get_ablation_inputs(task: Task) -> list[object]:
    """The parts of the task's provenance that an ablation shows to the reasoner, as JSON values."""
    return [_about(task, "regions"), _labels(task)]


def _regions(task: Task) -> list[Box]:
    boxes = [box for box in map(as_box, _about(task, "regions")) if box] or ([task.box] if task.box else [])
    return boxes if task.images else []


def _labels(task: Task) -> list[str]:
    return [str(clip["label"]) for clip in _about(task, "clips") if isinstance(clip, dict) and "label" in clip]


def _about(task: Task, key: str) -> list[Any]:
    return found if isinstance(found := task.about.get(key), list) else []
