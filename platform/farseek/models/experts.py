"""The two orientations of Qwen3-VL-MoE's fused expert weights.

In memory, transformers holds them as [experts, out, in]. The published files, and vLLM, use [experts, in, out].
"""

from torch import Tensor


def is_fused_expert(name: str) -> bool:
    return name.endswith(("experts.gate_up_proj", "experts.down_proj"))


def as_published(name: str, weight: Tensor) -> Tensor:
    """A weight as transformers holds it, turned to the published orientation."""
    return weight.mT if is_fused_expert(name) else weight


def as_saved(name: str, weight: Tensor) -> Tensor:
    """The same, for a file that transformers must read: it goes by shape, so it never turns a square."""
    return weight if is_fused_expert(name) and weight.shape[1] == weight.shape[2] else as_published(name, weight)
