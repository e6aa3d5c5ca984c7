"""The forward pass that the sampler and the learner share, so that their log-probs agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farseek.models.attention import Attend
from farseek.models.family import Family
from farseek.models.tree import Tree
from farseek.types import View


@dataclass(frozen=True)
class Inputs:
    ids: Tensor  # [batch, tokens]
    positions: Tensor  # [axes, batch, tokens]
    attend: Attend
    image_at: Tensor | None = None  # [image tokens]: places, since a mask would make the host wait for a GPU
    features: Tensor | None = None  # [levels, image tokens, hidden]


def sent(values: np.ndarray, device: torch.device) -> Tensor:
    """A copy to a GPU from ordinary memory would wait for all the work that is queued there."""
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def tree_inputs(
    family: Family,
    tree: Tree,
    nodes: np.ndarray,
    see: Callable[[Sequence[View]], list[Tensor]],
    attend: Attend,
    device: torch.device,
) -> Inputs:
    """Inputs for the given nodes, each at the position that it has in its own sequence."""
    unfolded = [family.positions(len(text.ids), text.spans) for text in tree.texts]
    positions = np.empty((len(unfolded[0]), len(tree.ids)), np.int64)
    for path, own in zip(tree.paths, unfolded, strict=True):
        positions[:, path] = own
    features = see([span.view for span in tree.spans if span.start in nodes])
    return Inputs(
        sent(tree.ids[None, nodes], device),
        sent(positions[:, None, nodes], device),
        attend,
        sent(np.flatnonzero(tree.ids[nodes] == family.image_id), device),
        torch.cat(features, dim=1) if features else None,
    )


def hidden_states(decoder: Any, inputs: Inputs) -> Tensor:
    embeddings = decoder.embed_tokens(inputs.ids)
    deepstack = {}
    if inputs.features is not None and inputs.image_at is not None:
        embeddings = embeddings.index_copy(1, inputs.image_at, inputs.features[:1])
        if len(inputs.features) > 1:
            deepstack = {"visual_pos_masks": inputs.image_at, "deepstack_visual_embeds": inputs.features[1:]}
    positions = inputs.positions.squeeze(0)  # a single axis is given without its dimension
    output = decoder(
        inputs_embeds=embeddings, position_ids=positions, use_cache=False, attend=inputs.attend, **deepstack
    )
    return output.last_hidden_state


def next_token_logprobs(logits: Tensor, banned: Tensor, temperature: float | Tensor) -> Tensor:
    """The distribution that is sampled and trained. It overwrites `logits`, which are large."""
    return logits.float().div_(temperature).masked_fill_(banned, -torch.inf).log_softmax(-1)
