"""Rollout actors: each keeps many episodes in flight, so a slow reasoner never idles a sampler."""

import itertools
from collections.abc import Callable, Sequence

import ray

from farseek import wiring
from farseek.cluster.placement import Placement
from farseek.cluster.runner import Runner
from farseek.cluster.samplers import RemoteSampler
from farseek.cluster.session import results
from farseek.learning.rollouts import Group, Prompt


@ray.remote
class RolloutActor(Runner):
    """Holds a `Roller`."""


class Rollouts:
    def __init__(self, placement: Placement, policy: RemoteSampler, reasoner: RemoteSampler | None) -> None:
        self.placement = placement
        actors = placement.start_runners(RolloutActor, wiring.build_roller, placement.settings, policy, reasoner)
        self._turns = itertools.cycle(actors)

    def launch(self, prompts: Sequence[Prompt]) -> Callable[[], list[Group]]:
        """Start the prompts, and return what waits for all of them: dropping slow ones favours easy tasks."""
        refs = [next(self._turns).call.remote("roll", prompt) for prompt in prompts]
        return lambda: results(refs, self.placement.mend)


def check_keys(placement: Placement) -> None:
    """A key that only the driver has should fail now, not once the models have loaded."""
    settings = placement.settings
    if placement.on_gpu and (settings.in_loop_share or settings.agent == "reasoner"):
        results([ray.remote(wiring.check_endpoints).options(**placement.near_files()).remote(settings)])
