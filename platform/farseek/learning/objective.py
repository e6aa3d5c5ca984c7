"""What the learners minimise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Objective:
    """Negative likelihood (SFT) if `clip` is None, and GRPO's loss otherwise."""

    clip: float | None = None
    kl: float = 0.0
    temperature: float = 1.0
    stale: bool = False  # samples may be from older policies, so the ratio is truncated and not clipped
