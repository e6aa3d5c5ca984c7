"""Models that come with a PEFT adapter. Each is merged into its base once, and then loads like any other model."""

import contextlib
import logging
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from farseek.errors import InputError
from farseek.files import atomically, home
from farseek.models.hub import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    NO_CODE,
    copy_description,
    find_adapter,
    find_base_model,
    list_model_files,
    model_config,
    model_folder,
)

log = logging.getLogger(__name__)


def resolve_model_directory(name: str | Path) -> Path:
    """Return a directory with the model's full weights: its own, or a cached copy with its adapter merged in."""
    directory = model_folder(name)
    adapter = find_adapter(directory)
    if adapter is None:
        return directory
    if not (adapter / ADAPTER_WEIGHTS).is_file():
        raise InputError(f"the adapter {adapter} has no {ADAPTER_WEIGHTS}; weights in other formats are not loaded")
    base_model = find_base_model(directory)
    base = model_folder(base_model) if base_model else directory
    return _get_or_merge(base, adapter, directory)


def _get_or_merge(base: Path, adapter: Path, directory: Path) -> Path:
    from filelock import FileLock

    from farseek.utils.file_hashes import hash_files
    from farseek.utils.hashing import stable_key

    files = [*list_model_files(base), *list_model_files(adapter), *list_model_files(directory)]
    key = stable_key([[path.name for path in files], hash_files(files)])
    merged = home() / "models" / f"merged-{key[:16]}"
    merged.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(merged.with_suffix(".lock")):  # learners and samplers ask at the same time
        if not merged.exists():
            log.info("Merging the adapter %s into its base model, in %s", adapter, merged)
            # Saving imports DeepSpeed, which logs to standard output, where commands print their results.
            with atomically(merged) as draft, contextlib.redirect_stdout(sys.stderr):
                _write_merged_model(base, adapter, directory, draft)
    return merged


def _write_merged_model(base: Path, adapter: Path, directory: Path, output_directory: Path) -> None:
    from farseek.models.experts import as_saved

    model = _merge_adapter(_load_base_model(base), adapter)
    if _has_vision(base):  # vLLM reads Qwen3-VL's experts only in the published orientation
        for name, weight in model.named_parameters():
            weight.data = as_saved(name, weight.data).contiguous()
    model.save_pretrained(output_directory)
    # The tokenizer, processor and farseek.json that were saved with the adapter override those of its base.
    for source in (base, directory):
        copy_description(source, output_directory)
    shutil.copyfile(base / "config.json", output_directory / "config.json")


def _has_vision(model: Path) -> bool:
    return "vision_config" in model_config(model)


def _load_base_model(base: Path) -> Any:
    import transformers
    from safetensors import SafetensorError

    loader = transformers.AutoModelForImageTextToText if _has_vision(base) else transformers.AutoModelForCausalLM
    # transformers would itself apply an adapter that is beside the weights, so it gets links to the other files.
    with tempfile.TemporaryDirectory() as links:
        for path in list_model_files(base):
            if path.name not in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
                Path(links, path.name).symlink_to(path)
        try:
            model, loading = loader.from_pretrained(
                links, dtype="auto", use_safetensors=True, output_loading_info=True, **NO_CODE
            )
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(f"the adapter's base model {base} does not load: {error}") from error
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{base} lacks {len(missing)} weights, such as {missing[0]}")
    return model


def _merge_adapter(model: Any, adapter: Path) -> Any:
    import peft
    from safetensors import SafetensorError

    try:
        config = peft.PeftConfig.from_pretrained(adapter)
        if config.is_prompt_learning:
            raise InputError(f"the adapter {adapter} is a {config.peft_type.value} prompt, which has no merged form")
        config.megatron_config = None  # PEFT would import the module that the file names
        adapted = peft.PeftModel(model, config)
        renames = getattr(model, "_checkpoint_conversion_mapping", None)
        loading = adapted.load_adapter(str(adapter), "default", torch_device="cpu", key_mapping=renames)
        # PEFT skips such weights, which would leave the base model's behavior.
        if unmatched := sorted([*loading.missing_keys, *loading.unexpected_keys]):
            raise InputError(
                f"the adapter {adapter} does not fit its base model: {len(unmatched)} weights are missing or "
                f"unexpected, such as {unmatched[0]}"
            )
        return adapted.merge_and_unload(safe_merge=True)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter {adapter} does not load onto its base model: {cause}") from error
