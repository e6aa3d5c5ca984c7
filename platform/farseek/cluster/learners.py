"""DeepSpeed ranks in Ray actors."""

import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from farseek import settling, storage, wiring
from farseek.assets.store import open_store
from farseek.cluster.cpu import use_cores
from farseek.cluster.placement import Placement
from farseek.cluster.session import results
from farseek.cluster.weights import Packed, pack
from farseek.config.settings import Settings
from farseek.errors import InputError
from farseek.learning.batching import Row, split
from farseek.learning.objective import Objective
from farseek.models.hub import for_any_machine

if TYPE_CHECKING:
    from farseek.learning.learner import Learner
    from farseek.models.broadcast import Channel

MICRO_BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}
DEATH_SECONDS = 30  # within which Ray notices that a machine has gone


@ray.remote
class LearnerActor:
    learner: "Learner"  # noqa: UP037  (Ray evaluates an actor's annotations)
    channel: "Channel | None" = None  # noqa: UP037

    def listen(self) -> tuple[str, int]:
        """The port is bound before it is announced, so no other job can take it."""
        self.listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self.listener.getsockname()

    def open(self, settings: Settings, objective: Objective, rank: int, address: tuple[str, int]) -> None:
        # Ray shows each actor only its own GPU.
        os.environ.update(DS_ACCELERATOR=settings.device, RANK=str(rank), LOCAL_RANK="0")
        os.environ.update(WORLD_SIZE=str(settings.learners))
        use_cores(settings, settings.learners)
        from torch import distributed

        from farseek.learning.learner import Learner
        from farseek.models.broadcast import PATIENCE, meet
        from farseek.models.family import open_family

        store = meet(address, rank, settings.learners, self.listener if rank == 0 else None)
        device, dtype = settling.hardware(settings)
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=PATIENCE, world_size=settings.learners, rank=rank, store=store)
        # vLLM keeps its vision features to itself, so writing ours would serve nobody.
        features = None if settling.uses_vllm(settings, device.type == "cuda") else wiring.features_folder()
        family, pixels = open_family(settings.model or "", settings.families), open_store().pixels
        self.learner = Learner(family, settings, objective, pixels, dtype=dtype, device=device, features=features)

    def check_sees(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(
                f"the learner at {ray.util.get_node_ip_address()} does not see {folder}; "
                "put `out` on a shared file system, or on S3"
            )

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.learner, method)(*arguments)

    def open_channel(self, address: tuple[str, int], size: int) -> None:
        from farseek.models.broadcast import Channel, meet

        if self.channel:
            self.channel.close()
        self.channel = Channel(meet(address, 0, size, self.listener), 0, size, self.learner.vision.device)

    def send(self) -> None:
        if self.channel:
            return self.channel.send(self.learner.weights())
        for _ in self.learner.weights():  # the rank that sends needs this rank's shards
            pass

    def next_bucket(self, first: bool, send: bool) -> tuple[bool, Packed]:
        """Whether there was another bucket, and from the rank that sends, the bucket."""
        if first:
            self.buckets = self.learner.weights()
        bucket = next(self.buckets, {})
        return bool(bucket), pack(bucket) if send else {}


class Learners:
    def __init__(self, placement: Placement, objective: Objective) -> None:
        self.placement, self.settings = placement, placement.settings
        self.actors = placement.start(LearnerActor, "learner")
        address = self.actors[0].listen.remote()
        own = self.settings.model_copy(update={"model": for_any_machine(self.settings.model or "", self.settings.out)})
        self._opening = [a.open.remote(own, objective, rank, address) for rank, a in enumerate(self.actors)]

    def ready(self, folder: Path) -> None:
        """A rank that lacks `folder` would write its share of each checkpoint where no other can read it."""
        if not storage.url_of(folder):
            results([actor.check_sees.remote(folder) for actor in self.actors])
        results(self._opening)
        self.placement.watch = lambda: results(self._pings())

    def step(self, rows: Sequence[Row], lr: float) -> dict[str, float]:
        limit = self.settings.micro_batch_tokens or MICRO_BATCH_TOKENS[self.settings.device]
        shares = zip(self.actors, split(rows, len(self.actors), limit), strict=True)
        return dict(self._results([actor.call.remote("step", share, lr) for actor, share in shares])[0])

    def call(self, method: str, *arguments: Any) -> None:
        """Call a method of `Learner` on every rank."""
        self._results([actor.call.remote(method, *arguments) for actor in self.actors])

    def send(self) -> list[Any]:
        """Start a broadcast of the weights, which ends once the samplers have received it."""
        return [actor.send.remote() for actor in self.actors]

    def weights(self) -> Iterator[Any]:
        """A reference to each bucket in turn. The weights themselves never pass through the driver."""
        first = True
        while True:
            calls = [a.next_bucket.options(num_returns=2).remote(first, a is self.actors[0]) for a in self.actors]
            if not all(self._results([more for more, _ in calls])):
                return
            first = False
            yield calls[0][1]

    def _pings(self) -> list[Any]:
        return [actor.__ray_ready__.remote() for actor in self.actors]

    def _results(self, calls: list[Any]) -> list[Any]:
        """A rank often reports a broken connection before Ray reports the death that broke it."""
        try:
            return results(calls)
        except RuntimeError:
            results(ray.wait(self._pings(), num_returns=len(self.actors), timeout=DEATH_SECONDS)[0])
            raise
