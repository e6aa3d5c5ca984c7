"""Attention over a prefix tree: one rule, and a kernel for each kind of device."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from farseek.models.compiling import compiled

# (layer, queries, keys, values, scale) -> output, all [batch, heads, tokens, width]
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]

TREE_ATTENTION = "farseek_tree"
WINDOW_ATTENTION = "farseek_flash"  # transformers hands over all windows at once only if the name has "flash"
BLOCK = 128
FLEX_OPTIONS = {"IS_DIVISIBLE": True}  # trees come in whole blocks, so the kernel needs no bounds checks


def sees(ends: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """A node attends to itself and its ancestors."""
    return (key <= query) & (query < ends[key])


def blockwise(ends: Tensor, queries: Tensor, dtype: torch.dtype) -> Attend:
    """Each block of the nodes `queries` attends over only the keys that one of them sees."""
    nodes = torch.arange(len(ends), device=ends.device)
    blocks: list[tuple[Tensor | slice, Tensor]] = []
    for block in queries.split(BLOCK):
        visible = sees(ends, block[:, None], nodes)
        needed = visible.any(0).nonzero()[:, 0]
        first, stop = int(needed[0]), int(needed[-1]) + 1
        # A slice is not copied, which is worth a few masked keys.
        keys = slice(first, stop) if len(needed) > 0.8 * (stop - first) else needed
        blocks.append((keys, torch.where(visible[:, keys], 0.0, -torch.inf).to(dtype)))

    def attend(_layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        outputs = [
            scaled_dot_product_attention(part, k[:, :, keys], v[:, :, keys], mask, scale=scale, enable_gqa=True)
            for part, (keys, mask) in zip(q.split(BLOCK, dim=2), blocks, strict=True)
        ]
        return torch.cat(outputs, dim=2)

    return attend


def in_whole_blocks(ends: np.ndarray) -> np.ndarray:
    """With nodes that see only themselves, up to several whole blocks: one compiled kernel then serves every tree."""
    length = max(-(-len(ends) // BLOCK), 2) * BLOCK
    return np.concatenate([ends, np.arange(len(ends), length) + 1])


def block_mask(ends: Tensor) -> BlockMask:
    """Which blocks of queries see some, or all, of a block of keys. It never looks at each pair of nodes."""
    earliest, latest = ends.view(-1, BLOCK).aminmax(dim=1)
    keys = torch.arange(0, len(ends), BLOCK, device=ends.device)
    queries = keys[:, None]
    whole = (keys < queries) & (queries + BLOCK <= earliest)
    partly = (keys <= queries) & (queries < latest) & ~whole

    def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
        blocks = blocks[None, None].int()
        return blocks.sum(-1, dtype=torch.int32), blocks.argsort(dim=-1, descending=True, stable=True).int()

    return BlockMask.from_kv_blocks(*listed(partly), *listed(whole), BLOCK, lambda _b, _h, q, k: sees(ends, q, k))


def block_sparse(ends: Tensor) -> Attend:
    """FlexAttention over all nodes, which are `in_whole_blocks`. On a CPU it has no backward pass."""
    kernel: Any = compiled(flex_attention, dynamic=True) if ends.is_cuda else flex_attention
    mask = block_mask(ends)

    def attend(_layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        return kernel(q, k, v, block_mask=mask, scale=scale, enable_gqa=True, kernel_options=FLEX_OPTIONS)

    return attend


def _delegate(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, _mask: None, *, scaling: float, attend: Any, **_: Any
) -> tuple[Tensor, None]:
    """Lets the caller of a transformers decoder pass `attend=` to decide how every layer attends."""
    return attend(module.layer_idx, q, k, v, scaling).transpose(1, 2), None


def _in_windows(
    _module: nn.Module, q: Tensor, k: Tensor, v: Tensor, *, cu_seq_lens_q: Tensor, max_length_q: int, **options: Any
) -> tuple[Tensor, None]:
    """For a vision tower on a GPU. Without the flash-attn package, transformers launches a kernel for each window."""
    q, k, v = (heads[0].transpose(0, 1) for heads in (q, k, v))
    bounds = (cu_seq_lens_q, cu_seq_lens_q, max_length_q, max_length_q)
    return cast(Tensor, varlen_attn(q, k, v, *bounds, scale=options["scaling"])), None


transformers.AttentionInterface.register(TREE_ATTENTION, _delegate)
transformers.AttentionInterface.register(WINDOW_ATTENTION, _in_windows)
