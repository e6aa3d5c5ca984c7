"""Weights on their way through Ray's object store, where arrays are read in place and tensors are copied."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Packed = dict[str, tuple[np.ndarray, str]]  # bytes and a dtype's name, since NumPy has no bfloat16


def pack(weights: dict[str, Tensor]) -> Packed:
    import torch

    return {
        name: (weight.contiguous().cpu().view(torch.uint8).numpy(), str(weight.dtype).removeprefix("torch."))
        for name, weight in weights.items()
    }


def unpack(packed: Packed) -> dict[str, Tensor]:
    import torch

    with warnings.catch_warnings(action="ignore"):  # the arrays are read-only, and are only read
        return {name: torch.from_numpy(raw).view(getattr(torch, dtype)) for name, (raw, dtype) in packed.items()}
