"""Which models can be merged, as far as their configs tell."""

from pathlib import Path
from typing import Any

from farseek.errors import InputError
from farseek.models.hub import model_config

# Each vision model's type, and the type of the text model inside it.
SIBLINGS = {
    "idefics3": "llama",
    "smolvlm": "llama",
    "qwen2_5_vl": "qwen2",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
}
# Rotary settings and context lengths differ between true siblings, so they are not among these.
STRUCTURE = [
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "hidden_act",
    "intermediate_size",
    "moe_intermediate_size",
    "num_experts",
]
SQUARE_EXPERTS = (
    "the expert matrices are square (hidden_size is once or twice moe_intermediate_size), so nothing tells "
    "which way round they are stored, and transformers and vLLM would read the result in opposite ways"
)


def check_pair(vision: str | Path, text: str | Path) -> None:
    """Refuse a pair whose configs rule out a merge. No weights are downloaded or read."""
    vision_config, text_config = model_config(vision), model_config(text)
    for name, config in (vision, vision_config), (text, text_config):
        if config.get("quantization_config"):
            raise InputError(f"{name} is quantised; merge the full-precision model, then quantise the result")
    if obstacle := _wrong_types(vision_config, text_config) or _wrong_structure(vision_config, text_config):
        raise InputError(f"cannot merge {text} into {vision}: {obstacle}")


def _wrong_types(vision: dict[str, Any], text: dict[str, Any]) -> str | None:
    vision_type, text_type = vision.get("model_type"), text.get("model_type")
    if vision_type in SIBLINGS.values() and text_type in SIBLINGS:
        return "the arguments are swapped; give the vision model first"
    if vision_type not in SIBLINGS:
        return f"the vision model's type is {vision_type}, and must be one of {', '.join(SIBLINGS)}"
    if text_type != SIBLINGS[vision_type]:
        return f"{vision_type} needs a text model of type {SIBLINGS[vision_type]}, not {text_type}"
    return None


def _wrong_structure(vision: dict[str, Any], text: dict[str, Any]) -> str | None:
    ours, theirs = _structure(vision), _structure(text)
    # A config may leave out a default value. The tensors' shapes then settle it.
    if differences := [
        f"{key} is {value} in the vision model and {theirs[key]} in the text model"
        for key, value in ours.items()
        if theirs.get(key, value) != value
    ]:
        return "; ".join(differences)
    width = ours.get("moe_intermediate_size")
    return SQUARE_EXPERTS if width and ours.get("hidden_size") in (width, 2 * width) else None


def _structure(config: dict[str, Any]) -> dict[str, Any]:
    language = config.get("text_config") or config  # Qwen2.5-VL's published configs are flat
    language = {"num_experts": language.get("num_local_experts"), **language}
    if language["num_experts"]:
        language.pop("intermediate_size", None)  # unused when every layer has experts
    return {key: language[key] for key in STRUCTURE if language.get(key) is not None}
