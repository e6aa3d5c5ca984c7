"""The part of a model that learns: its decoder and output head. The vision tower stays outside, frozen."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from farseek.models.compiling import fused
from farseek.models.family import Family
from farseek.models.forward import Inputs, hidden_states, next_token_logprobs, sent
from farseek.models.fused import with_fused_layers
from farseek.models.linear import linear

# Makes sharded parameters whole for a while. Every rank must call it alike.
Gather = Callable[[Sequence[nn.Parameter]], contextlib.AbstractContextManager[Any]]

CHUNK_LOGITS = {"cpu": 2**26, "cuda": 2**28}


@fused(0, 0)
def _chosen(logits: Tensor, targets: Tensor, banned: Tensor, temperature: float) -> Tensor:
    return -nn.functional.nll_loss(next_token_logprobs(logits, banned, temperature), targets, reduction="none")


class Head(nn.Module):
    """Log-probs of chosen tokens. The chunks are inside one call, so ZeRO-3 gathers the weight once."""

    def __init__(self, weight: nn.Parameter, banned: np.ndarray) -> None:
        super().__init__()
        self.weight, self.banned = weight, banned

    def forward(self, hidden: Tensor, targets: Tensor, temperature: float) -> Tensor:
        banned = sent(self.banned, targets.device)

        def score(hidden: Tensor, targets: Tensor) -> Tensor:
            return _chosen(linear(hidden, self.weight), targets, banned, temperature)

        rows = max(CHUNK_LOGITS[hidden.device.type] // len(self.weight), 1)
        if len(hidden) <= rows:
            return score(hidden, targets)
        chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
        return torch.cat([checkpoint(score, *chunk, use_reentrant=False) for chunk in chunks])


class Policy(nn.Module):
    def __init__(self, family: Family, model: Any) -> None:
        super().__init__()
        self.decoder = with_fused_layers(family.decoder(model))
        self.head = Head(model.lm_head.weight, family.banned(len(model.lm_head.weight)))
        own = {id(weight) for weight in self.parameters()}
        self.by_name = {name: weight for name, weight in model.named_parameters() if id(weight) in own}
        self.adapted: dict[int, Any] = {}  # id of a base weight -> its LoRA layer

    def forward(self, inputs: Inputs, nodes: Tensor, targets: Tensor, temperature: float) -> Tensor:
        """The log-prob of each target after its node."""
        return self.head(hidden_states(self.decoder, inputs)[0, nodes], targets, temperature)

    def add_lora(self, rank: int, alpha: float) -> None:
        """Adapt every linear layer of the decoder. A mixture's fused experts and router stay frozen."""
        import peft

        names = [name for name, module in self.decoder.named_modules() if isinstance(module, nn.Linear)]
        peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=names), self.decoder)
        layers = map(self.decoder.get_submodule, names)
        self.adapted = {id(layer.base_layer.weight): layer for layer in layers}

    @contextlib.contextmanager
    def without_lora(self) -> Iterator[None]:
        for layer in self.adapted.values():
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in self.adapted.values():
                layer.enable_adapters(True)

    def weights(self, gather: Gather, frozen_too: bool = False) -> Iterator[tuple[str, Tensor]]:
        """Weights by their names in the whole model, with LoRA folded in. They may alias the live ones."""
        for name, weight in self.by_name.items():
            layer = self.adapted.get(id(weight))
            if not (layer or weight.requires_grad or frozen_too):
                continue
            with gather(list(layer.parameters()) if layer else [weight]), torch.no_grad():
                whole = weight.detach()
                if layer:
                    up, down = layer.lora_B["default"].weight.float(), layer.lora_A["default"].weight.float()
                    whole = whole.float().addmm(up, down, alpha=layer.scaling["default"]).to(whole.dtype)
            yield name, whole
