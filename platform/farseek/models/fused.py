"""A decoder's arithmetic between its matrix products, as functions that a GPU runs as one kernel each.

Whole layers are not compiled, so that ZeRO-3's hooks and LoRA's wrappers stay outside the compiled code.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from farseek.models.attention import Attend
from farseek.models.compiling import fused

# The classes whose arithmetic is repeated below. Any other decoder runs its own code.
KNOWN = ("Llama", "Qwen2_5_VL", "Qwen2", "Qwen3VLText", "Qwen3VLMoeText")


@fused(1)
def _normed(hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    exact = hidden.float()
    return weight * (exact * (exact.square().mean(-1, keepdim=True) + epsilon).rsqrt()).to(hidden.dtype)


@fused(1, 1)
def _gated(gate: Tensor, up: Tensor) -> Tensor:
    return nn.functional.silu(gate) * up


@fused(1, 1, 1, 1)
def _rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Rotary positions, for [batch, tokens, heads, width]."""

    def rotate(heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, dim=-1)
        return heads * cos[:, :, None] + torch.cat([-second, first], dim=-1) * sin[:, :, None]

    return rotate(q), rotate(k)


def _norm(self: Any, hidden: Tensor) -> Tensor:
    return _normed(hidden, self.weight, self.variance_epsilon)


def _mlp(self: Any, hidden: Tensor) -> Tensor:
    return self.down_proj(_gated(self.gate_proj(hidden), self.up_proj(hidden)))


def _attention(
    self: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], attend: Attend, **_: Any
) -> tuple[Tensor, None]:
    q, k, v = (own(hidden_states).unflatten(-1, (-1, self.head_dim)) for own in (self.q_proj, self.k_proj, self.v_proj))
    if hasattr(self, "q_norm"):
        q, k = self.q_norm(q), self.k_norm(k)
    q, k, v = (heads.transpose(1, 2) for heads in (*_rotated(q, k, *position_embeddings), v))
    return self.o_proj(attend(self.layer_idx, q, k, v, self.scaling).transpose(1, 2).flatten(2)), None


def with_fused_layers(decoder: Any) -> Any:
    forwards: dict[str, Callable[..., Any]] = {"RMSNorm": _norm, "Attention": _attention}
    if decoder.config.hidden_act == "silu":
        forwards["MLP"] = _mlp
    by_class = {prefix + part: forward for prefix in KNOWN for part, forward in forwards.items()}
    for module in decoder.modules():
        if forward := by_class.get(type(module).__name__):
            module.forward = MethodType(forward, module)
    return decoder
