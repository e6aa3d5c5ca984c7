"""Which actor gets which GPU."""

import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from farseek import storage
from farseek.config.settings import Settings
from farseek.errors import InputError

Role = Literal["learner", "sampler", "reasoner"]

# Ray starts such an actor again, and sends it the calls that were under way; but not one that keeps killing it.
RESTARTING = {"max_restarts": -1, "max_task_retries": 3}
SHARES: dict[Role, float] = {"learner": 0.5, "sampler": 0.3, "reasoner": 0.2}  # of a shared GPU


def gpus_needed(counts: dict[Role, int], gpus_each: int, colocated: bool) -> int:
    if colocated:
        return max(counts.values())
    return sum(count * (1 if role == "learner" else gpus_each) for role, count in counts.items())


def colocates(settings: Settings, counts: dict[Role, int], gpus: int, most: int | None = None) -> bool:
    """With `device=cuda` the cluster may still grow, so only the `most` GPUs that it can ever have are a limit."""
    each, now = settings.sampling.gpus, settings.device == "auto"
    colocated = now and gpus < gpus_needed(counts, each, False) if settings.colocate is None else settings.colocate
    if colocated and each > 1:
        raise InputError(f"samplers of {each} GPUs cannot share them: this needs {gpus_needed(counts, each, False)}")
    if (limit := gpus if now else most) is not None and (needed := gpus_needed(counts, each, colocated)) > limit:
        roles = ", ".join(f"{n} {role}(s) of {1 if role == 'learner' else each}" for role, n in counts.items() if n)
        raise InputError(f"{roles} need {needed} GPUs, and the cluster {'has' if now else 'can have'} {limit}")
    return colocated


def cluster_gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def most_gpus() -> int | None:
    """What the cluster can ever have. None if machines may yet be added by hand."""
    if limits := ray._private.state.state.get_max_resources_from_cluster_config():  # an autoscaler's
        return max(int(limits.get("GPU", 0)), cluster_gpus())
    return cluster_gpus() if ray.util.get_node_ip_address() == "127.0.0.1" else None  # nothing can join on loopback


class Placement:
    """Starts actors, and ends them all when it closes."""

    def __init__(self, settings: Settings, counts: dict[Role, int], cleanup: ExitStack) -> None:
        gpus = cluster_gpus()
        self.on_gpu = settings.device == "cuda" or (settings.device == "auto" and gpus > 0)
        self.settings = settings.model_copy(update={"device": "cuda" if self.on_gpu else "cpu"})
        self.counts, self.cleanup = counts, cleanup
        self.shared = None
        self.menders: list[Callable[[], None]] = []
        self.watch: Callable[[], object] = bool  # raises if an actor has died that cannot restart
        if self.on_gpu and colocates(settings, counts, gpus, most_gpus()):
            self.shared = placement_group([{"GPU": 1}] * max(counts.values()))
            cleanup.callback(remove_placement_group, self.shared)

    def start(self, actor: Any, role: Role, **options: Any) -> list[Any]:
        return [self.start_one(actor, **self._options(role, index), **options) for index in range(self.counts[role])]

    def start_runners(self, actor: Any, build: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Actors that run episodes. On a cluster, asking for a core is what starts more CPU workers."""
        # As bytes, since Ray logs an error for any actor that may restart and is given another's handle.
        pickled = pickle.dumps(functools.partial(build, *arguments))
        options = {"num_cpus": int(self.on_gpu), **self.near_files(), **RESTARTING}
        return [self.start_one(actor, pickled, **options) for _ in range(self.settings.rollout_actors)]

    def near_files(self) -> dict[str, Any]:
        """With `out` on S3, only this machine is known to have the user's files and the run's."""
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        return {"label_selector": here, "num_cpus": 0} if storage.is_remote(self.settings.out) else {}

    def mend(self) -> None:
        """Call it while waiting for episodes, which may themselves be waiting for a sampler that has restarted."""
        self.watch()
        for mender in self.menders:
            mender()

    def start_one(self, actor: Any, *arguments: Any, **options: Any) -> Any:
        # Roles take turns on a small machine's cores, so reserving them would only deadlock.
        handle = actor.options(**{"num_cpus": 0, **options}).remote(*arguments)
        self.cleanup.callback(ray.kill, handle)
        return handle

    @functools.cached_property
    def _machines(self) -> list[str]:
        """Those that offer cores, or else this one."""
        nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
        return nodes or [ray.get_runtime_context().get_node_id()]

    def _options(self, role: Role, index: int) -> dict[str, Any]:
        if self.shared:
            strategy = PlacementGroupSchedulingStrategy(self.shared, placement_group_bundle_index=index)
            return {"num_gpus": SHARES[role], "scheduling_strategy": strategy}
        if not self.on_gpu:  # dealt out to the machines in turn
            turn = NodeAffinitySchedulingStrategy(self._machines[index % len(self._machines)], soft=True)
            return {"scheduling_strategy": turn, "memory": 1}  # Ray puts an actor that reserves nothing anywhere
        return {"num_gpus": 1 if role == "learner" else self.settings.sampling.gpus}


@contextmanager
def placed(settings: Settings, counts: dict[Role, int]) -> Iterator[Placement]:
    with ExitStack() as cleanup:
        yield Placement(settings, counts, cleanup)
