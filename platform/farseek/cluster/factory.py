"""Running a pipeline's items on Ray Data, under one cap on model calls."""

import asyncio
import functools
import logging
import math
import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from farseek import settling, wiring
from farseek.cluster.placement import Placement
from farseek.cluster.samplers import RemoteSampler
from farseek.cluster.session import plain_errors
from farseek.config.settings import Settings
from farseek.errors import FarseekError
from farseek.synthesis.calls import Calls, Metered
from farseek.synthesis.pipeline import Item, Made, Pipeline
from farseek.synthesis.pipelines import PIPELINES
from farseek.synthesis.running import run_item

MAX_WORKERS = 32  # unless the user asks for more
MAX_BLOCKS = 10_000


@ray.remote
class Purse:
    def __init__(self, calls: int) -> None:
        self.calls = calls

    def spend(self, calls: int) -> bool:
        if enough := calls <= max(self.calls, 0):
            self.calls -= calls
        return enough


class Worker:
    """Ray Data calls it from several threads, whose items all wait on one event loop."""

    def __init__(
        self, name: str, settings: Settings, out: Path, done: Path, purse: Any, local: RemoteSampler | None, cores: int
    ) -> None:
        os.environ["OMP_NUM_THREADS"] = os.environ["VIPS_CONCURRENCY"] = str(cores)
        self.name, self.settings, self.out, self.done, self.purse, self.local = name, settings, out, done, purse, local
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        outcome = asyncio.run_coroutine_threadsafe(self._run(pickle.loads(row["item"])), self.loop).result()
        return {"outcome": pickle.dumps(outcome)}

    async def _run(self, item: Item[Any]) -> Made | FarseekError:
        try:
            return await run_item(self.pipeline, item, self.done)
        except (FarseekError, OSError) as error:  # as a value, since Ray Data would bury it in tracebacks
            return FarseekError(str(error))

    @functools.cached_property
    def pipeline(self) -> Pipeline[Any]:
        meter = functools.partial(Metered, Calls(self.out), self.purse.spend.remote)
        return wiring.build_pipeline(PIPELINES[self.name], self.settings, self.out, meter, self.local)


@contextmanager
def _no_standard_error() -> Iterator[None]:
    with os.fdopen(os.dup(2)) as kept, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def run_items(
    placement: Placement, name: str, items: Sequence[Item[Any]], out: Path, done: Path, local: RemoteSampler | None
) -> Iterator[Made]:
    """The result of each item, as they finish."""
    import ray.data

    settings, near = placement.settings, placement.near_files()
    cores = (os.cpu_count() or 1) if near else int(ray.cluster_resources().get("CPU", 1))
    workers = min(settings.workers or min(max(cores, 1), MAX_WORKERS), len(items))
    threads = math.ceil(settings.concurrency / workers) if settling.has_models(settings) else 1
    # Ray logs an error, once, for any actor that may restart and has a stored argument, as Ray Data's all do.
    with _no_standard_error():
        purse = placement.start_one(Purse, ray.put(settings.max_calls - Calls(out).count()), max_restarts=1)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    pool = ray.data.ActorPoolStrategy(
        size=workers,
        max_concurrent_calls_per_actor=threads,
        max_tasks_in_flight_per_actor=threads + 1,
        enable_true_multi_threading=True,
    )
    share = 1 if cores >= workers or not settings.workers else math.floor(100 * cores / workers) / 100
    rows = [{"item": pickle.dumps(item)} for item in items]
    results = ray.data.from_items(rows, override_num_blocks=min(len(rows), MAX_BLOCKS)).map(
        Worker,
        fn_constructor_args=(name, settings, out, done, purse, local, max(cores // workers, 1)),
        compute=pool,
        **near or {"num_cpus": share},
    )
    with plain_errors():
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0, batch_format="pyarrow"):
            for outcome in map(pickle.loads, batch["outcome"].to_pylist()):
                if isinstance(outcome, FarseekError):
                    raise outcome
                yield outcome
