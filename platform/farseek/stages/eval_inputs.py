"""The inputs that all episodes of an evaluation share: its models, libraries and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farseek import settling, storage
from farseek.config.fingerprint import find_changed_keys, select_settings
from farseek.config.settings import Settings
from farseek.errors import InputError, without_passwords
from farseek.evaluation.results import Results
from farseek.files import read_record, write_record
from farseek.stages.identity import hash_model, hash_sources

FILE = "results/subject.json"
VERSION = 2


def resolve_local_models(settings: Settings) -> tuple[Settings, dict[str, str]]:
    """Return the settings with the searcher's stored defaults, and the models that farseek hosts, by settings key."""
    scores_answers = settings.eval.scores == "answers"
    models = {}
    # Beside a reasoner, a searcher that was not named loads only if it is called, as in `ask`.
    if settings.agent != "reasoner" and not settings.searcher.base_url and (settings.model or not scores_answers):
        settings = settling.as_hosted(settings)
        models["model"] = settings.model or ""
    if scores_answers and settling.reasoner_is_local(settings):
        models["reasoner.model"] = settings.reasoner.model or ""
    return settings, models


def pin_inputs(directory: Path, settings: Settings) -> list[str]:
    """Record the inputs of the evaluation in `directory`, or refuse them if its episodes had others.

    Returns the names of the inputs whose content format version 1 did not record, and so cannot be verified.
    """
    resolved, models = resolve_local_models(settings)
    contents = _hash_contents(resolved, models)
    values = select_settings("eval", resolved)
    if resolved.searcher.base_url:
        values["model"] = without_passwords(resolved.model or resolved.searcher.base_url)
    values = {key: value for key, value in values.items() if key not in models}

    stored = _read_inputs(directory)
    has_episodes = any(not result.error or result.ungraded for result in Results(directory).read_all())
    if has_episodes and (difference := _find_difference(stored, settings, contents, values)):
        raise InputError(f"{storage.name_of(directory)} holds results {difference}; restore it, or set another `out`")
    record = {"contents": contents, "settings": values, "version_1_tasks": sorted(read_version_1_task_ids(directory))}
    write_record(directory / FILE, VERSION, record)
    return sorted({"model" if key in models else key for key in contents})


def read_version_1_task_ids(directory: Path) -> set[str]:
    """The tasks for which `directory` had results in format version 1, whether or not they have been migrated."""
    stored = _read_inputs(directory)
    if "version_1_tasks" in stored:
        return set(stored["version_1_tasks"])
    return {result.id for result in Results(directory).read_all() if not result.task_hash}


def _read_inputs(directory: Path) -> dict[str, Any]:
    return read_record(directory / FILE, VERSION) if (directory / FILE).exists() else {}


def _hash_contents(settings: Settings, models: Mapping[str, str]) -> dict[str, str]:
    """Return a digest for each settings key that names files."""
    contents = {key: hash_model(model) for key, model in models.items()}
    return contents if settings.eval.scores == "boxes" else contents | hash_sources(settings)


def _find_difference(
    stored: Mapping[str, Any], settings: Settings, contents: Mapping[str, str], values: Mapping[str, Any]
) -> str | None:
    """Describe the first input that differs from the `stored` record."""
    if not stored:
        return f"whose inputs are unknown, since {FILE} is missing"
    if "contents" not in stored:
        return None if stored == _describe_version_1_models(settings) else "of another model, or of other weights"
    for key in sorted(stored["contents"].keys() | contents.keys()):
        if stored["contents"].get(key) != contents.get(key):
            return f"for which `{key}` had other content"
    for key in find_changed_keys(stored["settings"], values):
        return f"for which `{key}` was {stored['settings'].get(key, 'the default')}, not {values[key]}"
    return None


def _describe_version_1_models(settings: Settings) -> dict[str, Any]:
    """Version 1 identified a model by its name, and by the size and modification time of its weights."""
    models = {"model": settings.model or settings.searcher.base_url, "reasoner": settings.reasoner.model}
    weights = []
    for model in filter(None, models.values()):
        files = storage.listing(storage.local_copy(model) if storage.is_remote(model) else Path(model))
        stamps = [stamp for name, stamp in sorted(files.items()) if name.endswith(".safetensors")]
        weights += [[stamp.bytes, int(stamp.changed)] for stamp in stamps]
    return {**models, "weights": weights}
