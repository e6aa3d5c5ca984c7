"""One DeepSpeed rank. Every method is collective: all ranks call it, in the same order."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import deepspeed
import torch
from PIL import Image
from torch import Tensor, distributed, nn

from farseek import storage
from farseek.config.settings import Settings
from farseek.errors import FarseekError
from farseek.learning import checkpoints
from farseek.learning.batching import Row
from farseek.learning.export import in_buckets, save_model
from farseek.learning.objective import Objective
from farseek.learning.policy import Policy
from farseek.learning.step import Scorer, micro_batch_loss
from farseek.models.family import Family
from farseek.models.vision import Vision
from farseek.types import View


class Learner:
    """Needs torch's default process group to exist."""

    def __init__(
        self,
        family: Family,
        settings: Settings,
        objective: Objective,
        pixels: Callable[[View], Image.Image],
        *,
        dtype: torch.dtype,
        device: torch.device,
        features: Path | None = None,
    ) -> None:
        self.family, self.settings, self.objective, self.dtype = family, settings, objective, dtype
        # DeepSpeed would compile this at start-up, and it cannot cross machines; gloo does its work.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(distributed.get_backend())
        torch.manual_seed(settings.seed)

        self.model = family.load(dtype)
        family.tower(self.model).to(device)
        self.vision = Vision(family, self.model, pixels, features)
        self.policy = Policy(family, self.model)
        if settings.lora.rank:
            self.policy.add_lora(settings.lora.rank, settings.lora.alpha or 2 * settings.lora.rank)
        else:
            self.policy.requires_grad_(True)
        if device.type == "cuda" if settings.recompute is None else settings.recompute:
            self.policy.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.trained = {name: weight for name, weight in self.policy.named_parameters() if weight.requires_grad}
        self.engine = self._start(self.policy.train(), list(self.trained.values()))
        self.reference = self._load_reference(device) if objective.kl else None

    def step(self, micro_batches: Sequence[Sequence[Row]], lr: float) -> dict[str, float]:
        """Update the weights, and return measures of the whole step."""
        totals: Counter[str] = Counter()
        for rows in micro_batches:
            loss, measures = micro_batch_loss(rows, self.engine, self.reference, self.vision, self.objective)
            self.engine.backward(loss * distributed.get_world_size())  # DeepSpeed averages over ranks
            totals.update(measures)
        device = self.vision.device
        summed = torch.stack([torch.as_tensor(value, dtype=torch.float32, device=device) for value in totals.values()])
        distributed.all_reduce(summed)
        if not summed.isfinite().all():
            raise FarseekError("the loss is not finite; training stopped before the update")
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr
        self.engine.step()
        norm = float(self.engine.get_global_grad_norm())
        if not 0 <= norm < math.inf:  # DeepSpeed reports NaN as -1
            raise FarseekError("the gradient is not finite; training stopped and nothing was saved")
        return {**dict(zip(totals, summed.tolist(), strict=True)), "grad_norm": norm}

    def weights(self) -> Iterator[dict[str, Tensor]]:
        """All that training changes, in buckets for a sampler. Use each before the next step."""
        return in_buckets(self.policy.weights(self._gather))

    def free_memory(self) -> None:
        """Hand back what torch has cached, for a sampler on the same GPU."""
        torch.cuda.empty_cache()

    def save_model(self, folder: Path) -> None:
        language = self.policy.weights(self._gather, frozen_too=True)
        if distributed.get_rank() == 0:
            storage.remove(folder)  # of an attempt that stopped
            save_model(folder, self.family, self.model, language)
            storage.push(folder)
        else:
            for _ in language:  # rank 0 needs this rank's shards
                pass

    def save_checkpoint(self, folder: Path) -> None:
        checkpoints.save_state(folder, self.trained)

    def load_checkpoint(self, folder: Path, steps: int) -> None:
        self.step([[]], lr=0.0)  # the optimiser makes its state at its first step
        checkpoints.load_state(folder, self.trained, self.engine.optimizer.optimizer, steps)
        self._publish()

    def _publish(self) -> None:
        """Copy the optimiser's float32 weights into the model."""
        for weight in self.trained.values():
            whole = deepspeed.utils.safe_get_full_fp32_param(weight)
            with deepspeed.zero.GatheredParameters([weight], modifier_rank=0), torch.no_grad():
                weight.copy_(whole)

    def _load_reference(self, device: torch.device) -> Scorer:
        if self.settings.lora.rank:

            def base(*arguments: Any) -> Tensor:
                with self.policy.without_lora():
                    return self.engine(*arguments)

            return base
        frozen = Policy(self.family, self.family.load(self.dtype))
        return self._start(frozen, []) if self.settings.zero == 3 else frozen.to(device)

    def _start(self, policy: Policy, trained: list[nn.Parameter]) -> Any:
        config = deepspeed_config(self.settings, self.dtype, self.vision.device)
        if self.settings.zero == 3:  # shards each weight as it moves, so the whole model is never on one GPU
            deepspeed.zero.Init(module=policy, config_dict_or_path=config, dtype=self.dtype)
        optimizer = torch.optim.AdamW(trained, weight_decay=0.0, fused=True) if trained else None
        return deepspeed.initialize(model=policy, optimizer=optimizer, config=config)[0]

    @staticmethod
    def _gather(weights: Sequence[nn.Parameter]) -> Any:
        return deepspeed.zero.GatheredParameters(weights)  # does nothing under ZeRO-2


def deepspeed_config(settings: Settings, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": settings.zero}
    if device.type == "cpu" and dtype == torch.float32 and not settings.offload:
        zero["contiguous_gradients"] = False  # two more copies of every gradient, to no gain on a CPU
    if settings.offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": device.type == "cuda"}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # the number of micro-batches differs from step to step
        "gradient_clipping": settings.max_grad_norm,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "data_types": {"grad_accum_dtype": "fp32"},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,  # torch's fused Adam needs no compiler
    }
