"""Per-token losses."""

import math

import torch
from torch import Tensor

MAX_RATIO = 2.0


def clipped_surrogate(logprobs: Tensor, sampled: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's pessimistic loss, with the sampler's log-probs as the old policy."""
    ratio = (logprobs - sampled).clamp(-20, 20).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def truncated_surrogate(logprobs: Tensor, sampled: Tensor, advantages: Tensor) -> Tensor:
    """For stale samples. PPO would drop each token on which the policy has already moved; this only caps its weight."""
    excess = (logprobs.detach() - sampled - math.log(MAX_RATIO)).clamp(min=0)
    return -(logprobs - sampled - excess).exp() * advantages


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """Schulman's k3 estimate of KL(policy || reference), clamped as in InSight-o3's code."""
    difference = (reference - logprobs).clamp(-20, 20)
    return (difference.exp() - difference - 1).clamp(max=10)
