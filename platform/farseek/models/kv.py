"""Keys and values of tokens already computed, kept so that a later turn continues from them."""

import numpy as np
import torch
from torch import Tensor


class PrefixCache:
    """A trie with one slot for each token. When full it starts afresh, which costs one prefill."""

    def __init__(self, shape: tuple[int, int, int], dtype: torch.dtype, device: torch.device, size: int) -> None:
        layers, heads, width = shape
        self.capacity = slots = size // (layers * 2 * heads * width * dtype.itemsize)
        self.pool = torch.empty(layers, 2, heads, slots, width, dtype=dtype, device=device)
        self.slots: dict[tuple[int, int], int] = {}  # (parent's slot, token's key) -> slot

    def clear(self) -> None:
        self.slots.clear()

    def find(self, keys: np.ndarray) -> list[int]:
        """The slots of the longest prefix held."""
        found = [-1]
        for key in keys.tolist():
            if (slot := self.slots.get((found[-1], key))) is None:
                break
            found.append(slot)
        return found[1:]

    def add(self, keys: np.ndarray, prompt: Tensor, path: np.ndarray, reply: Tensor) -> None:
        """Hold a sequence: the nodes `path` of `prompt`, then `reply`; both [layers, 2, heads, n, width]."""
        if len(keys) > self.capacity:
            return
        found = self.find(keys)
        if len(self.slots) + len(keys) - len(found) > self.capacity:
            self.clear()
            found = []
        held, start = len(found), len(self.slots)
        fresh = torch.cat([prompt[:, :, :, path[held:]], reply[:, :, :, max(held - len(path), 0) :]], dim=3)
        self.pool[:, :, :, start : start + fresh.shape[3]] = fresh
        parent = found[-1] if found else -1
        for slot, key in enumerate(keys[held:].tolist(), start):
            self.slots[parent, key] = slot
            parent = slot
