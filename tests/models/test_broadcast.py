import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import torch

from episodes import embedded, mixed_batch
from farseek.learning.export import in_buckets
from farseek.models.broadcast import Channel, meet
from plain import Plain


def test_two_samplers_take_each_broadcast_whole_and_forget_the_old_weights(checkpoint, store):
    samplers = [embedded(checkpoint("qwen3_vl_moe"), store) for _ in range(2)]
    plain, listener = Plain(checkpoint("qwen3_vl_moe"), store), socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    language = {name: weight.data for name, weight in plain.model.named_parameters() if "visual" not in name}

    async def follow(sampler, rank):
        await sampler.join(address, rank, 3)
        for version in 1, 2:
            await mixed_batch(sampler, store)
            await sampler.sleep()
            await sampler.receive()
            await sampler.resume(version)
        return await mixed_batch(sampler, store)

    with ThreadPoolExecutor() as pool:
        following = [pool.submit(asyncio.run, follow(sampler, rank)) for rank, sampler in enumerate(samplers, 1)]
        channel = Channel(meet(address, 0, 3, listener), 0, 3, torch.device("cpu"))
        for _ in range(2):
            channel.send(in_buckets(((name, weight.mul_(1.2)) for name, weight in language.items()), 100_000))
    turns = [turn for own in following for trajectory in own.result() for turn in trajectory.turns]
    assert max(plain.gap(turn.tokens) for turn in turns) < 1e-4
