"""Writing a trained model as a folder that transformers and vLLM load."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from farseek.errors import FarseekError
from farseek.models.experts import as_saved
from farseek.models.family import Family
from farseek.models.hub import copy_description

BUCKET_BYTES = 2**28
SHARD_BYTES = 2**31


def in_buckets(weights: Iterable[tuple[str, Tensor]], limit: int = BUCKET_BYTES) -> Iterator[dict[str, Tensor]]:
    bucket: dict[str, Tensor] = {}
    size = 0
    for name, weight in weights:
        bucket[name] = weight
        size += weight.nbytes
        if size >= limit:
            yield bucket
            bucket, size = {}, 0
    if bucket:
        yield bucket


def save_model(folder: Path, family: Family, model: Any, language: Iterable[tuple[str, Tensor]]) -> None:
    """The given language weights, with the vision tower, tokeniser and processor of `model`."""
    tower = family.tower(model).state_dict(prefix="model.")
    # ZeRO keeps weights in one flat buffer, and safetensors refuses tensors that share storage.
    copies = (
        (name, as_saved(name, weight).contiguous().to("cpu", copy=True))
        for name, weight in itertools.chain(language, tower.items())
    )
    folder.mkdir(parents=True)
    copy_description(family.folder, folder)
    model.config.save_pretrained(folder)  # it names the precision that the weights now have
    files: dict[str, str] = {}
    for number, shard in enumerate(in_buckets(copies, SHARD_BYTES), 1):
        name = f"model-{number:05}.safetensors"
        try:
            safetensors.torch.save_file(shard, folder / name, {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise FarseekError(f"cannot write {folder}: {error}") from error
        files |= dict.fromkeys(shard, name)
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
