"""Computing the merged weights and writing them, one piece at a time."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from farseek.learning.merge.plan import Output, Piece
from farseek.learning.merge.storage import INDEX, ITEM_BYTES, SINGLE, Stored, header, write_json

DTYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def write_weights(
    outputs: list[Output], text_weight: float, folder: Path, progress: Callable[[int, int], None]
) -> None:
    shards = _shards(outputs)
    done, total = 0, sum(output.like.nbytes for output in outputs)
    progress(done, total)
    for name, shard in shards.items():
        with (folder / name).open("wb") as file:
            file.write(header((output.name, output.like) for output in shard))
            for piece in (piece for output in shard for piece in output.pieces):
                done += file.write(_interpolate(piece, text_weight).view(torch.uint8).numpy().data)
                progress(done, total)
    if len(shards) > 1:
        places = {output.name: name for name, shard in shards.items() for output in shard}
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": places})


def _shards(outputs: list[Output]) -> dict[str, list[Output]]:
    """The outputs by file, split as the vision model is."""
    groups = defaultdict(list)
    # Wide types come first, so that every tensor is aligned for readers that map the file.
    for output in sorted(outputs, key=lambda output: -ITEM_BYTES[output.like.dtype]):
        groups[output.like.path].append(output)
    count = len(groups)
    return {
        SINGLE if count == 1 else f"model-{number:05}-of-{count:05}.safetensors": groups[path]
        for number, path in enumerate(sorted(groups), 1)
    }


def _interpolate(piece: Piece, text_weight: float) -> Tensor:
    """The piece's values, flat and in the vision model's type."""
    # At weights 0 and 1 nothing is computed, since even adding zero turns -0.0 into 0.0.
    if not piece.text or text_weight == 0:
        return _load(piece.vision).flatten()
    parts = [_load(part) for part in piece.text]
    values = (torch.cat(parts, -1) if len(parts) > 1 else parts[0]).flatten().float()
    if text_weight < 1:
        values.mul_(text_weight).add_(_load(piece.vision).flatten().float().mul_(1 - text_weight))
    return values.to(DTYPES[piece.vision.dtype])


def _load(stored: Stored) -> Tensor:
    values = torch.frombuffer(stored.read(), dtype=DTYPES[stored.dtype])
    return values.view(stored.turn().shape).mT if stored.turned else values.view(stored.shape)
