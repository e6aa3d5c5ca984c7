"""What the runner sends to MLflow about a stage: its own settings, its datasets and its headline scores."""

from collections.abc import Collection

from farseek.config.data import PIPELINES
from farseek.config.fingerprint import get_defaults, get_values
from farseek.config.loading import Stage
from farseek.config.settings import Settings, listed
from farseek.stages.fingerprint import Fingerprint
from farseek.stages.job import Outcome
from farseek.tasks.split_files import resolve_split_file
from farseek.tracking import Run

DATASET_CONTEXTS = {
    "tasks": "training",
    "dev_tasks": "validation",
    "test_tasks": "evaluation",
    "library": "library",
    **dict.fromkeys(("images", "regions.coco", "audio.clips", "audio.news", "trajectories.mix"), "source"),
}
_SAMPLER_KEYS = ("device", "samplers", "sampling.engine", "sampling.gpus", "sampling.vllm")
_LEARNER_KEYS = (
    *("device", "learners", "zero", "offload", "micro_batch_tokens", "recompute"),
    *("checkpoint_every", "validate_every", "dev_tasks"),
)
# They do not affect a result, but explain a run's speed and cost.
EXECUTION_KEYS = {
    "sft": _LEARNER_KEYS,
    "grpo": (*_LEARNER_KEYS, *_SAMPLER_KEYS, "rollout_actors", "colocate", "broadcast"),
    "merge": _SAMPLER_KEYS,
    "eval": (*_SAMPLER_KEYS, "concurrency", "eval.timeout"),
    **dict.fromkeys(PIPELINES, ("workers", "concurrency", "max_calls")),
}


def log_stage_inputs(run: Run, kind: str, settings: Settings, fingerprint: Fingerprint) -> None:
    input_keys = [key for key in fingerprint.inputs if key in get_defaults()]
    named_values = get_values(settings, ["out", *input_keys, *EXECUTION_KEYS.get(kind, ())])
    values = named_values | fingerprint.settings
    run.log_settings({key: value for key, value in values.items() if value is not None})
    for key, context in DATASET_CONTEXTS.items():
        if key in fingerprint.inputs and named_values[key]:
            sources = [resolve_split_file(source, key) for source in listed(named_values[key])]
            run.log_dataset(key, ", ".join(sources), fingerprint.inputs[key], context)


def log_stage_scores(run: Run, stage: Stage, outcome: Outcome, model_names: Collection[str]) -> None:
    """Log each model's first metric. An evaluation alone labels its model by path, so the stage's name is used."""
    for label, metrics in outcome.scores.items():
        name = stage.name if stage.kind == "eval" and label not in model_names else label
        run.log_metrics({f"{metric}/{name}": metrics[metric] for metric in list(metrics)[:1]})
