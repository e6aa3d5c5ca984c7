"""Safetensors files, a part at a time.

The safetensors library maps whole files, whose pages then count as our memory, and writes only tensors that
are all in memory. The format is just a length, a JSON header and the values, so we seek and read instead.
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from farseek.errors import InputError

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
CHUNK = 1 << 20  # values at a time: few enough to stay in a CPU's cache


@dataclass(frozen=True)
class Stored:
    """Where a tensor, or a part of one, lies on disk."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    turned: bool = False  # the file holds the last two axes the other way round

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]

    def turn(self) -> Self:
        return replace(self, shape=(*self.shape[:-2], *self.shape[:-3:-1]), turned=not self.turned)

    def rows(self, start: int, count: int) -> Self:
        return self._part(start * math.prod(self.shape[1:]), (count, *self.shape[1:]))

    def chunks(self) -> Iterator[Self]:
        for start in range(0, self.size, CHUNK):
            yield self._part(start, (min(CHUNK, self.size - start),))

    def read(self) -> bytearray:
        values = bytearray(self.nbytes)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(values) != len(values):
                raise InputError(f"{self.path} was cut short during the merge")
        return values

    def equals(self, other: Self) -> bool:
        return (self.dtype, self.shape) == (other.dtype, other.shape) and all(
            ours.read() == theirs.read() for ours, theirs in zip(self.chunks(), other.chunks(), strict=True)
        )

    def _part(self, start: int, shape: tuple[int, ...]) -> Self:
        return replace(self, offset=self.offset + start * ITEM_BYTES[self.dtype], shape=shape)


def list_tensors(folder: Path) -> dict[str, Stored]:
    """Every tensor of the checkpoint in `folder`, once its files are known to be whole."""
    if (folder / SINGLE).is_file():
        return _list_file(folder / SINGLE)
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} has no {SINGLE} or {INDEX}; only safetensors checkpoints can be merged")
    places = read_json(folder / INDEX).get("weight_map", {})
    shards = {shard: _list_file(folder / shard) for shard in sorted(set(places.values()))}
    for name, shard in places.items():
        if name not in shards[shard]:
            raise InputError(f"{folder / shard} lacks {name}, which {INDEX} places there")
    return {name: tensor for tensors in shards.values() for name, tensor in tensors.items()}


def _list_file(path: Path) -> dict[str, Stored]:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(min(length, 100_000_000)))  # the format's own limit
        tensors = {
            name: Stored(path, 8 + length + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
            for name, entry in entries.items()
            if name != "__metadata__"
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is truncated or is not a safetensors file") from error
    size = path.stat().st_size
    for name, tensor in tensors.items():
        if tensor.dtype not in ITEM_BYTES:
            raise InputError(f"{name} in {path} is {tensor.dtype}; only unquantised F32, F16 and BF16 can be merged")
        if tensor.offset + tensor.nbytes > size:
            raise InputError(f"{path} is truncated: it ends before {name} does")
    return tensors


def header(tensors: Iterable[tuple[str, Stored]]) -> bytes:
    """The start of a file in which tensors of these names, types and shapes follow in this order."""
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors:
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a valid JSON object: {error}") from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
