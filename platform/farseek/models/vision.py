"""The frozen vision tower, run once for each image and size."""

import contextlib
import hashlib
import json
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from farseek.files import atomically
from farseek.models.family import Family
from farseek.types import View
from farseek.utils.hashing import stable_key

VERSION = 2  # of the files in the shared folder; another version never looks them up
MEMORY_BYTES = 2**29
DISK_BYTES = 2**31
BATCH_PIXELS = {"cpu": 0, "cuda": 2**23}  # one crop alone leaves a GPU waiting for the host
# These change when a model is trained, merged or moved, and leave its features as they are.
IRRELEVANT_CONFIG_KEYS = {"_name_or_path", "dtype", "text_config", "transformers_version"}


class Vision:
    """Processes that share `folder` share features, whenever their towers compute the same ones."""

    def __init__(
        self, family: Family, model: Any, pixels: Callable[[View], Image.Image], folder: Path | None = None
    ) -> None:
        self.family, self.model, self.pixels, self.folder = family, model, pixels, folder
        self.tower = family.tower(model)
        weight = next(self.tower.parameters())
        self.device, self.dtype = weight.device, weight.dtype
        self.identity = self._identify() if folder else ""
        self.recent: OrderedDict[View, Tensor] = OrderedDict()
        self.held = 0
        self.written = DISK_BYTES  # so that the first write prunes

    def __call__(self, views: Sequence[View]) -> list[Tensor]:
        found = {view: features for view in dict.fromkeys(views) if (features := self._recall(view)) is not None}
        missing = [view for view in dict.fromkeys(views) if view not in found]
        for batch in _in_batches(missing, BATCH_PIXELS[self.device.type]):
            with torch.no_grad():
                encoded = self.family.encode(self.model, [self.pixels(view) for view in batch], self.device)
            for view, features in zip(batch, encoded, strict=True):
                found[view] = features
                self._share(view, features)
        self.held += sum(features.nbytes for view, features in found.items() if self.recent.pop(view, None) is None)
        self.recent.update(found)
        while self.held > MEMORY_BYTES and len(self.recent) > 1:
            self.held -= self.recent.popitem(last=False)[1].nbytes
        return [found[view] for view in views]

    def _recall(self, view: View) -> Tensor | None:
        if view not in self.recent and self.folder:
            with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
                os.utime(path := self.folder / self._name(view))
                return safetensors.torch.load(path.read_bytes())["features"].to(self.device)
        return self.recent.get(view)

    def _share(self, view: View, features: Tensor) -> None:
        if not self.folder:
            return
        # A full disk costs only the cache.
        with contextlib.suppress(OSError), atomically(self.folder / self._name(view)) as draft:
            draft.write_bytes(safetensors.torch.save({"features": features.contiguous()}))
        self.written += features.nbytes
        if self.written > DISK_BYTES // 10:
            self.written = 0
            prune(self.folder, DISK_BYTES)

    def _name(self, view: View) -> str:
        return f"{self.identity}-{view.asset}-{view.size.width}x{view.size.height}.safetensors"

    def _identify(self) -> str:
        """A hash of all that decides the features: the preprocessing, the tower's config and its weights."""
        family_class = type(self.family)
        description = {
            "version": VERSION,
            "family": f"{family_class.__module__}:{family_class.__qualname__}",
            "processor": json.loads(self.family.image_processor.to_json_string()),
            "config": _select_relevant(json.loads(self.family.config.to_json_string(use_diff=False))),
        }
        digest = hashlib.sha256(stable_key(description).encode())
        for weight in self.tower.parameters():
            digest.update(weight.detach().flatten().cpu().view(torch.uint8).numpy().data)
        return digest.hexdigest()[:16]


def _select_relevant(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _select_relevant(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in IRRELEVANT_CONFIG_KEYS
    }


def _in_batches(views: Sequence[View], limit: int) -> Iterator[list[View]]:
    """Of at most `limit` pixels, or else of one view."""
    batch: list[View] = []
    for view in views:
        if batch and sum(own.size.area for own in [*batch, view]) > limit:
            yield batch
            batch = []
        batch.append(view)
    if batch:
        yield batch


def prune(folder: Path, limit: int) -> None:
    """Delete the features used longest ago until the rest fit in `limit` bytes."""
    with contextlib.suppress(FileNotFoundError):  # another process is pruning
        files = [(path.stat(), path) for path in folder.glob("*.safetensors")]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            limit -= status.st_size
            if limit < 0:
                path.unlink()
