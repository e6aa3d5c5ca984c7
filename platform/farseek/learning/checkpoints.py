"""The optimiser's state, as whole tensors by name: no pickles, and any ranks or ZeRO stage can resume it."""

from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from deepspeed import utils as zero
from torch import Tensor, distributed, nn

from farseek import storage
from farseek.errors import InputError
from farseek.learning.export import in_buckets

MOMENTS = ("exp_avg", "exp_avg_sq")


def save_state(folder: Path, trained: dict[str, nn.Parameter]) -> None:
    def state() -> Iterator[tuple[str, Tensor]]:
        for name, weight in trained.items():
            yield f"{name}/weight", zero.safe_get_full_fp32_param(weight)
            for moment in MOMENTS:
                yield f"{name}/{moment}", zero.safe_get_full_optimizer_state(weight, moment)

    for number, bucket in enumerate(in_buckets(state())):
        if number % distributed.get_world_size() == distributed.get_rank():
            storage.write(folder / f"state-{number:05}.safetensors", safetensors.torch.save(bucket))


def load_state(folder: Path, trained: dict[str, nn.Parameter], adam: torch.optim.Optimizer, steps: int) -> None:
    missing = {f"{name}/{part}" for name in trained for part in ("weight", *MOMENTS)}
    for key, tensor in _stored(folder):
        if key not in missing:
            raise InputError(f"the checkpoint {folder} has {key}, which this run does not train")
        missing.remove(key)
        name, _, part = key.partition("/")
        if part == "weight":
            zero.safe_set_full_fp32_param(trained[name], tensor.to(trained[name].device))
        else:
            zero.safe_set_full_optimizer_state(trained[name], tensor.to(trained[name].device), part)
    if missing:
        raise InputError(f"the checkpoint {folder} lacks {min(missing)}")
    for state in adam.state.values():
        state["step"].fill_(steps)


def _stored(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """One file at a time, and in the same order on every rank."""
    for name in sorted(name for name in storage.listing(folder) if name.startswith("state-")):
        try:
            yield from sorted(safetensors.torch.load(storage.read(folder / name)).items())
        except safetensors.SafetensorError as error:
            raise InputError(f"{folder / name} is damaged: {error}") from error
