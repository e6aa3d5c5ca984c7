"""Real DeepSpeed ranks in processes that stay up, so that many cases pay for one start."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import safetensors.torch
import torch

from episodes import DEVICE
from farseek import settling
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.learning.batching import split
from farseek.models import compiling
from farseek.models.family import open_family

DEADLINE = 120
_held = {}


class Ranks:
    def __init__(self, count, meeting_point):
        context = multiprocessing.get_context("spawn")
        self.pools = [ProcessPoolExecutor(1, context) for _ in range(count)]
        self._each(_join, [(rank, count, str(meeting_point)) for rank in range(count)])

    def open(self, folder, objective, **settings):
        self._each(_open, [(folder, objective, settings)] * len(self.pools))

    def compile(self, devices, again=True):
        """Trace the fused functions on these devices. Unless `again`, a further tracing is an error."""
        self._each(_compile, [(devices, again)] * len(self.pools))

    def step(self, rows, lr, max_nodes=10_000):
        return self.step_with(split(rows, len(self.pools), max_nodes), lr)

    def step_with(self, shares, lr):
        return self._each(_call, [("step", share, lr) for share in shares])[0]

    def call(self, *arguments):
        return self._each(_call, [arguments] * len(self.pools))[0]

    def weights(self):
        return safetensors.torch.load(self._each(_weights, [()] * len(self.pools))[0])

    def first_gradients(self, folder):
        """After one step, Adam's first moment is a tenth of the gradient."""
        folder.mkdir()
        self.call("save_checkpoint", folder)
        state = {k: v for path in folder.iterdir() for k, v in safetensors.torch.load_file(path).items()}
        names = self._each(_names, [()] * len(self.pools))[0]
        return {name: state[f"{own}/exp_avg"] * 10 for own, name in names.items()}

    def close(self):
        for pool in self.pools:
            for process in list(pool._processes.values()):
                process.kill()
            pool.shutdown()

    def _each(self, function, arguments):
        futures = [pool.submit(function, *own) for pool, own in zip(self.pools, arguments, strict=True)]
        return [future.result(DEADLINE) for future in futures]


def as_another_host(rank):
    """NCCL refuses two ranks on one GPU, unless it takes them for two machines."""
    return {"NCCL_HOSTID": f"host-{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def _join(rank, count, meeting_point):
    os.environ.update(DS_ACCELERATOR=DEVICE.type, GLOO_SOCKET_IFNAME="lo", **as_another_host(rank))
    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(count))
    torch.set_num_threads(1)
    backend = "nccl" if DEVICE.type == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, f"file://{meeting_point}", rank=rank, world_size=count)


def _open(folder, objective, values):
    from farseek.learning.learner import Learner

    if _held:
        _held.pop("learner").engine.destroy()
    settings = settings_from({"device": DEVICE.type, "dtype": "float32", "max_grad_norm": 0, **values})
    device, dtype = settling.hardware(settings)
    pixels = open_store().pixels
    _held["learner"] = Learner(open_family(folder), settings, objective, pixels, dtype=dtype, device=device)


def _compile(devices, again):
    compiling.DEVICES = devices
    torch.compiler.set_stance("default", force_backend="aot_eager" if "cpu" in devices else None)  # no C++ compiler
    torch._dynamo.config.error_on_recompile = not again


def _call(method, *arguments):
    return getattr(_held["learner"], method)(*arguments)


def _weights():
    return safetensors.torch.save({k: v.clone() for bucket in _held["learner"].weights() for k, v in bucket.items()})


def _names():
    learner = _held["learner"]
    names = {id(weight): name for name, weight in learner.policy.by_name.items()}
    return {own: names.get(id(weight), own) for own, weight in learner.trained.items()}
