"""Batched generation on a transformers model: shared prompts are computed, stored and read once."""

import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from farseek.models.attention import blockwise, sees
from farseek.models.family import Family
from farseek.models.forward import Inputs, hidden_states, next_token_logprobs, tree_inputs
from farseek.models.kv import PrefixCache
from farseek.models.sampler import Sampling
from farseek.models.tree import Text, Tree, fold
from farseek.models.vision import Vision

CACHE_BYTES = 2**30
STEPS_BETWEEN_JOINS = 8  # a join copies the batch's keys and values, which costs about two steps


@dataclass
class Request:
    prompt: Text
    sampling: Sampling
    reply: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    abandoned: bool = False  # set from another thread when nobody waits for the reply any more

    def __post_init__(self) -> None:
        # Its own generator makes a reply independent of what else is in the batch.
        self.random = random.Random(self.sampling.seed)

    @property
    def text(self) -> Text:
        return Text(self.prompt.ids + self.reply, self.prompt.spans)


class Generator:
    def __init__(self, family: Family, model: Any, vision: Vision) -> None:
        self.family, self.vision = family, vision
        self.decoder, self.head = family.decoder(model), model.lm_head
        self.device, self.dtype = self.head.weight.device, self.head.weight.dtype
        self.banned = torch.as_tensor(family.banned(len(self.head.weight)), device=self.device)
        config = self.decoder.config
        shape = (
            config.num_hidden_layers,
            config.num_key_value_heads,
            self.decoder.layers[0].self_attn.head_dim,
        )
        self.cache = PrefixCache(shape, self.dtype, self.device, CACHE_BYTES)

    def generate(self, requests: Sequence[Request], awaited: Callable[[], bool] = bool) -> Iterator[Request]:
        """Continue each request's reply, and yield it as soon as it ends.

        While others are `awaited`, it may return early. The rest then go on from the cache, in a batch with those.
        """
        tree = fold([request.text for request in requests])
        settled = STEPS_BETWEEN_JOINS if any(request.reply for request in requests) else 0
        hidden, prompts = self._prefill(tree)
        rows = _Rows(self.family, tree, prompts)
        # Requests share a row for as long as their prompts and replies are the same.
        starts = [
            (int(path[-1]), request.sampling.temperature) for path, request in zip(tree.paths, requests, strict=True)
        ]
        running = _grouped(range(len(requests)), starts)
        rows.keep(firsts := [members[0] for members in running])
        hidden = hidden[firsts]
        while True:
            self._draw(hidden, [[requests[i] for i in members] for members in running])
            going = []
            fits = 2 * (len(tree.ids) + len(running) * rows.length) < self.cache.capacity
            breaks = awaited() and fits and rows.length >= settled
            for row, i in ((row, i) for row, members in enumerate(running) for i in members):
                if (ended := self._has_ended(request := requests[i])) or breaks:
                    self.cache.add(request.text.keys()[:-1], prompts, tree.paths[i], rows.reply(row))
                if ended:
                    yield request
                else:
                    going.append((row, i))
            if breaks or not going:
                return
            branches = _grouped(going, [(row, requests[i].reply[-1]) for row, i in going])
            if (parents := [branch[0][0] for branch in branches]) != list(range(len(running))):
                rows.keep(parents)
            running = [[i for _, i in branch] for branch in branches]
            hidden = hidden_states(self.decoder, rows.step([requests[own[0]].reply[-1] for own in running]))[:, 0]

    def _prefill(self, tree: Tree) -> tuple[Tensor, Tensor]:
        """Each prompt's last hidden state, and all nodes' keys and values."""
        slots = np.full(len(tree.ids), -1)
        for text, path in zip(tree.texts, tree.paths, strict=True):
            found = self.cache.find(text.keys())
            slots[path[: len(found)]] = found
        lasts = [path[-1] for path in tree.paths]
        slots[lasts] = -1  # the cache has no hidden states
        prompts = self.cache.pool[:, :, :, torch.as_tensor(slots)]  # fresh nodes get a placeholder, overwritten below
        fresh = np.flatnonzero(slots < 0)
        queries = torch.as_tensor(fresh, device=self.device)
        over_tree = blockwise(torch.as_tensor(tree.ends, device=self.device), queries, self.dtype)

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            prompts[layer].index_copy_(2, queries, torch.cat([k, v]))
            return over_tree(layer, q, prompts[layer, :1], prompts[layer, 1:], scale)

        inputs = tree_inputs(self.family, tree, fresh, self.vision, attend, self.device)
        return hidden_states(self.decoder, inputs)[0, np.searchsorted(fresh, lasts)], prompts

    def _draw(self, hidden: Tensor, rows: list[list[Request]]) -> None:
        temperatures = torch.tensor([[row[0].sampling.temperature or 0.0] for row in rows], device=self.device)
        greedy = temperatures == 0
        logprobs = next_token_logprobs(self.head(hidden), self.banned, temperatures.masked_fill(greedy, 1))
        cumulative, widest = logprobs.exp().cumsum(-1, dtype=torch.float64), max(map(len, rows))
        draws = cumulative.new_tensor([[r.random.random() for r in row] + [0] * (widest - len(row)) for row in rows])
        drawn = torch.searchsorted(cumulative, draws * cumulative[:, -1:], right=True)
        tokens = torch.where(greedy, logprobs.argmax(-1, keepdim=True), drawn)
        for row, chosen, scores in zip(rows, tokens.tolist(), logprobs.gather(1, tokens).tolist(), strict=True):
            for request, token, logprob in zip(row, chosen, scores, strict=False):
                request.reply.append(token)
                request.logprobs.append(logprob)

    def _has_ended(self, request: Request) -> bool:
        stopped = request.reply[-1] in self.family.stop_ids and not request.sampling.ignore_eos
        return stopped or request.abandoned or len(request.reply) >= request.sampling.max_new_tokens


def _grouped[T](items: Iterable[T], keys: Iterable[Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item, key in zip(items, keys, strict=True):
        groups.setdefault(key, []).append(item)
    return list(groups.values())


class _Rows:
    """The replies in progress. Each attends to its path in the one tree of prompts, and to itself."""

    def __init__(self, family: Family, tree: Tree, prompts: Tensor) -> None:
        self.prompts, device = prompts, prompts.device
        lasts = torch.tensor([[path[-1]] for path in tree.paths], device=device)
        nodes = torch.arange(len(tree.ids), device=device)
        visible = sees(torch.as_tensor(tree.ends, device=device), lasts, nodes)
        self.mask = torch.where(visible, 0.0, -torch.inf).to(prompts.dtype)[:, None]
        last_positions = [family.positions(len(text.ids), text.spans)[:, -1:] for text in tree.texts]
        self.positions = torch.as_tensor(np.stack(last_positions, axis=1), device=device)
        layers, _, heads, _, width = prompts.shape
        self.replies = prompts.new_empty(layers, 2, heads, len(tree.texts), 32, width)
        self.length = 0

    def reply(self, row: int) -> Tensor:
        return self.replies[:, :, :, row, : self.length]

    def keep(self, rows: list[int]) -> None:
        """A row that is listed twice forks."""
        self.mask, self.positions = self.mask[rows], self.positions[:, rows]
        self.replies = self.replies[:, :, :, rows]

    def step(self, tokens: list[int]) -> Inputs:
        if self.length == self.replies.shape[4]:
            self.replies = torch.cat([self.replies, torch.empty_like(self.replies)], dim=4)
        self.length += 1
        self.positions = self.positions + 1
        return Inputs(self.positions.new_tensor(tokens)[:, None], self.positions, self._attend)

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        rows, heads, _, width = k.shape
        own = self.replies[layer, :, :, :, : self.length]  # [2, heads, rows, length, width]
        own[:, :, :, -1] = torch.stack([k, v])[:, :, :, 0].transpose(1, 2)
        shared_keys, shared_values = self.prompts[layer]
        q = (q * scale).reshape(rows, heads, -1, width).transpose(0, 1).contiguous()
        on_prompts = (q.flatten(1, 2) @ shared_keys.mT).unflatten(1, (rows, -1)) + self.mask
        weights = torch.cat([on_prompts, q @ own[0].mT], dim=-1).softmax(-1)
        to_prompts, to_own = weights.split([on_prompts.shape[-1], self.length], dim=-1)
        output = (to_prompts.flatten(1, 2) @ shared_values).view_as(q) + to_own @ own[1]
        return output.transpose(0, 1).reshape(rows, -1, 1, width)
