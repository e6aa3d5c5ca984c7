"""Evaluation across Ray actors, each with many episodes in flight."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ray

from farseek import wiring
from farseek.cluster.placement import Placement
from farseek.cluster.runner import Runner
from farseek.cluster.samplers import RemoteSampler
from farseek.cluster.session import first_of
from farseek.config.settings import Settings
from farseek.evaluation.results import Result
from farseek.types import Task

Trial = tuple[Task, int, Result | None]  # the arguments of `Examiner.examine`


@ray.remote(max_concurrency=10_000)
class ExaminerActor(Runner):
    """Holds an `Examiner`."""


def examine_all(
    placement: Placement, settings: Settings, trials: Iterable[Trial], pictures: Path | None,
    searcher: RemoteSampler | None, reasoner: RemoteSampler | None,
) -> Iterator[Result]:  # fmt: skip
    """Each trial's result, as they finish."""
    actors = placement.start_runners(ExaminerActor, wiring.build_examiner, settings, pictures, searcher, reasoner)
    launches = (actor.call.remote("examine", *trial) for trial, actor in zip(trials, itertools.cycle(actors)))
    running: list[Any] = list(itertools.islice(launches, settings.concurrency))
    while running:
        result, running = first_of(running, placement.mend)
        running += itertools.islice(launches, 1)
        yield result
    for actor in actors:
        ray.kill(actor)
