"""Opening a version 1 run.json, which farseek 0.1.0 wrote.

Version 1 has each stage's non-default settings before resolution, its inputs by name, and a digest of its tasks'
text and file sizes. That is all that can be compared. `settings-0.1.0.json` is a frozen copy of that release's
defaults and built-in recipes. It also has the later keys, such as `searcher.prompt_version`, whose default is not what
that release did.
"""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from farseek.config.fingerprint import get_defaults, get_values
from farseek.config.loading import EARLIER, RECIPES, Stage, load_recipe, validate
from farseek.config.settings import TASK_KEYS, Settings, listed
from farseek.stages.task_files import TaskFiles
from farseek.types import Task

LEGACY = "version_1"  # in a stage's entry: what the old record held
TASKS_DIGEST = "the tasks' digest"
TASK_FIELDS = (
    *("id", "question", "images", "audio", "options", "answers", "description", "box", "category", "checklist"),
    "secret",
)
MAPPING_KEYS = ("families", "tools.budgets")  # version 1 stored each of their items as a key
HELPER_LIST_KEYS = ("solvers", "judges")
# The hosted models that the 0.1.0 recipes name. Their providers have shut them down.
RETIRED_MODELS = ("gpt-5", "gpt-5-mini", "gpt-5-nano", "gemini-3-pro-preview")


def migrate_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the version 2 record. A stage gets its fingerprint when a run first reaches it."""
    stages = {}
    for name, stored in record["stages"].items():
        legacy = {
            "settings": _fill_defaults(stored),
            "tasks_digest": stored.get(TASKS_DIGEST),
            "was_finished": name in record["finished"],
        }
        if "limit" in stored:
            legacy["limit"] = stored["limit"]
        stages[name] = {"kind": stored["kind"], LEGACY: legacy}
    return {**record, "stages": stages}


def select_pinned_values(
    recipe_name: str, stage: Stage, legacy: Mapping[str, Any], needs_calls: bool
) -> dict[str, Any]:
    """Return the stored values that differ now only because a default or a built-in recipe has changed."""
    stored = legacy["settings"]
    keys = [key for key in stored if key in get_defaults()]
    old_values, new_values = _get_untyped_values(recipe_name, stage.name)
    current = get_values(stage.settings, keys)
    pinned_keys = {key for key in keys if stored[key] == old_values[key] and stored[key] != current[key]}
    pinned_keys = {key for key in pinned_keys if current[key] == new_values[key]}
    if needs_calls:  # a retired model cannot answer them
        pinned_keys -= select_retired_keys(stored)
    return {key: stored[key] for key in keys if key in pinned_keys}


def apply_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A key that gets its default becomes unset, so that a model's farseek.json can still fill it."""
    nested = settings.model_dump(exclude_unset=True)
    for key, value in values.items():
        *sections, name = key.split(".")
        section = functools.reduce(lambda parent, child: parent.setdefault(child, {}), sections, nested)
        if value == get_defaults()[key]:
            section.pop(name, None)
        else:
            section[name] = value
    return validate(nested)


def select_retired_keys(stored: Mapping[str, Any]) -> set[str]:
    """Return the keys that choose a retired model, or its effort."""
    keys = set()
    for key, value in stored.items():
        if key.endswith(".model") and value in RETIRED_MODELS:
            keys |= {key, key.removesuffix("model") + "effort"}
        if key in HELPER_LIST_KEYS and any(helper.get("model") in RETIRED_MODELS for helper in value):
            keys.add(key)
    return keys


def get_comparable_values(
    legacy: Mapping[str, Any], settings: Settings, keys: Iterable[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the stored and the current values of those `keys` that version 1 recorded."""
    stored = legacy["settings"] | ({"limit": legacy["limit"]} if "limit" in legacy else {})
    return stored, get_values(settings, [key for key in keys if key in stored])


def compute_tasks_digest(settings: Settings, files: TaskFiles) -> str:
    """Return the digest that version 1 stored, of every task that the unresolved `settings` name."""
    tasks = []
    for key in TASK_KEYS:
        sources = [source for source in listed(getattr(settings, key)) if not source.startswith(EARLIER)]
        tasks += files.read_sources(sources, settings.check_media)
    rows = [[getattr(task, name) for name in TASK_FIELDS] for task in map(_strip_paths, tasks)]
    values = [[value for value in row if value] for row in rows]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]


def _strip_paths(task: Task) -> Task:
    def describe_files(locations: Sequence[str]) -> tuple[str, ...]:
        paths = [Path(location) for location in locations]
        return tuple(f"{path.name} {path.is_file() and path.stat().st_size}" for path in paths)

    return replace(task, images=describe_files(task.images), audio=describe_files(task.audio))


@functools.cache
def load_release_settings() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("settings-0.1.0.json").read_bytes()))


def _fill_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting of 0.1.0, in the form that `get_values` gives."""
    values = {key: stored.get(key, default) for key, default in load_release_settings()["defaults"].items()}
    for key in MAPPING_KEYS:
        prefix = f"{key}."
        values[key] = {name.removeprefix(prefix): value for name, value in stored.items() if name.startswith(prefix)}
    for key in HELPER_LIST_KEYS:
        values[key] = [{name: helper[name] for name in ("effort", "model") if helper[name]} for helper in values[key]]
    return values


def _get_untyped_values(recipe_name: str, stage_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a stage's values with no overrides, in 0.1.0 and now: the built-in recipe's, or else the defaults."""
    old_stages = load_release_settings()["recipes"].get(recipe_name, {})
    path = RECIPES / f"{recipe_name}.yaml"
    if stage_name in old_stages and path.is_file():
        for stage in load_recipe(str(path)).stages:
            if stage.name == stage_name:
                return _fill_defaults(old_stages[stage_name]), get_values(stage.settings, get_defaults())
    return _fill_defaults({}), get_defaults()
