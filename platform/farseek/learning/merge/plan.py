"""Matching the parents' tensors. All refusals happen here or earlier, before anything is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from farseek.errors import InputError
from farseek.learning.merge.pair import SQUARE_EXPERTS
from farseek.learning.merge.parent import EMBEDDINGS, HEAD, Parent
from farseek.learning.merge.storage import Stored

# Each fused tensor: the per-expert matrices it joins, and its hidden axis when it is [experts, in, out].
FUSED = {"gate_up_proj": (("gate_proj", "up_proj"), 1), "down_proj": (("down_proj",), 2)}


class Piece(NamedTuple):
    """As much of a tensor as is in memory at once."""

    vision: Stored
    text: tuple[Stored, ...] = ()  # joined along the last axis; with none, the vision values are kept


@dataclass(frozen=True)
class Output:
    """A tensor to write, with the type and shape of `like`."""

    name: str
    like: Stored
    pieces: list[Piece]


class Mismatch(Exception):
    """Why two checkpoints do not fit together."""


@dataclass(frozen=True)
class Plan:
    merged: list[Output]
    kept: list[Output]
    text_rows: list[int | None]  # for each row of the vision model's embeddings, the row to blend in
    tied: bool


def make_plan(vision: Parent, text: Parent) -> Plan:
    tied = vision.tied and text.tied
    try:
        rows = _text_rows(vision, text)
        merged = [output for output in _match(vision, text, rows) if not (tied and output.name == HEAD)]
    except Mismatch as obstacle:
        raise InputError(f"cannot merge {text.name} into {vision.name}: {obstacle}") from None
    kept = [Output(name, tensor, _keep(tensor)) for name, tensor in vision.vision.items()]
    return Plan(merged, kept, rows, tied)


def _match(vision: Parent, text: Parent, rows: list[int | None]) -> Iterator[Output]:
    spare = text.vision | text.language
    hidden = vision.language[EMBEDDINGS].shape[-1]
    for name, ours in vision.language.items():
        if name in (EMBEDDINGS, HEAD):
            theirs = _take(spare, name, (text.language[EMBEDDINGS].shape[0], hidden))
            _check_shape(name, ours, (len(rows), hidden))
            pieces = list(_blend_table(ours, theirs, rows))
        elif name.endswith(tuple(f".experts.{kind}" for kind in FUSED)):
            ours = _as_published(name, ours, hidden)
            experts = _take_experts(spare, name, ours.shape, hidden)
            pieces = [Piece(ours.rows(index, 1), expert) for index, expert in enumerate(experts)]
        else:
            pieces = _blend(ours, _take(spare, name, ours.shape))
        yield Output(vision.stored_names[name], ours, pieces)
    if spare:
        more = f" and {len(spare) - 1} more" if len(spare) > 1 else ""
        raise Mismatch(f"only the text model has {min(spare)}{more}")


def _take(spare: dict[str, Stored], name: str, shape: tuple[int, ...]) -> Stored:
    if name not in spare:
        raise Mismatch(f"the text model lacks {name}")
    _check_shape(name, spare[name], shape)
    return spare.pop(name)


def _check_shape(name: str, tensor: Stored, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise Mismatch(f"{name} in {tensor.path} has shape {list(tensor.shape)}, not {list(shape)}")


def _keep(ours: Stored) -> list[Piece]:
    return [Piece(chunk) for chunk in ours.chunks()]


def _blend(ours: Stored, theirs: Stored) -> list[Piece]:
    return [Piece(our, (their,)) for our, their in zip(ours.chunks(), theirs.chunks(), strict=True)]


def _as_published(name: str, fused: Stored, hidden: int) -> Stored:
    """A fused tensor as [experts, in, out], whichever way round its file holds it."""
    if fused.shape[1] == fused.shape[2]:
        raise Mismatch(SQUARE_EXPERTS)
    _, axis = FUSED[name.rpartition(".")[2]]
    return fused if fused.shape[axis] == hidden else fused.turn()


def _take_experts(spare: dict[str, Stored], name: str, shape: tuple[int, ...], hidden: int) -> list[tuple[Stored, ...]]:
    """The text model's matrices for each expert of a fused tensor, as [in, out]."""
    count, inputs, outputs = shape
    if name in spare:
        spare[name] = _as_published(name, spare[name], hidden)
        fused = _take(spare, name, shape)
        return [(fused.rows(index, 1),) for index in range(count)]
    stem, _, kind = name.rpartition(".")
    parts, _ = FUSED[kind]
    each = (outputs // len(parts), inputs)
    return [
        tuple(_take(spare, f"{stem}.{index}.{part}.weight", each).turn() for part in parts) for index in range(count)
    ]


def _blend_table(ours: Stored, theirs: Stored, rows: list[int | None]) -> Iterator[Piece]:
    """Pieces of the embeddings or the head, by runs of rows that are consecutive in both parents."""
    start = 0
    for shift, run in groupby(None if their is None else their - our for our, their in enumerate(rows)):
        count = len(list(run))
        span = ours.rows(start, count)
        yield from _keep(span) if shift is None else _blend(span, theirs.rows(start + shift, count))
        start += count


def _text_rows(vision: Parent, text: Parent) -> list[int | None]:
    size, text_size = vision.language[EMBEDDINGS].shape[0], text.language[EMBEDDINGS].shape[0]
    if vision.tokens is None or text.tokens is None:
        if size != text_size:
            bare = text if vision.tokens else vision
            raise Mismatch(
                f"their vocabularies have {size} and {text_size} rows, "
                f"and {bare.name} has no tokenizer.json or vocab.json to match them by"
            )
        return list(range(size))
    # Added tokens may differ or move. Ordinary ones that do belong to another tokeniser altogether.
    for row, token in vision.tokens.ordinary.items():
        if (other := text.tokens.ordinary.get(row, token)) != token:
            raise Mismatch(
                f"their tokenisers are incompatible: token {row} is {token!r} in the vision model "
                f"and {other!r} in the text model"
            )
    ours, theirs = vision.tokens.ordinary | vision.tokens.added, text.tokens.ordinary | text.tokens.added
    # A row with no token is padding, and stands for itself: it blends only with the same row of padding.
    places = {theirs.get(row, row): row for row in range(text_size)}
    return [places.get(ours.get(row, row)) for row in range(size)]
