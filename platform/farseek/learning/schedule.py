"""What each step trains on, and how fast. Both follow from the step's number, so resuming needs no cursor."""

import functools
import random
from collections import defaultdict
from collections.abc import Sequence

from farseek.types import Task


class TaskStream:
    """Every task once in each epoch. Up to `run` tasks of one image stay together, to share its tokens."""

    def __init__(self, tasks: Sequence[Task], seed: int, run: int = 1) -> None:
        self.tasks, self.seed, self.run = tasks, seed, run
        self._shuffled = functools.lru_cache(2)(self._shuffle)  # rollouts that run ahead are in the next epoch

    def take(self, start: int, stop: int) -> list[Task]:
        positions = (divmod(position, len(self.tasks)) for position in range(start, stop))
        return [self._shuffled(epoch)[index] for epoch, index in positions]

    def _shuffle(self, epoch: int) -> list[Task]:
        shuffler = random.Random(f"{self.seed} {epoch}")
        by_image = defaultdict(list)
        for task in shuffler.sample(self.tasks, len(self.tasks)):
            by_image[task.images].append(task)
        runs = [same[i : i + self.run] for same in by_image.values() for i in range(0, len(same), self.run)]
        shuffler.shuffle(runs)
        return [task for run in runs for task in run]


def in_loop_prompts_before(step: int, batch: int, share: float) -> int:
    """Rounded over the whole run, so that a share smaller than one prompt a step is still honoured."""
    return round(step * batch * share)


def learning_rate(peak: float, step: int, steps: int, warmup: int, decay: float) -> float:
    """A linear rise, a plateau and a linear fall. Steps count from 0, and none has a rate of zero."""
    return peak * min(1.0, (step + 1) / (warmup + 1), (steps - step) / (decay * steps + 1))
