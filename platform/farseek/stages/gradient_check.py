"""Detects a GRPO run that has no policy gradient, and explains why.

The test is on advantages, not on `grad_norm`: with all advantages zero, rounding still gives the KL term a small
gradient. It reads the stage's metrics file, which a resumed run restores, so it covers the steps of earlier processes.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from statistics import fmean

from farseek import storage
from farseek.config.settings import Settings
from farseek.errors import FarseekError
from farseek.stages.job import METRICS, Job
from farseek.stages.resuming import CHECKPOINTS
from farseek.types import Stop

History = Sequence[Mapping[str, float]]  # the metrics of each step

log = logging.getLogger(__name__)


def check_gradient(job: Job, step: int, step_count: int) -> None:
    """Warn after steps 1, 2, 4, 8, ... while every advantage has been zero, and fail if that holds after the last."""
    is_last = step == step_count
    if not is_last and step.bit_count() != 1:
        return
    history = [json.loads(line) for line in (job.folder / METRICS).read_text().splitlines()]
    if any(_select_values(history, "nonzero_advantages/")):
        return
    explanation = explain_zero_advantages(history, job.settings)
    if not is_last:
        log.warning("%s has had no gradient up to step %d, and fails if none follows. %s", job.name, step, explanation)
    elif len(history) < step_count:
        log.warning(
            "%s had no gradient in the %d steps that %s holds. %s", job.name, len(history), METRICS, explanation
        )
    else:
        # They hold the starting weights, and would only keep the stage from being rerun with other settings.
        storage.remove(job.folder / CHECKPOINTS)
        raise FarseekError(
            f"{job.name} had no gradient in any of its {step_count} steps, so no model was saved. {explanation} "
            f"Sample episodes are in {job.folder / 'samples'}"
        )


def explain_zero_advantages(history: History, settings: Settings) -> str:
    """The rewards, the stop reasons, and the remedy for the most frequent stop reason."""
    rewarded_steps = [metrics for metrics in history if f"stop/{Stop.ANSWERED}" in metrics]
    if not rewarded_steps:
        return (
            "No episode was rewarded: the reasoner failed, or never described a region to the searcher. "
            "Check reasoner.model, or lower in_loop_share."
        )
    shares = {stop: fmean(metrics.get(f"stop/{stop}", 0.0) for metrics in rewarded_steps) for stop in Stop}
    stops = sorted((stop for stop in Stop if shares[stop]), key=lambda stop: -shares[stop])
    stop_reasons = ", ".join(f"{stop} {shares[stop]:.0%}" for stop in stops)
    rewards = _select_values(rewarded_steps, "reward/")
    cause = f"Rewards were equal in each group (mean {fmean(rewards):.2f})" if any(rewards) else "Every reward was 0"
    return f"{cause}. Stop reasons: {stop_reasons}. {_choose_remedy(stops[0], any(rewards), settings)}."


def _choose_remedy(stop: Stop, has_reward: bool, settings: Settings) -> str:
    agent = settings.agent or "searcher"
    run_sft = "run `farseek train sft` first, so that the model learns the reply format"
    if settings.reward != "paper":
        return f"Make the reward {settings.reward} return different values for the episodes of one prompt"
    match stop:
        case Stop.MALFORMED:
            return f"Check that {agent}.system_prompt describes the reply format, or {run_sft}"
        case Stop.TRUNCATED:
            return f"Raise {'reasoner' if agent == 'reasoner' else 'sampling'}.max_new_tokens, or {run_sft}"
        case Stop.OUT_OF_TURNS:
            return f"Raise {agent}.max_turns, or {run_sft}"
        case Stop.CONTEXT_FULL:
            return f"Raise sampling.context, or lower {agent}.max_pixels"
    vary_samples = "raise group or sampling.temperature, or use tasks that the model solves only some of the time"
    if agent == "reasoner":
        return f"Set judge.model if correct answers fail to match, {vary_samples}"
    if not has_reward:
        return (
            "The searches answered but failed a gate: set gates.require_crop=false if the model does not zoom, "
            f"raise gates.max_repeat_iou if it repeats a crop, or {run_sft}"
        )
    return f"Lower gates.min_coverage and gates.iou_floor so that a near miss earns reward, {vary_samples}"


def _select_values(history: History, prefix: str) -> list[float]:
    return [value for metrics in history for name, value in metrics.items() if name.startswith(prefix)]
