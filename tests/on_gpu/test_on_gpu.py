"""What only a GPU does. The tests of the step, the learner and the sampler run there too: see `make test-gpu`."""

import asyncio
import json
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

import tiny
from episodes import DEVICE, embedded, mixed_batch
from farseek.learning.batching import rows_of, split
from farseek.learning.export import in_buckets
from farseek.learning.objective import Objective
from farseek.learning.policy import Policy
from farseek.learning.step import micro_batch_loss
from farseek.models.broadcast import Channel, meet
from farseek.models.family import open_family
from farseek.models.vision import Vision
from plain import Plain
from processes import succeed
from ranks import as_another_host
from runs import SMALL, four_tasks, metrics, reasoner
from standins import chat_endpoint

pytestmark = pytest.mark.skipif(DEVICE.type != "cuda", reason="these need a GPU: make test-gpu")


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_bfloat16_gradients_are_about_as_close_to_exact_ones_as_those_of_transformers(checkpoint, store, name):
    folder = checkpoint(name)
    trajectories = asyncio.run(mixed_batch(embedded(folder, store), store))
    exact, rounded = Plain(folder, store), Plain(folder, store, torch.bfloat16)
    model = (family := open_family(folder)).load(torch.bfloat16).to(DEVICE)
    policy, vision = Policy(family, model).requires_grad_(True), Vision(family, model, store.pixels)
    for rows in split(rows_of(trajectories), 1, 250)[0]:
        micro_batch_loss(rows, policy, None, vision, Objective())[0].backward()
    expected = exact.gradients(exact.loss(trajectories))

    def error(found):
        return torch.cat([(found[key].cpu() - value).flatten() for key, value in expected.items()]).norm()

    ours = {key: weight.grad for key, weight in policy.by_name.items()}
    assert error(ours) < 2 * error(rounded.gradients(rounded.loss(trajectories)))


def test_weights_arrive_whole_by_nccl():
    listener = socket.create_server(("127.0.0.1", 0))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ends = [pool.submit(_exchange, listener.getsockname(), *own) for own in [(0, listener), (1, None)]]
        sent, received = (end.result(120) for end in ends)
    assert received == sent and len(sent) == 3


def _exchange(address, rank, listener):
    os.environ.update(as_another_host(rank))
    channel = Channel(meet(address, rank, 2, listener), rank, 2, DEVICE)
    if rank:
        weights = dict(channel.receive())
    else:
        weights = {"a": torch.randn(300, 200).T, "b": torch.randn(7).bfloat16(), "c": torch.randn(2, 5, device=DEVICE)}
        channel.send(in_buckets(iter(weights.items()), 1000))
    return {name: (weight.dtype, weight.tolist()) for name, weight in weights.items()}


def test_sft_then_hybrid_grpo_on_one_shared_gpu_with_the_defaults(checkpoint, tmp_path):
    tasks, recipe = four_tasks(tmp_path), tmp_path / "mine.yaml"
    recipe.write_text(
        "stages:\n"
        "  sft: {steps: 90, batch: 2, lr: 5.0e-3, decay: 0.5, validate_every: 90}\n"
        "  grpo: {steps: 3, batch: 4, group: 6, lr: 1.0e-4, colocate: true, sampling: {temperature: 1.3}}\n"
    )
    with chat_endpoint(reasoner) as (url, _):
        given = [f"model={checkpoint('qwen3_vl')}", f"tasks={tasks}", f"dev_tasks={tasks}", f"out={tmp_path}/out"]
        given += [*SMALL, "searcher.crop_prompt=", "sampling.max_new_tokens=160", "sampling.engine=transformers"]
        succeed(["farseek", "run", recipe, *given, "reasoner.model=m", f"reasoner.base_url={url}"])
    assert metrics(tmp_path / "out/sft")[-1]["dev/iou"] > 0.9
    steps = metrics(tmp_path / "out/grpo")
    assert all(step["logprob_gap"] < 0.02 for step in steps) and any(step["grad_norm"] > 0 for step in steps)
    assert json.loads((tmp_path / "out/grpo/model/config.json").read_text())["dtype"] == "bfloat16"
    asked = ["farseek", "locate", tmp_path / "0.png", "the key", "--json", f"model={tmp_path}/out/grpo/model"]
    assert json.loads(succeed([*asked, "sampling.engine=transformers"]).stdout)["box"] == [30, 40, 120, 100]
