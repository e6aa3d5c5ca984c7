"""The prompts and limits that a model was trained with travel with it, so that it is served as it was trained."""

from pathlib import Path
from typing import Any

from farseek.agents.protocol import build_system_prompt
from farseek.agents.searcher import with_prompts
from farseek.config.loading import validate
from farseek.config.settings import ReasonerSettings, SearcherSettings, Settings
from farseek.errors import InputError
from farseek.files import read_record, write_record
from farseek.models.hub import HABITS, find_model_file
from farseek.models.templates import read_tools_prompt
from farseek.types import LATEST_PROMPT_VERSION, Task

VERSION = 2  # 2 added prompt_version
# Nothing else is read, so a downloaded model can never choose an endpoint or a key.
KEYS = {
    *("max_turns", "max_pixels", "system_prompt", "user_prompt", "crop_prompt", "last_crop_prompt"),
    *("tiles", "keep", "memory", "uses_searcher", "max_new_tokens", "tools_prompt"),
}
CONTEXT_KEYS = {"system_prompt", "keep", "memory"}  # these shape what a teacher was shown


def write_habits(folder: Path, settings: Settings) -> None:
    """`folder` may hold those of the model that training started from."""
    record = _read_habits(folder / HABITS) if (folder / HABITS).exists() else {}
    record["prompt_version"] = (settings.reasoner if settings.agent == "reasoner" else settings.searcher).prompt_version
    if settings.agent != "reasoner":
        record["searcher"] = with_prompts(settings.searcher).model_dump(include=KEYS)
    if settings.agent == "reasoner" or settings.teach_reasoner:
        record["reasoner"] = settings.reasoner.model_dump(include=KEYS, exclude_none=True)
    write_record(folder / HABITS, VERSION, record)


def as_taught(given: ReasonerSettings, task: Task) -> ReasonerSettings:
    """The settings that the user gave, and for the rest, those that a task's trajectory was collected with."""
    match task.about:
        case {"context": dict(stored)}:
            return _filled(given, _select_known(stored), f"task {task.id}")
    return given


def as_trained[Role: (SearcherSettings, ReasonerSettings)](given: Role, model: str) -> Role:
    """The settings that the user gave, and for the rest, those that `model` was trained with."""
    stored = {}
    if path := find_model_file(model, HABITS):
        record = _read_habits(path)
        stored = _select_known(record.get(_role(given), {})) | {"prompt_version": record["prompt_version"]}
    resolved = _filled(given, stored, f"{model}/{HABITS}")
    return _with_template_prompts(resolved, model)


def get_tools_prompt(model: str | Path, prompt_version: int) -> str | None:
    """Return the chat template's wording for tools, or None for farseek's own, which version 1 always uses."""
    return read_tools_prompt(model) if prompt_version > 1 else None


def _with_template_prompts[Role: (SearcherSettings, ReasonerSettings)](settings: Role, model: str) -> Role:
    tools_prompt = get_tools_prompt(model, settings.prompt_version)
    if tools_prompt is None:
        return settings
    if isinstance(settings, ReasonerSettings):
        return settings.model_copy(update={"tools_prompt": settings.tools_prompt or tools_prompt})
    if settings.system_prompt is not None:
        return settings
    return settings.model_copy(update={"system_prompt": build_system_prompt(settings.prompt_version, tools_prompt)})


def _select_known(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if key in KEYS}


def _role[Role: (SearcherSettings, ReasonerSettings)](given: Role) -> str:
    return "searcher" if isinstance(given, SearcherSettings) else "reasoner"


def _filled[Role: (SearcherSettings, ReasonerSettings)](given: Role, stored: dict[str, Any], where: str) -> Role:
    values = stored | given.model_dump(exclude_unset=True)
    return getattr(validate({_role(given): values}, where), _role(given))


def _read_habits(path: Path) -> dict[str, Any]:
    record = {"prompt_version": 1} | read_record(path, VERSION)  # format version 1 has no such key
    if record["prompt_version"] not in range(1, LATEST_PROMPT_VERSION + 1):
        raise InputError(
            f"{path} has prompt version {record['prompt_version']}; "
            f"this farseek writes prompts up to version {LATEST_PROMPT_VERSION}. Upgrade it."
        )
    return record
