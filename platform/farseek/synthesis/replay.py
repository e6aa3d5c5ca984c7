"""Running items on stored replies alone, which shows whether a pipeline has any call left to pay for."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.synthesis.calls import Calls, Metered
from farseek.synthesis.pipeline import Item, Made, Pipeline
from farseek.synthesis.running import RUNNING, make_item, save_result
from farseek.types import Message, Turn
from farseek.utils.subprocesses import call_in_new_process

BuildPipeline = Callable[[Callable[..., Metered]], Pipeline[Any]]  # takes the wrapper of its samplers


@dataclass
class UnloadedSampler:
    """Stands for a hosted model in a replay, which needs its image sizes for the keys but never its weights."""

    lens: Lens

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        raise AssertionError("a replay has no budget for calls")


def replay_items(build: BuildPipeline, items: Sequence[Item[Any]], output_directory: Path, done: Path) -> list[Made]:
    """Return the results of the items before the first that needs a new call.

    They run in a subprocess, since an item that is left may be so because its file crashes a decoder.
    """
    while True:
        crashed_count = _count_crashed(done)
        results = call_in_new_process(functools.partial(_run_replay, build, items, output_directory, done))
        if results is not None:
            return results
        if _count_crashed(done) == crashed_count:  # no item is at fault, so another attempt would end alike
            return []


def _count_crashed(done: Path) -> int:
    return len(list((done / RUNNING).glob("*")))


def _run_replay(build: BuildPipeline, items: Sequence[Item[Any]], output_directory: Path, done: Path) -> list[Made]:
    needs_call = asyncio.Event()

    async def refuse_call(_count: int) -> bool:
        needs_call.set()
        return False

    async def replay() -> list[Made]:
        results = []
        for item in items:
            made = await make_item(pipeline, item, done)
            if needs_call.is_set():
                break
            save_result(made, done)
            results.append(made)
        return results

    pipeline = build(functools.partial(Metered, Calls(output_directory), refuse_call))
    return asyncio.run(replay())
