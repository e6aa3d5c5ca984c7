"""From a step's sequences to micro-batches: the same number for each rank, of about the same cost."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from farseek.models.tree import Text, in_tree_order
from farseek.types import Tokens, Trajectory


@dataclass(frozen=True)
class Row:
    """One turn. Its weight is settled for the whole step, so it can go in any micro-batch of any rank."""

    tokens: Tokens
    weight: float  # of each reply token in the step's loss
    advantage: float = 0.0

    @property
    def text(self) -> Text:
        """The last token predicts nothing, so it is not computed."""
        return Text(self.tokens.prompt + self.tokens.reply[:-1], self.tokens.spans)


def rows_of(trajectories: Sequence[Trajectory], advantages: Sequence[float] | None = None) -> list[Row]:
    """Weighted for a mean over each sequence's generated tokens, then over all sequences that have any."""
    turns = [[turn.tokens for turn in trajectory.turns if turn.tokens] for trajectory in trajectories]
    sequences = sum(map(bool, turns))
    rows = []
    for own, advantage in zip(turns, advantages or [0.0] * len(turns), strict=True):
        generated = sum(len(tokens.reply) for tokens in own)
        rows += [Row(tokens, 1 / (generated * sequences), advantage) for tokens in own]
    return rows


def split(rows: Sequence[Row], ranks: int, max_nodes: int) -> list[list[list[Row]]]:
    """Each rank's micro-batches, some perhaps empty."""
    keys = [row.text.keys() for row in rows]
    # The longest row must fit in any case. A lower limit would compute each turn of a long episode from its start.
    max_nodes = max([max_nodes, *map(len, keys)])
    order = list(in_tree_order(keys))

    def pack(limit: int) -> list[list[Row]]:
        batches: list[list[Row]] = []
        nodes = 0
        for index, shared in order:
            added = len(keys[index]) - shared
            if not batches or nodes + added > limit:
                batches.append([])
                nodes, added = 0, len(keys[index])
            batches[-1].append(rows[index])
            nodes += added
        return batches

    # ZeRO needs the same number of passes on every rank, so use them all: find the smallest trees that do.
    count = ranks * max(math.ceil(len(pack(max_nodes)) / ranks), 1)
    batches = pack(bisect.bisect_left(range(max_nodes), True, key=lambda limit: len(pack(limit)) <= count))
    batches += [[] for _ in range(count - len(batches))]
    return [batches[rank::ranks] for rank in range(ranks)]
