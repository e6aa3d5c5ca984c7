"""A stage's fingerprint: the resolved settings that affect it, and digests of the content of its inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farseek import settling
from farseek.agents.habits import as_taught
from farseek.agents.searcher import with_prompts
from farseek.config.data import PIPELINES
from farseek.config.fingerprint import select_groups, select_settings
from farseek.config.settings import TASK_KEYS, Settings, listed
from farseek.stages.eval_inputs import resolve_local_models
from farseek.stages.grpo import streams
from farseek.stages.identity import hash_library, hash_model, hash_sources
from farseek.stages.job import NEEDED
from farseek.stages.task_files import TaskFiles
from farseek.synthesis.coco import read_coco
from farseek.synthesis.pipeline import Made
from farseek.synthesis.sounds import recordings_in
from farseek.synthesis.sources import media_in
from farseek.tasks.identity import UNREADABLE, hash_tasks
from farseek.tasks.reading import load_tasks
from farseek.types import Task
from farseek.utils.file_hashes import hash_files, try_hash_files
from farseek.utils.hashing import stable_key


@dataclass(frozen=True)
class Fingerprint:
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # digests, by the settings key that names the input
    media_paths: str | None = None  # a digest of the paths that a data stage's splits name


def compute_fingerprint(kind: str, settings: Settings, files: TaskFiles, models: Mapping[str, str]) -> Fingerprint:
    """`settings` are those that the stage would be given, and `models` are those made so far, by stage."""
    settings = _resolve_model_defaults(kind, resolve_from_tasks(kind, settings, files), files)
    groups = select_groups(kind, settings)
    selected = select_settings(kind, settings)
    inputs = _hash_task_inputs(kind, settings, files)
    if kind in PIPELINES:
        inputs |= _hash_pipeline_inputs(kind, settings)
    elif settings.searcher.base_url and "searcher" in groups:
        selected["model"] = settings.model or settings.searcher.base_url
    elif kind != "data":
        inputs |= _hash_models(kind, settings, models)
    if selected.get("reasoner.model") and settling.reasoner_is_local(settings):
        inputs["reasoner.model"] = hash_model(selected.pop("reasoner.model"))
    elif "reasoner_training" not in groups:
        selected.pop("reasoner.prompt_version", None)  # an endpoint renders its own prompt
    if "tools" in groups:
        inputs |= hash_sources(settings)
    if kind in (*PIPELINES, "eval"):
        inputs["limit"] = str(settings.limit)
    if kind == "eval":
        inputs["eval.trials"] = str(settings.eval.trials)
    return Fingerprint(selected, inputs, _hash_media_paths(settings, files) if kind == "data" else None)


def resolve_from_tasks(kind: str, settings: Settings, files: TaskFiles) -> Settings:
    """Fill in the settings that a stage derives from its tasks."""
    if kind in NEEDED:
        settings = files.with_agent(settings, NEEDED[kind])
    if kind == "eval":
        return files.with_scoring(settings, "test_tasks")
    if kind == "grpo":
        return settings.model_copy(update={"in_loop_share": streams(settings, files).in_loop_share})
    return settings


def _resolve_model_defaults(kind: str, settings: Settings, files: TaskFiles) -> Settings:
    if kind == "sft" and settings.agent == "reasoner":
        reasoner = as_taught(settings.reasoner, files.taught(settings)[0])
        settings = settings.model_copy(update={"reasoner": reasoner})
    if kind == "eval":
        settings, _ = resolve_local_models(settings)
    if kind == "eval" and settings.searcher.base_url:
        settings = settings.model_copy(update={"searcher": settling.resolve_endpoint_searcher(settings)})
    return settings.model_copy(update={"searcher": with_prompts(settings.searcher)})


def _hash_models(kind: str, settings: Settings, models: Mapping[str, str]) -> dict[str, str]:
    names = {"model": settings.model}
    if kind == "merge":
        names["text_model"] = settings.text_model
    if kind == "eval":  # it also scores the earlier ones
        names |= {f"stage:{stage}": model for stage, model in models.items() if model != settings.model}
    return {key: hash_model(name) for key, name in names.items() if name}


def _hash_task_inputs(kind: str, settings: Settings, files: TaskFiles) -> dict[str, str]:
    keys = TASK_KEYS if kind == "data" else [NEEDED[kind]] if kind in NEEDED else []
    return {key: _hash_task_list(files.read(settings, key)) for key in keys if getattr(settings, key)}


def _hash_media_paths(settings: Settings, files: TaskFiles) -> str:
    tasks = files.read(settings, "tasks") if settings.tasks else []
    return stable_key([[task.images, task.audio, task.trajectory] for task in tasks])


def _hash_task_list(tasks: Sequence[Task]) -> str:
    """Order and ids are included, since batches and seeds derive from them."""
    return stable_key([[task.id for task in tasks], hash_tasks(tasks)])


def _hash_task_sources(sources: Sequence[str]) -> str:
    """A pipeline drops a row with broken media, and logs each source's notices itself."""
    return _hash_task_list([task for source in sources for task in load_tasks(source, check_media=False).tasks])


def _hash_pipeline_inputs(kind: str, settings: Settings) -> dict[str, str]:
    digests = {}
    if kind in ("collage", "trajectories") and settings.tasks:
        digests["tasks"] = _hash_task_sources(listed(settings.tasks))
    if kind == "trajectories" and settings.trajectories.mix:
        digests["trajectories.mix"] = _hash_task_sources(settings.trajectories.mix)
    if kind == "regions" and settings.regions.coco:
        annotations = Path(settings.regions.coco).expanduser()
        directory = Path(settings.images or annotations.parent).expanduser().resolve()
        (digests["regions.coco"],) = hash_files([annotations])
        digests["images"] = _hash_named_files(directory, read_coco(annotations, directory))
    elif kind in ("regions", "questions") and settings.images:
        directory = Path(settings.images).expanduser().resolve()
        digests["images"] = _hash_named_files(directory, media_in(settings.images, "image", Made(kind)))
    if kind == "audio" and settings.audio.clips:
        clips = recordings_in(settings.audio.clips, Made(kind))
        digests["audio.clips"] = stable_key([[clip.content, clip.label, clip.kind] for clip in clips])
    if kind == "audio" and (news := settings.audio.news):
        digests["audio.news"] = news if news == "web" else hash_library(news)
    return digests


def _hash_named_files(directory: Path, paths: Iterable[str]) -> str:
    paths = sorted(paths)
    digests = [digest if isinstance(digest, str) else UNREADABLE for digest in try_hash_files(paths)]
    names = [os.path.relpath(path, directory) for path in paths]
    return stable_key([names, digests])
