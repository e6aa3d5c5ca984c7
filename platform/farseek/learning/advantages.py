"""From rewards to advantages."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from farseek.types import Box, Inquiry, Search


@dataclass(frozen=True)
class Rollout:
    """A rewarded episode: one sequence to train on."""

    episode: Search | Inquiry
    reward: float
    in_loop: bool
    prompt: int  # which of the step's prompts it came from
    truth: Box | None = None


def normalise(rewards: Sequence[float]) -> list[float]:
    """(reward - mean) / std. `statistics` sums exactly, so equal rewards give exactly zero."""
    if len(rewards) < 2:
        return [0.0] * len(rewards)
    mean, std = statistics.mean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (std + 1e-6) for reward in rewards]


def advantages(rollouts: Sequence[Rollout], in_loop_baseline: Literal["step", "group", "none"]) -> list[float]:
    """Out-of-loop rollouts are compared within their group, and in-loop ones as `in_loop_baseline` says."""
    pools: dict[int | None, list[int]] = defaultdict(list)
    for index, rollout in enumerate(rollouts):
        if not rollout.in_loop or in_loop_baseline == "group":
            pools[rollout.prompt].append(index)
        elif in_loop_baseline == "step":
            pools[None].append(index)
    result = [rollout.reward for rollout in rollouts]
    for pool in pools.values():
        for index, advantage in zip(pool, normalise([result[i] for i in pool]), strict=True):
            result[index] = advantage
    return result
