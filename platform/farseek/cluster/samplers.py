"""Samplers in Ray actors."""

import asyncio
import contextlib
import logging
import os
import statistics
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray

from farseek import settling, wiring
from farseek.cluster.cpu import use_cores
from farseek.cluster.learners import Learners
from farseek.cluster.placement import RESTARTING, SHARES, Placement, Role
from farseek.cluster.session import plain_errors, results
from farseek.cluster.weights import Packed, unpack
from farseek.config.settings import Settings
from farseek.errors import ActorDied, FarseekError, Stranded
from farseek.models.hub import for_any_machine
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.types import Message, Turn

if TYPE_CHECKING:
    from farseek.models.local import LocalSampler

ATTEMPTS = 3  # at one update
PATIENCE_SECONDS = 1800  # enough for an autoscaler to replace a machine

log = logging.getLogger(__name__)


@ray.remote(max_concurrency=100_000)  # turns that wait out a pause must not crowd out the call that ends it
class SamplerActor:
    """After a restart it is empty, and turns wait until the driver has given it a model and the current weights."""

    def __init__(self) -> None:
        self._sampler: LocalSampler | None = None
        self._serving = asyncio.Event()

    @property
    def sampler(self) -> "LocalSampler":  # noqa: UP037  (Ray evaluates an actor's annotations)
        if not self._sampler:
            raise ActorDied("a sampler keeps dying; the same command resumes the run")
        return self._sampler

    async def open(self, settings: Settings, model: str, max_pixels: int, awaits_weights: bool) -> Lens:
        use_cores(settings, settings.samplers)
        await self.close()
        self._sampler = wiring.local_sampler(settings, model, max_pixels)
        if not awaits_weights:
            self._serving.set()
        return self.sampler.lens

    async def is_open(self) -> bool:
        self._exit_if_broken()
        return bool(self._sampler)

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        await self._serving.wait()
        try:
            return await self.sampler.sample(messages, sampling)
        finally:
            self._exit_if_broken()

    async def pause(self) -> None:
        await self.sampler.pause()

    async def load(self, weights: Packed) -> None:
        self.sampler.load(unpack(weights))

    async def ranks(self) -> int:
        return self.sampler.ranks

    async def join(self, address: tuple[str, int], rank: int, size: int) -> None:
        await self.sampler.join(address, rank, size)

    async def receive(self) -> None:
        await self.sampler.receive()

    async def sleep(self) -> None:
        if self._sampler:
            await self._sampler.sleep()

    async def resume(self, version: int) -> None:
        await self.sampler.resume(version)
        self._serving.set()

    async def idle_seconds(self) -> float:
        return self._sampler.idle_seconds() if self._sampler else 0.0

    async def close(self) -> None:
        if self._sampler:
            self._sampler.close()
        self._sampler = None

    def _exit_if_broken(self) -> None:
        """vLLM's engine is a process of its own, and can die alone."""
        if self._sampler and not self._sampler.is_healthy():
            os._exit(1)


@dataclass
class RemoteSampler:
    actors: list[Any]
    lens: Lens

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        # A group's episodes, and all their turns, go to the sampler that has their prefix.
        request = next(message for message in messages if message.role == "user")
        actor = self.actors[zlib.crc32(ascii(request.parts).encode()) % len(self.actors)]
        with plain_errors():
            return await actor.sample.remote(messages, sampling)


class Samplers:
    """They restart, unless `mended` is false: then nobody calls `Placement.mend`, and turns would wait for ever."""

    def __init__(self, placement: Placement, role: Role, mended: bool = True) -> None:
        settings, self.placement = placement.settings, placement
        receives_weights = role == "sampler" and "learner" in placement.counts
        self.settings = settings
        if placement.shared:
            self.settings = settling.with_gpu_share(settings, SHARES[role])
        elif receives_weights:
            self.settings = settling.with_gpu_share(settings, settling.GPU_SHARE_WITH_HEADROOM)
        self.max_pixels = (settings.reasoner if "reasoner" in (role, settings.agent) else settings.searcher).max_pixels
        self.actors = placement.start(SamplerActor, role, **RESTARTING if mended else {})
        self.takes_turns = bool(placement.shared)
        # Rollouts that run ahead need their sampler while the learner works.
        self.sleeps = self.takes_turns and receives_weights and not settings.max_lag
        if self.sleeps:
            self.settings = settling.with_vllm(self.settings, enable_sleep_mode=True)
        self.broadcasts = not self.takes_turns and (
            placement.on_gpu if settings.broadcast is None else settings.broadcast
        )
        self._model, self._joined = "", False
        self._opening: list[Any] = []
        self._trained: tuple[Learners, int] | None = None  # whose weights they hold, and which version
        placement.menders.append(self._mend)
        placement.cleanup.callback(self._close)

    def open(self, model: str) -> Samplers:
        """Start loading a model, in place of any other."""
        self._model = for_any_machine(model, self.settings.out)
        self._opening = self._open(self.actors)
        if self.takes_turns:  # vLLM would count whatever else loads on its GPU meanwhile as its own memory
            self.ready()
        return self

    def ready(self) -> RemoteSampler:
        return RemoteSampler(self.actors, results(self._opening)[0])

    def make_room(self) -> None:
        """Leave a shared GPU to the learner, until the next `update`."""
        if self.sleeps:
            self._each("sleep")

    def update(self, learners: Learners, version: int) -> None:
        """Take new weights without a restart."""
        self._trained = learners, version
        for attempt in range(1, ATTEMPTS + 1):
            try:
                self._reopen(self._empty())
                self._each("pause")
                self._broadcast(learners) if self.broadcasts else self._pass_buckets(learners)
                if self.sleeps:
                    learners.call("free_memory")
                self._each("resume", version)
                return
            except ActorDied:
                if attempt == ATTEMPTS:
                    raise

    def idle_seconds(self) -> float:
        """For how long a sampler has had nothing to generate since the last call, on average."""
        return statistics.fmean(self._each("idle_seconds"))

    def _each(self, method: str, *arguments: Any) -> list[Any]:
        """One whose machine has died answers only when another machine has room for it."""
        self.ready()
        started, warned = time.monotonic(), False

        def watch() -> None:
            nonlocal warned
            self.placement.watch()
            if (waited := time.monotonic() - started) > PATIENCE_SECONDS:
                raise FarseekError(f"a sampler has not answered for {waited:.0f} s; the same command resumes the run")
            if waited > PATIENCE_SECONDS / 10 and not warned:
                warned = True
                log.warning("Still waiting for a sampler. If its machine has died, it needs a free GPU on another")

        return results([getattr(actor, method).remote(*arguments) for actor in self.actors], watch)

    def _open(self, actors: list[Any]) -> list[Any]:
        return [actor.open.remote(self.settings, self._model, self.max_pixels, bool(self._trained)) for actor in actors]

    def _empty(self) -> list[Any]:
        return [actor for actor, is_open in zip(self.actors, self._each("is_open"), strict=True) if not is_open]

    def _reopen(self, actors: list[Any]) -> None:
        if actors:
            log.warning("%d sampler(s) died, and start again", len(actors))
            if self._trained and self.takes_turns:
                self._trained[0].call("free_memory")
            self._joined = False
            results(self._open(actors))

    def _mend(self) -> None:
        if self._model and (empty := self._empty()):
            self.update(*self._trained) if self._trained else self._reopen(empty)

    def _pass_buckets(self, learners: Learners) -> None:
        for bucket in learners.weights():
            self._each("load", bucket)

    def _broadcast(self, learners: Learners) -> None:
        ranks, sender = self._each("ranks"), learners.actors[0]
        try:
            if not self._joined:
                address, size = sender.listen.remote(), 1 + sum(ranks)
                joining = [a.join.remote(address, 1 + sum(ranks[:n]), size) for n, a in enumerate(self.actors)]
                results([sender.open_channel.remote(address, size), *joining])
                self._joined = True
            results([*learners.send(), *(actor.receive.remote() for actor in self.actors)])
        except ActorDied as error:
            raise Stranded(str(error)) from error

    def _close(self) -> None:
        """vLLM has processes of its own to end."""
        with contextlib.suppress(ray.exceptions.RayError):
            ray.get([actor.close.remote() for actor in self.actors], timeout=10)
