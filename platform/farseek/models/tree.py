"""The prefix tree: sequences folded so that each shared token is one node."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farseek.types import Span


class Text(NamedTuple):
    """A sequence of tokens, and the images among them."""

    ids: list[int]
    spans: list[Span]

    def keys(self) -> np.ndarray:
        """What a token must equal to be shared. Two images have the same ids, so theirs go by content."""
        keys = np.array(self.ids, dtype=np.int64)
        for view, start, end in self.spans:
            digest = hashlib.sha256(f"{view.asset} {view.size.width} {view.size.height}".encode()).digest()
            keys[start:end] = -1 - (int.from_bytes(digest[:8]) >> 1)
        return keys


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order, so the descendants of node i are exactly i+1 .. ends[i]-1."""

    ids: np.ndarray
    ends: np.ndarray
    spans: list[Span]  # in nodes
    texts: Sequence[Text]
    paths: list[np.ndarray]  # for each text, its nodes


def in_tree_order(keys: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Each sequence's index, depth first, with how many tokens it shares with the one before."""
    previous = np.empty(0, np.int64)
    for index in sorted(range(len(keys)), key=lambda i: keys[i].tobytes()):
        length = min(len(previous), len(keys[index]))
        differing = np.flatnonzero(previous[:length] != keys[index][:length])
        yield index, int(differing[0]) if len(differing) else length
        previous = keys[index]


def fold(texts: Sequence[Text]) -> Tree:
    ids: list[int] = []
    spans: list[Span] = []
    ends = np.empty(sum(len(text.ids) for text in texts), np.int64)
    path = np.empty(0, np.int64)
    paths = [path] * len(texts)
    for index, shared in in_tree_order([text.keys() for text in texts]):
        text, offset = texts[index], len(ids) - shared
        path = paths[index] = np.concatenate([path[:shared], np.arange(shared, len(text.ids)) + offset])
        ids += text.ids[shared:]
        spans += [Span(view, start + offset, end + offset) for view, start, end in text.spans if start >= shared]
        ends[path] = len(ids)
    return Tree(np.array(ids, np.int64), ends[: len(ids)], spans, texts, paths)
