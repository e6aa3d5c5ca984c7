"""One micro-batch, from rows to a loss. It knows nothing of ranks: the caller hands in the models."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from farseek.learning.batching import Row
from farseek.learning.losses import clipped_surrogate, kl_estimate, truncated_surrogate
from farseek.learning.objective import Objective
from farseek.models.attention import block_sparse, blockwise, in_whole_blocks
from farseek.models.forward import Inputs, sent, tree_inputs
from farseek.models.tree import fold
from farseek.models.vision import Vision
from farseek.types import Tokens

Scorer = Callable[[Inputs, Tensor, Tensor, float], Tensor]  # a Policy, or an engine around one

# Stands in for an empty micro-batch, so that its rank makes the same collective calls as the others.
IDLE = Row(Tokens(prompt=[0], spans=[], reply=[0], logprobs=[0.0]), weight=0.0)


class Folded:
    """A micro-batch as one tree. A token that several rows chose at the same node is scored once."""

    def __init__(self, rows: Sequence[Row], vision: Vision) -> None:
        tree, device = fold([row.text for row in rows]), vision.device
        self.size = len(tree.ids)
        if device.type == "cuda":
            attend = block_sparse(ends := sent(in_whole_blocks(tree.ends), device))
        else:
            attend = blockwise(ends := torch.as_tensor(tree.ends), torch.arange(self.size), vision.dtype)
        everything = np.arange(len(ends)).clip(max=self.size - 1)  # padding repeats the last node, which is text
        self.inputs = tree_inputs(vision.family, tree, everything, vision, attend, device)
        nodes = [path[len(row.tokens.prompt) - 1 :] for row, path in zip(rows, tree.paths, strict=True)]
        choices = np.stack([np.concatenate(nodes), np.concatenate([row.tokens.reply for row in rows])])
        distinct, inverse = np.unique(choices, axis=1, return_inverse=True)
        self.nodes, self.targets = sent(distinct, device)
        self.inverse = sent(inverse, device)

    def logprobs(self, scorer: Scorer, temperature: float) -> Tensor:
        """Those of every row's reply, end to end."""
        return scorer(self.inputs, self.nodes, self.targets, temperature)[self.inverse]


def micro_batch_loss(
    rows: Sequence[Row], policy: Scorer, reference: Scorer | None, vision: Vision, objective: Objective
) -> tuple[Tensor, dict[str, Tensor | int]]:
    """The rows' share of the step's loss, and measures that add up over micro-batches in the same way."""
    folded = Folded(rows or [IDLE], vision)
    measures: dict[str, Tensor | int] = {
        "tokens/computed": folded.size if rows else 0,
        "tokens/unfolded": sum(len(row.text.ids) for row in rows),
    }
    rows = rows or [IDLE]

    def per_token(values: Sequence[float]) -> Tensor:
        repeated = np.repeat(values, [len(row.tokens.reply) for row in rows])
        return sent(repeated.astype(np.float32), vision.device)

    weights = per_token([row.weight for row in rows])
    with torch.no_grad():  # first, so that it never runs beside the policy's activations
        anchor = folded.logprobs(reference, objective.temperature) if reference else None
    logprobs = folded.logprobs(policy, objective.temperature)
    if objective.clip is None:
        losses = -logprobs
    else:
        sampled = sent(np.concatenate([row.tokens.logprobs for row in rows], dtype=np.float32), vision.device)
        advantages = per_token([row.advantage for row in rows])
        if objective.stale:
            losses = truncated_surrogate(logprobs, sampled, advantages)
        else:
            losses = clipped_surrogate(logprobs, sampled, advantages, objective.clip)
        measures["logprob_gap"] = weights @ (logprobs.detach() - sampled).abs()
    if anchor is not None:
        divergence = kl_estimate(logprobs, anchor)
        losses = losses + objective.kl * divergence
        measures["kl"] = weights @ divergence.detach()
    loss = weights @ losses
    return loss, {"loss": loss.detach(), **measures}
