"""The vLLM sampler on the real engine. `make test-vllm` runs these in an environment of their own."""

import asyncio
import json
import socket
from contextlib import closing

import pytest
import torch

import tiny
from episodes import DEVICE, MAX_PIXELS, conversation, mixed_batch, picture, view
from farseek import wiring
from farseek.config.loading import settings_from
from farseek.learning.merge import merge
from farseek.models.broadcast import Channel, meet
from farseek.models.sampler import Sampling
from farseek.types import Message
from plain import Plain
from processes import run, succeed

ENGINE = {"sampling.engine": "vllm", "sampling.context": 1024, "sampling.vllm.enforce_eager": True, "dtype": "float32"}
CLOSE = 5e-3


def start(folder, max_pixels=MAX_PIXELS):
    return closing(wiring.local_sampler(settings_from(ENGINE), str(folder), max_pixels))


def worst_gap(plain, trajectories, temperature=1.0):
    return max(plain.gap(turn.tokens, temperature) for trajectory in trajectories for turn in trajectory.turns)


async def update(sampler, weights, version):
    await (sampler.sleep() if version % 2 else sampler.pause())  # after a sleep, the same images are sent again
    names = list(weights)
    for bucket in names[::2], names[1::2]:
        sampler.load({name: weights[name] for name in bucket})
    await sampler.resume(version)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_rollouts_match_plain_transformers_before_and_after_each_kind_of_update(checkpoint, store, name):
    """The sampler also checks at every turn that the engine's prompt ids are the learner's."""
    # Both expert matrices cannot be square at once; with this width the first is.
    options = {"moe_intermediate_size": 64} if name == "qwen3_vl_moe" else {}
    plain, other = (Plain(checkpoint(name, seed=seed, **options), store) for seed in (0, 1))
    fresh = other.model.state_dict()
    tower = {key: weight for key, weight in fresh.items() if "visual" in key or "vision" in key or "connector" in key}
    language = {key: weight for key, weight in fresh.items() if key not in tower}
    adapted = {key: weight * 1.5 for key, weight in language.items() if key.endswith("_proj.weight")}  # as LoRA sends

    async def scenario():
        with start(checkpoint(name, seed=0, **options)) as sampler:
            if options:  # vLLM and transformers read a square from a file in opposite ways
                await update(sampler, plain.model.state_dict(), 0)
            assert worst_gap(plain, await mixed_batch(sampler, store, 0.6), 0.6) < CLOSE
            for version, weights in enumerate([language, tower, adapted], 1):
                await update(sampler, weights, version)
                trajectories = await mixed_batch(sampler, store, 1.3)
                assert worst_gap(plain, trajectories, 1.3) > 0.1
                plain.model.load_state_dict(weights, strict=False)
                assert worst_gap(plain, trajectories, 1.3) < CLOSE
                assert trajectories[0].turns[-1].tokens.version == version

            looking, replies = trajectories[0].messages[:1], []
            for _ in range(3):
                replies.append((await sampler.sample(looking, Sampling(5, 0.0, ignore_eos=True))).tokens.reply)
                await sampler.sleep()
                await sampler.resume(3)
            assert len(replies[0]) == 5 and replies == [replies[0]] * 3

            for end in sampler.family.stop_ids:
                with torch.no_grad():
                    plain.model.get_input_embeddings().weight[:, 0] = 50
                    plain.model.lm_head.weight[plain.banned, 0] = 5
                    plain.model.lm_head.weight[list(sampler.family.stop_ids), 0] = 0
                    plain.model.lm_head.weight[end, 0] = 2
                await update(sampler, plain.model.state_dict(), 4)
                turn = await sampler.sample([Message("user", ("Hello",))], Sampling(9, 1.0))
                assert (turn.tokens.reply, turn.truncated) == ([end], False) and plain.gap(turn.tokens) < CLOSE

    asyncio.run(scenario())


def test_a_broadcast_reaches_a_paused_engine(checkpoint, store, monkeypatch):
    """Only then does vLLM lend its KV cache's memory to the update."""
    plain, updated = (Plain(checkpoint("qwen3_vl", seed=seed), store) for seed in (0, 1))
    listener = socket.create_server(("127.0.0.1", 0))
    address, paused_states = listener.getsockname(), []

    def send_weights():
        Channel(meet(address, 0, 2, listener), 0, 2, DEVICE).send([updated.model.state_dict()])

    async def scenario():
        with start(checkpoint("qwen3_vl", seed=0)) as sampler:
            call_workers = sampler.engine.collective_rpc

            async def record_call(method, **options):
                if method == "receive_weights":
                    paused_states.append(await sampler.engine.is_paused())
                return await call_workers(method, **options)

            sampler.engine.collective_rpc = record_call
            monkeypatch.setenv("NCCL_HOSTID", "learner")  # NCCL refuses two ranks on one GPU of one host
            sending = asyncio.ensure_future(asyncio.to_thread(send_weights))
            await sampler.join(address, 1, 2)
            await sampler.pause()
            await asyncio.gather(sampler.receive(), sending)
            await sampler.resume(1)
            return await mixed_batch(sampler, store)

    trajectories = asyncio.run(scenario())
    assert paused_states == [True]
    assert worst_gap(updated, trajectories) < CLOSE < 0.1 < worst_gap(plain, trajectories)


def test_the_real_smolvlm_merged_with_smollm_loads_and_does_rollouts_with_crops(store, tmp_path):
    merge(tiny.SMOLVLM, tiny.SMOLLM, tmp_path / "merged")

    async def scenario():
        with start(tmp_path / "merged", 512**2) as sampler:
            first, crop = (view(store, sampler.lens, seed) for seed in (0, 1))
            question = Message("user", (first, "Describe this picture."))
            group = await asyncio.gather(*(conversation(sampler, question, [crop], [6, 4], seed) for seed in range(2)))
            return group, await sampler.sample([Message("user", ("What is the capital of France?",))], Sampling(16))

    group, answer = asyncio.run(scenario())
    assert worst_gap(Plain(tmp_path / "merged", store), group) < CLOSE and "Paris" in answer.message.text


def test_grpo_samples_with_vllm_in_a_ray_actor_and_its_model_loads_there_again(checkpoint, tmp_path):
    (tmp_path / "a.png").write_bytes(picture(0))
    (tmp_path / "t.jsonl").write_text('{"images": ["a.png"], "description": "it", "box": [1, 2, 30, 40]}')
    engine = [f"{key}={value}" for key, value in ENGINE.items()] + ["sampling.max_new_tokens=6"]
    given = [f"model={checkpoint('qwen3_vl_moe')}", "tasks=t.jsonl", "out=out", "reward=random", "lr=3e-3", "steps=3"]
    given += ["broadcast=true", "batch=1", "group=4", f"searcher.max_pixels={MAX_PIXELS}", "searcher.system_prompt="]
    succeed(["farseek", "train", "grpo", *given, *engine], cwd=tmp_path)
    steps = [json.loads(line) for line in (tmp_path / "out/metrics.jsonl").read_text().splitlines()]
    assert all(step["logprob_gap"] < CLOSE for step in steps) and steps[-1]["kl"] > 0.05
    found = run(["farseek", "locate", "a.png", "it", "--json", "model=out/model", *engine], cwd=tmp_path)
    assert found.returncode == 1 and "no valid answer" in found.stderr, found.stderr[-4000:]  # random weights
    assert json.loads(found.stdout)["stop"] in ("truncated", "malformed")
