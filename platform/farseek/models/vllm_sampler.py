"""The vLLM sampler."""

import asyncio
import math
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor
from vllm import AsyncEngineArgs, SamplingParams
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from farseek.errors import FarseekError
from farseek.models.broadcast import Address, Channel, meet
from farseek.models.experts import as_published
from farseek.models.family import Family
from farseek.models.local import LocalSampler
from farseek.models.sampler import Sampling
from farseek.models.tree import Text
from farseek.types import View


class WeightReader:
    """Mixed into each of vLLM's workers, which all run on the sampler's machine."""

    model_runner: Any
    reload_weights: Callable[..., None]
    rank: int
    learner: Channel

    def join_learner(self, host: str, port: int, first: int, size: int) -> None:
        rank = first + self.rank
        if hasattr(self, "learner"):
            self.learner.close()
        self.learner = Channel(meet((host, port), rank, size, None), rank, size, self.model_runner.device)

    def receive_weights(self) -> None:
        self.take_weights((name, as_published(name, weight).contiguous()) for name, weight in self.learner.receive())

    def read_weights(self, folder: str) -> None:
        files = map(safetensors.torch.load_file, sorted(Path(folder).iterdir()))
        self.take_weights(named for file in files for named in file.items())

    def take_weights(self, weights: Iterator[tuple[str, Tensor]]) -> None:
        # vLLM packs experts for its CPU kernel only when it makes the kernel, and would read new ones as packed.
        modules = self.model_runner.get_model().modules() if self.model_runner.device.type == "cpu" else ()
        methods = [module.quant_method for module in modules if hasattr(module, "w13_weight")]
        kernels = [method.moe_kernel for method in methods]
        for method in methods:
            method.moe_kernel = None
        # Unlike the model runner's method, the worker's borrows the KV cache's memory for the update.
        self.reload_weights(weights_iterator=weights)
        for method, kernel in zip(methods, kernels, strict=True):
            method.moe_kernel = method.moe_kernel or kernel  # LoRA sends no experts


class VllmSampler(LocalSampler):
    def __init__(
        self,
        family: Family,
        pixels: Callable[[View], Image.Image],
        *,
        max_pixels: int,
        context: int,
        dtype: torch.dtype,
        options: dict[str, Any],
    ) -> None:
        super().__init__(family, max_pixels, context)
        self.pixels, self._asleep = pixels, False
        self._images: LRUCache[View, asyncio.Future[Image.Image]] = LRUCache(64)
        self._incoming = tempfile.TemporaryDirectory(prefix="farseek-weights-")
        arguments = AsyncEngineArgs(
            model=str(family.folder),
            dtype=str(dtype).removeprefix("torch."),
            max_model_len=self.context,
            enable_prefix_caching=True,
            logprobs_mode="processed_logprobs",  # after temperature and bans, as the learner computes them
            generation_config="vllm",
            limit_mm_per_prompt={"video": 0},
            mm_processor_kwargs={"size": family.size_limits(self.lens)},
            worker_extension_cls=f"{__name__}.{WeightReader.__name__}",
            **options,
        )
        self.ranks = arguments.tensor_parallel_size * arguments.pipeline_parallel_size
        self.engine = AsyncLLM.from_engine_args(arguments)

    def load(self, weights: dict[str, Tensor]) -> None:
        folder = Path(self._incoming.name)
        published = {name: as_published(name, weight).contiguous() for name, weight in weights.items()}
        safetensors.torch.save_file(published, folder / f"{len(list(folder.iterdir())):05}.safetensors")

    async def join(self, address: Address, rank: int, size: int) -> None:
        await self.engine.collective_rpc("join_learner", args=(*address, rank, size))

    async def receive(self) -> None:
        await self._prepare_update()
        await self.engine.collective_rpc("receive_weights")

    async def sleep(self) -> None:
        await self.pause()
        if not self._asleep:
            await self.engine.sleep(level=1)  # the weights wait in host memory: not all of them are trained and sent
        self._asleep = True

    def is_healthy(self) -> bool:
        return not self.engine.errored

    def close(self) -> None:
        self.engine.shutdown()
        self._incoming.cleanup()

    async def _prepare_update(self) -> None:
        """vLLM lends the KV cache's memory to a weight update only after a pause that cleared the cache."""
        if self._asleep:
            await self.engine.wake_up()
            self._asleep = False
        await self.engine.pause_generation(mode="abort", clear_cache=True)  # prefix, image and encoder caches

    async def _refresh(self) -> None:
        await self._prepare_update()
        if buckets := list(Path(self._incoming.name).iterdir()):
            await self.engine.collective_rpc("read_weights", args=(self._incoming.name,))
        for bucket in buckets:
            bucket.unlink()
        await self.engine.resume_generation()

    async def _generate(self, prompt: Text, sampling: Sampling) -> tuple[list[int], list[float]]:
        ids = list(prompt.ids)
        for _, start, end in reversed(prompt.spans):
            ids[start:end] = [self.family.image_id]  # vLLM expands each placeholder itself
        views = [span.view for span in prompt.spans]
        request: dict[str, Any] = {"prompt_token_ids": ids}
        if views:
            request["multi_modal_data"] = {"image": [await self._image(view) for view in views]}
            request["multi_modal_uuids"] = {"image": [repr(view) for view in views]}  # spares hashing pixels
        parameters = SamplingParams(
            max_tokens=sampling.max_new_tokens,
            temperature=sampling.temperature or 0.0,
            seed=sampling.seed,
            logprobs=0,
            logit_bias=dict.fromkeys(self.family.banned_ids, -math.inf),
            ignore_eos=True,  # the family knows every end token
            stop_token_ids=[] if sampling.ignore_eos else list(self.family.stop_ids),
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        (result,) = [output async for output in self.engine.generate(request, parameters, uuid.uuid4().hex)]
        if list(result.prompt_token_ids) != prompt.ids:
            raise FarseekError("vLLM expanded an image into other tokens than the learner will read")
        reply = result.outputs[0]
        logprobs = [step[token].logprob for token, step in zip(reply.token_ids, reply.logprobs, strict=True)]
        return list(reply.token_ids), logprobs

    async def _image(self, view: View) -> Image.Image:
        """A group's turns wait for one resize, off the event loop."""
        if view not in self._images:
            self._images[view] = asyncio.ensure_future(asyncio.to_thread(self.pixels, view))
        try:
            return await asyncio.shield(self._images[view])
        except Exception:
            self._images.pop(view, None)
            raise
