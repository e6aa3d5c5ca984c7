"""Setting up an actor's process for tensor work on a CPU."""

import ctypes
import os
import platform

import psutil
import ray

from farseek.config.settings import Settings

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def use_cores(settings: Settings, sharers: int) -> None:
    """Give this actor its share of the machine, where Ray would leave it one thread. Call it before torch."""
    here = ray.get_runtime_context().get_node_id()
    granted = next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here)
    threads = max(int(min(granted, psutil.cpu_count(logical=False) or granted)) // sharers, 1)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    if settings.device == "cpu":
        keep_freed_memory()
    import torch

    torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again costs a fifth of a learner's step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**30)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_ARENA_MAX, 1)
