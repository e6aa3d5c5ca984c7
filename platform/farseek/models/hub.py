"""Finding a model's files."""

import contextlib
import functools
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from farseek import storage
from farseek.errors import InputError
from farseek.files import home
from farseek.utils.hashing import stable_key

HABITS = "farseek.json"
MERGE, MERGE_VERSION = "merge.json", 1
LENT = ".models"  # in an `out` on S3, while the run lasts
# Safetensors only: other weight formats are pickles, which can run code.
FILES = ["*.json", "*.txt", "*.jinja", "*.model", "*.safetensors"]
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
# What is downloaded to resolve settings, before the weights are needed.
_SMALL_FILES = ["config.json", ADAPTER_CONFIG, HABITS, "training_images.json", *TEMPLATE_FILES]
_TRAINER_CHECKPOINT = "checkpoint-"  # subdirectories in which transformers' Trainer keeps earlier steps
# Left unset, transformers offers to run a model's own code, and asks on standard input.
NO_CODE = {"trust_remote_code": False}


def model_folder(name: str | Path, weights: bool = True) -> Path:
    """The folder of a model given as a folder, a hub name or an address on S3, downloading it if need be."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = (_fetch if storage.is_remote(str(name)) else _download)(str(name), weights)
    if not (folder / "config.json").is_file() and not (folder / ADAPTER_CONFIG).is_file():
        raise InputError(f"{name} is not a model: it has no config.json")
    return folder.absolute()


def model_config(name: str | Path) -> dict[str, Any]:
    path = find_model_file(name, "config.json")
    assert path, "model_folder accepts only a directory with a config, or an adapter whose base has one"
    return read_json_object(path)


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def find_model_file(name: str | Path, filename: str) -> Path | None:
    """Return a small file of the model, or of its base if the model is only an adapter. No weights are downloaded."""
    directory = model_folder(name, weights=False)
    if (directory / filename).is_file():
        return directory / filename
    base_model = None if (directory / "config.json").is_file() else find_base_model(directory)
    return find_model_file(base_model, filename) if base_model else None


def find_adapter(directory: Path) -> Path | None:
    """Return the directory of the model's PEFT adapter: `directory` itself, or one subdirectory."""
    if (directory / ADAPTER_CONFIG).is_file():
        return directory
    configs = sorted(directory.glob(f"*/{ADAPTER_CONFIG}"))
    adapters = [path.parent for path in configs if not path.parent.name.startswith(_TRAINER_CHECKPOINT)]
    if len(adapters) > 1:
        names = ", ".join(adapter.name for adapter in adapters)
        raise InputError(f"{directory} has several adapters ({names}); set `model` to the directory of one")
    return adapters[0] if adapters else None


def find_base_model(directory: Path) -> str | None:
    """Return the name of the model that an adapter-only directory applies to, or None for any other directory."""
    weights = [path for path in directory.glob("*.safetensors") if path.name != ADAPTER_WEIGHTS]
    if weights or not (directory / ADAPTER_CONFIG).is_file():
        return None
    # verl writes the adapter inside its base model, whose name in the config is a path on the training machine.
    if (directory.parent / "config.json").is_file() and not directory.name.startswith(_TRAINER_CHECKPOINT):
        return str(directory.parent)
    base_model = read_json_object(directory / ADAPTER_CONFIG).get("base_model_name_or_path")
    if not base_model or not isinstance(base_model, str):
        raise InputError(f"{directory} is only an adapter; set base_model_name_or_path in its {ADAPTER_CONFIG}")
    try:
        base = model_folder(base_model, weights=False)
    except InputError as error:
        raise InputError(f"the base_model_name_or_path of the adapter {directory} does not open: {error}") from error
    if not (base / "config.json").is_file():
        raise InputError(f"the base_model_name_or_path of the adapter {directory} is itself only an adapter")
    return base_model


def list_model_files(directory: Path) -> list[Path]:
    """Return the top-level files that loading may read."""
    return sorted(path for path in directory.iterdir() if path.is_file() and is_model_file(path.name))


def copy_description(source: Path, target: Path) -> None:
    """Copy a model's config, tokeniser, processor and generation files, but not its weights."""
    for path in list_model_files(source):
        if not path.name.endswith((".safetensors", ".index.json", MERGE, ADAPTER_CONFIG)):
            shutil.copyfile(path, target / path.name)


def for_any_machine(model: str, out: str | None) -> str:
    """With `out` on S3 no folder is shared, so a model that is only on this machine is uploaded."""
    folder = Path(model)
    if not (out and storage.is_remote(out) and folder.is_dir()):
        return model
    if (url := storage.url_of(folder)) and storage.listing(folder):
        return url
    base_model = find_base_model(folder)
    if base_model and Path(base_model).expanduser().is_dir():
        raise InputError(
            f"`out` is on S3, so other machines cannot read {base_model}, the base of the adapter {model}; "
            "put the adapter in a subdirectory of its base, and set `model` to the base"
        )
    paths = sorted([*folder.glob("*"), *folder.glob("*/*")])
    files = [path for path in paths if is_model_file(str(path.relative_to(folder)))]
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    target = storage.local_copy(out) / LENT / stable_key(stamps)[:16]
    there = storage.listing(target)
    storage.push(folder, lambda name: is_model_file(name) and name not in there, target)
    return storage.url_of(target) or model


def is_model_file(name: str) -> bool:
    """Whether loading may read the file at this path, which is relative to the model's directory."""
    subdirectory, _, filename = name.rpartition("/")
    if not subdirectory:
        return any(map(Path(name).match, FILES))
    is_nested = "/" in subdirectory or subdirectory.startswith(_TRAINER_CHECKPOINT)
    return filename in (ADAPTER_CONFIG, ADAPTER_WEIGHTS) and not is_nested


@functools.cache
def _fetch(url: str, weights: bool) -> Path:
    def wanted(name: str) -> bool:
        return is_model_file(name) and (weights or not name.endswith(".safetensors"))

    # Never the local copy itself, where a run may have files that it has yet to upload.
    folder = home() / "models" / hashlib.sha256(url.encode()).hexdigest()[:16]
    names = storage.pull(storage.local_copy(url), wanted, folder)
    for path in [*folder.glob("*"), *folder.glob("*/*")]:
        name = str(path.relative_to(folder))
        if wanted(name) and name not in names:  # of another model that once had this address
            path.unlink(missing_ok=True)
    return folder


@functools.cache
def _download(name: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    files = FILES if weights else _SMALL_FILES
    try:
        with contextlib.nullcontext() if weights else disable_progress_bars():
            snapshot = Path(snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*"]))
            if weights and (adapter_files := _list_nested_adapter_files(name, snapshot.name)):
                snapshot_download(name, revision=snapshot.name, allow_patterns=adapter_files)
            return snapshot
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"model {name} is not a folder, and the hub did not give it: {cause}") from error


def _list_nested_adapter_files(name: str, revision: str) -> list[str]:
    """Read the repository's file list, which `snapshot_download` has cached."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        paths = [file.path for file in get_cached_repo_tree(name, revision=revision)]
    except errors.CachedRepoTreeNotFoundError:  # offline, so nothing more can be downloaded
        return []
    return [path for path in paths if "/" in path and is_model_file(path)]
