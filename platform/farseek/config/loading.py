"""From YAML and `key=value` overrides to validated settings and recipes."""

import difflib
import functools
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from farseek import storage
from farseek.config.data import PIPELINES
from farseek.config.settings import Settings
from farseek.config.yaml_values import parse_yaml, resolve_scalars
from farseek.errors import InputError
from farseek.files import home

STAGE_KINDS = ("data", *PIPELINES, "sft", "grpo", "merge", "eval", "register", "serve")
EARLIER = "stage:"  # as a model or as tasks, `stage:NAME` is what that stage made
# Inside the package in a wheel, and at the top of a checkout.
_PACKAGED = Path(__file__).parents[1] / "recipes"
RECIPES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "configs"


@dataclass(frozen=True)
class Stage:
    name: str
    kind: str
    settings: Settings


@dataclass(frozen=True)
class Recipe:
    name: str
    out: Path
    stages: list[Stage]

    def folder(self, stage: str) -> Path:
        return self.out / stage if len(self.stages) > 1 else self.out


def load_settings(overrides: Sequence[str] = (), file: str | None = None) -> Settings:
    layers = [_read_yaml(Path(file))] if file else []
    return validate(_merged(*layers, _parse(overrides)), file)


def settings_from(values: Mapping[str, Any]) -> Settings:
    """Keys may be nested or dotted, and values typed or as they are written on a command line."""
    return validate(_nested(dotted(values)))


def load_recipe(recipe: str, overrides: Sequence[str] = ()) -> Recipe:
    """Later wins: the file's top level, the file's stage, `key=value`, then `stages.NAME.key=value`."""
    path = Path(recipe) if Path(recipe).is_file() else RECIPES / f"{recipe}.yaml"
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in RECIPES.glob("*.yaml")))
        raise InputError(f"there is no recipe file {recipe}; the built-in recipes are {known}")
    written, given = _read_yaml(path), _parse(overrides)
    stages, changes = written.pop("stages", None), given.pop("stages", {})
    if not stages or not isinstance(stages, dict) or not isinstance(changes, dict):
        raise InputError(f"{recipe}: `stages` must map each stage's name to its settings")
    if unknown := set(changes) - set(stages):
        raise InputError(f"{recipe} has no stage {unknown.pop()}; it has {', '.join(stages)}")
    out = output_folder(validate(_merged(written, given), recipe).out, path.stem)
    loaded = []
    for name, own in stages.items():
        where = f"{recipe}, stage {name}"
        if any(isinstance(layer, dict) and "out" in layer for layer in (own, changes.get(name))):
            raise InputError(f"{where}: `out` is set for the whole recipe, and each stage gets a folder there")
        if not re.fullmatch(r"[\w-]+", str(name)) or not isinstance(own or {}, dict):
            raise InputError(f"{where}: a stage is a plain name followed by its settings")
        values = _merged(written, own or {}, given, changes.get(name, {}))
        if (kind := values.pop("kind", name)) not in STAGE_KINDS:
            raise InputError(f"{where}: set `kind` to one of {', '.join(STAGE_KINDS)}")
        loaded.append(Stage(str(name), kind, validate(values, where)))
    return Recipe(path.stem, out, loaded)


def output_folder(out: str | None, name: str) -> Path:
    """A Ray job's working directory is a temporary copy, so there a relative path starts from farseek's home."""
    if storage.is_remote(out):
        return storage.local_copy(out or "")
    if out and "://" in out:
        raise InputError("setting out: it must be a folder, or s3://BUCKET/FOLDER")
    start = home() if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else Path.cwd()
    return start / os.path.expanduser(out or f"runs/{name}")  # noqa: PTH111  (pathlib raises for an unknown user)


def validate(values: dict[str, Any], where: str | None = None) -> Settings:
    try:
        return Settings.model_validate(resolve_scalars(values, Settings))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            near = difflib.get_close_matches(key, fields(), 1) or [k for k in fields() if k.endswith(f".{key}")]
            message = f"unknown setting {key}" + (f"; did you mean {near[0]}?" if near else "")
        else:
            message = f"setting {key}: {problem['msg'].removeprefix('Value error, ')}"
        raise InputError(f"{where}: {message}" if where else message) from None


@functools.cache
def fields(section: type[BaseModel] = Settings, prefix: str = "") -> dict[str, Any]:
    """Every setting by its dotted key."""
    found: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        kind: Any = field.annotation
        nested = isinstance(kind, type) and issubclass(kind, BaseModel)
        found |= fields(kind, f"{prefix}{name}.") if nested else {prefix + name: field}
    return found


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _parse(overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        if "=" not in override:
            raise InputError(f"expected key=value, not {override!r}")
    return _nested(dict(override.split("=", 1) for override in overrides))


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    layers = []
    for key, given in flat.items():
        value = _value(_remove_stage_prefix(key), given) if isinstance(given, str) else given
        layers.append(_nest_value(key, value))
    return _merged(*layers)


def _nest_value(key: str, value: Any) -> dict[str, Any]:
    name, dot, remainder = key.partition(".")
    return {name: _nest_value(remainder, value) if dot else value}


def _remove_stage_prefix(key: str) -> str:
    return re.sub(r"^stages\.[^.]+\.", "", key)


def _expand_dotted_keys(values: dict[str, Any], path: Path, prefix: str = "") -> dict[str, Any]:
    """`lora.rank: 16` as `lora: {rank: 16}`. The keys inside one setting's own mapping stay as they are."""
    expanded: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and _remove_stage_prefix(prefix + key) not in fields():
            value = _expand_dotted_keys(value, path, f"{prefix}{key}.")
        layer = _nest_value(key, value)
        for old_key, new_key in itertools.product(dotted(expanded), dotted(layer)):
            if f"{old_key}.".startswith(f"{new_key}.") or new_key.startswith(f"{old_key}."):
                repeated_key = prefix + min(old_key, new_key)
                raise InputError(f"{path}: {repeated_key} is set twice, as a dotted and as a nested key")
        expanded = _merged(expanded, layer)
    return expanded


def _value(key: str, text: str) -> Any:
    """Prompts and names are taken as typed: YAML would read `{description}` as a map and `007` as 7."""
    kind = fields()[key].annotation if key in fields() else None
    is_text = kind is str or any(str in (arg, *get_args(arg)[:1]) for arg in get_args(kind))
    is_list = "list[" in str(kind) and text.startswith("[")
    if is_text and text != "null" and not is_list and get_origin(kind) is not dict:
        return text
    try:
        return parse_yaml(text)
    except ValueError:
        raise InputError(f"setting {key}: the value is not valid YAML") from None


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = parse_yaml(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise InputError(f"{path} must map settings to their values")
    return _expand_dotted_keys(values, path)


def _merged(*layers: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, dict):
            raise InputError("a stage's settings are given one by one, as stages.NAME.key=value")
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged(merged[key], value) if both else value
    return merged
