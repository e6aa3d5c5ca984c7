"""Which settings affect the result of each kind of stage.

Every key is in exactly one class: INPUT_KEYS, ITEM_COUNT_KEYS, OPERATIONAL_KEYS, or one or more of GROUPS.
"""

import functools
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel

from farseek.config.data import PIPELINES
from farseek.config.loading import fields
from farseek.config.settings import Settings

# Locations. `stages.identity` hashes the content that they name.
INPUT_KEYS = (
    *("model", "text_model", "tasks", "dev_tasks", "test_tasks", "library", "images"),
    *("regions.coco", "audio.clips", "audio.news", "trajectories.mix", "web.replay"),
)
# How many items or episodes a stage has. They do not affect any one of them.
ITEM_COUNT_KEYS = ("limit", "eval.trials")
# Where and how fast the work runs, and what is logged. A run may resume with other values.
OPERATIONAL_KEYS = (
    *("out", "check_media", "checkpoint_every", "validate_every", "max_calls", "workers", "concurrency"),
    *("device", "learners", "samplers", "rollout_actors", "colocate", "broadcast", "zero", "offload"),
    *("micro_batch_tokens", "recompute", "sampling.engine", "sampling.gpus", "sampling.vllm"),
    *("reward_timeout", "reasoner.max_failures", "eval.timeout", "eval.reveal"),
    *("*.base_url", "*.api_key_env", "*.api", "serve.*", "index.*"),
    *("web.reader_url", "web.contact", "web.hosts", "web.proxy", "web.per_second", "web.timeout", "web.attempts"),
    *("web.cache_hours", "web.record", "web.retry_failed"),
    "searcher.prompts_file",  # validation copies its content into the prompts
)
GROUPS: dict[str, tuple[str, ...]] = {
    "seed": ("seed",),
    "split": ("holdout",),
    "agent": ("agent",),
    "local_model": ("dtype", "families", "sampling.context"),
    "optimizer": ("steps", "epochs", "batch", "per_image", "lr", "warmup", "decay", "max_grad_norm", "lora.*"),
    "searcher_training": ("teach_reasoner",),
    "grpo": ("group", "kl", "clip", "reward", "max_lag", "sampling.temperature"),
    "searcher_reward": ("gates.*", "in_loop_share"),
    "in_loop": ("in_loop_baseline",),
    "merge": ("text_weights", "merge_promotion"),
    "eval": ("eval.scores",),
    "ablation": ("eval.oracle", "eval.entity"),
    "register": ("name",),
    "searcher": ("searcher.*",),
    "searcher_sampling": ("sampling.max_new_tokens", "sampling.ignore_eos"),
    "reasoner": ("reasoner.*",),
    # What SFT shows the model in the reasoner's role, and stores in its farseek.json.
    "reasoner_training": (
        *("reasoner.max_turns", "reasoner.max_pixels", "reasoner.max_new_tokens", "reasoner.system_prompt"),
        *("reasoner.keep", "reasoner.memory", "reasoner.uses_searcher", "reasoner.prompt_version"),
        "reasoner.tools_prompt",
    ),
    "video_frames": ("tools.frame_pixels",),
    "tool_selection": ("tools.extra", "tools.only", "tools.budgets"),
    "tools": ("tools.*",),
    "web": ("web.search", "web.search_url", "web.reader", "web.upload_images", "web.video_sites", "web.megabytes"),
    "judge": ("judge.*", "judges"),
    "summariser": ("summariser.*",),
    "listener": ("listener.*",),
    "writer": ("writer.*",),
    "solvers": ("solvers",),
    "posters": ("posters.*",),
    "collage": ("collage.*",),
    "regions": ("regions.*", "searcher.tiles", "searcher.max_pixels"),
    "questions": ("questions.*", "regions.detector", "regions.threshold"),
    "multihop": ("multihop.*",),
    "audio": ("audio.*",),
    "trajectories": ("trajectories.*",),
}
SEARCH_PIPELINES = ("multihop", "audio", "trajectories")
DEFAULT_LEARNING_RATES = {"sft": 1e-5, "grpo": 1e-6}
LORA_LEARNING_RATE_FACTOR = 10
SFT_TASKS_PER_IMAGE = 8  # enough to share most of an image's cost, few enough to keep batches mixed

_SEARCHER = {"searcher", "searcher_sampling", "local_model"}
_SEARCH_TOOLS = {"tools", "web", "summariser", "listener"}


def select_settings(kind: str, settings: Settings) -> dict[str, Any]:
    """Return the values that affect a stage of `kind`, as JSON values by dotted key.

    `settings` must already hold the model's stored defaults and the agent. Locations and item counts are excluded.
    """
    groups = select_groups(kind, settings)
    selected: dict[str, Any] = {}
    if "web" in groups:
        selected["web.is_enabled"] = settings.web.is_enabled
        if settings.library and not settings.web.is_enabled:  # without a library, a search key can enable it
            groups.remove("web")
    keys = _expand_patterns(tuple(pattern for group in sorted(groups) for pattern in GROUPS[group]))
    selected |= get_values(settings, keys)
    if "optimizer" in groups:
        selected |= _resolve_optimizer_settings(kind, settings)
    return selected


def select_groups(kind: str, settings: Settings) -> set[str]:
    """Return the names of the GROUPS that a stage of `kind` uses with these settings."""
    if kind in PIPELINES:
        return _select_pipeline_groups(kind, settings)
    is_reasoner = settings.agent == "reasoner"
    policy = {"reasoner", "local_model", "judge", *_SEARCH_TOOLS} if is_reasoner else _SEARCHER
    match kind:
        case "data":
            return {"seed", "split" if settings.tasks else "posters"}
        case "sft" | "grpo":
            return _select_training_groups(kind, settings, policy)
        case "merge":
            return {"seed", "agent", "merge", *policy}
        case "eval":
            return _select_eval_groups(settings)
        case "serve":
            return set(_SEARCHER)
        case "register":
            return {"register"}
    raise ValueError(f"unknown stage kind {kind!r}")


def get_values(settings: Settings, keys: Iterable[str]) -> dict[str, Any]:
    """Return the JSON value of each dotted key."""
    return {key: _to_json(functools.reduce(getattr, key.split("."), settings)) for key in keys}


@functools.cache
def get_defaults() -> dict[str, Any]:
    return get_values(Settings(), fields())


def find_changed_keys(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Compare two results of `select_settings`. A key that `stored` predates counts as having had its default."""
    defaults = get_defaults()
    return [key for key, value in current.items() if stored.get(key, defaults.get(key, value)) != value]


def resolve_learning_rate(kind: str, settings: Settings) -> float:
    if settings.lr is not None:
        return settings.lr
    return DEFAULT_LEARNING_RATES[kind] * (LORA_LEARNING_RATE_FACTOR if settings.lora.rank else 1)


def resolve_tasks_per_image(kind: str, settings: Settings) -> int:
    return settings.per_image or (SFT_TASKS_PER_IMAGE if kind == "sft" and settings.agent != "reasoner" else 1)


def matches_any(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _select_training_groups(kind: str, settings: Settings, policy: set[str]) -> set[str]:
    groups = {"seed", "agent", "optimizer", "local_model"}
    if kind == "grpo":
        groups |= {"grpo", *policy}
    if settings.agent == "reasoner":
        return groups | {"reasoner_training", "video_frames"}
    groups |= {"searcher", "searcher_training"}
    if settings.teach_reasoner:
        groups.add("reasoner_training")
    if kind == "grpo":
        groups.add("searcher_reward")
        if settings.reasoner.model and settings.in_loop_share != 0:
            groups |= {"in_loop", "reasoner", "judge", "tool_selection"}
    return groups


def _select_eval_groups(settings: Settings) -> set[str]:
    groups = {"seed", "agent", "eval"}
    if settings.eval.scores == "boxes":
        return groups | _SEARCHER
    groups |= {"ablation", "reasoner", "judge", "local_model", *_SEARCH_TOOLS}
    if settings.agent != "reasoner" and (settings.reasoner.uses_searcher or settings.eval.scores is None):
        groups |= _SEARCHER
    return groups


def _select_pipeline_groups(kind: str, settings: Settings) -> set[str]:
    groups = {"seed", kind, "reasoner"}
    if kind != "trajectories":  # it holds nothing out, and writes no text of its own
        groups |= {"split", "writer"}
    if kind != "regions":  # it has no question to solve or to grade
        groups |= {"solvers", "judge"}
    if kind in SEARCH_PIPELINES:
        groups |= _SEARCH_TOOLS
    if settings.reasoner.model and not settings.reasoner.base_url:
        groups.add("local_model")
    return groups


def _resolve_optimizer_settings(kind: str, settings: Settings) -> dict[str, Any]:
    """Typing the value that an unset key implies is no change, and neither is a value that nothing reads."""
    rank = settings.lora.rank
    return {
        "lr": float(f"{resolve_learning_rate(kind, settings):.12g}"),  # 1e-6 * 10 is not the float 1e-5
        "per_image": resolve_tasks_per_image(kind, settings),
        "epochs": None if settings.steps else settings.epochs,
        "lora.alpha": float(settings.lora.alpha or 2 * rank) if rank else None,
    }


@functools.cache
def _expand_patterns(patterns: tuple[str, ...]) -> list[str]:
    excluded = (*INPUT_KEYS, *ITEM_COUNT_KEYS, *OPERATIONAL_KEYS)
    return [key for key in fields() if matches_any(key, patterns) and not matches_any(key, excluded)]


def _to_json(value: Any) -> Any:
    if isinstance(value, BaseModel):  # one of `solvers` or `judges`
        values = value.model_dump(mode="json", exclude_defaults=True)
        return {name: item for name, item in values.items() if not matches_any(f"helper.{name}", OPERATIONAL_KEYS)}
    return [_to_json(item) for item in value] if isinstance(value, list) else value
