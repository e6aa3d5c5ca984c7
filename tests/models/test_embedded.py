import asyncio
import json
import shutil
import threading
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention.varlen import varlen_attn

import tiny
from episodes import DEVICE, conversation, embedded, mixed_batch, view
from farseek.agents.lazy import LazySearcher
from farseek.errors import ContextFull, InputError
from farseek.models import attention, generation, vision
from farseek.models.sampler import Sampling
from farseek.types import Message, View
from plain import Plain

HELLO = [Message("user", ("Find the red circle",))]


def all_tokens(trajectories):
    return [turn.tokens for trajectory in trajectories for turn in trajectory.turns]


def favour(model, token_ids):
    """Make these tokens all but certain, through a feature that is large in every hidden state."""
    with torch.no_grad():
        model.get_input_embeddings().weight[:, 0] = 50
        model.lm_head.weight[token_ids, 0] = 5


@pytest.mark.parametrize(
    ("name", "temperature"), [*((name, 1.0) for name in tiny.FAMILIES), ("qwen2_5_vl", 0.6), ("smolvlm", 1.3)]
)
def test_logprobs_equal_plain_transformers_over_several_turns(checkpoint, store, name, temperature):
    trajectories = asyncio.run(mixed_batch(embedded(checkpoint(name), store), store, temperature))
    plain = Plain(checkpoint(name), store)
    assert max(plain.gap(tokens, temperature) for tokens in all_tokens(trajectories)) < 1e-4


def test_the_real_smolvlm_writes_what_transformers_writes(store):
    sampler, plain = embedded(tiny.SMOLVLM, store, max_pixels=512**2), Plain(tiny.SMOLVLM, store)
    question = Message("user", (view(store, sampler.lens, 0), "Describe this picture."))
    tokens = asyncio.run(sampler.sample([question], Sampling(10))).tokens
    expected = plain.model.generate(**plain.inputs(tokens.prompt, tokens.spans), max_new_tokens=10, do_sample=False)
    assert tokens.prompt + tokens.reply == expected[0].tolist()


def test_tokens_are_drawn_with_the_probability_reported(checkpoint, store):
    sampler = embedded(checkpoint("smolvlm"), store)

    async def draw():
        return await asyncio.gather(*(sampler.sample(HELLO, Sampling(1, 0.3, seed)) for seed in range(1500)))

    drawn = [turn.tokens for turn in asyncio.run(draw())]
    chances = {tokens.reply[0]: torch.tensor(tokens.logprobs[0]).exp().item() for tokens in drawn}
    for token, count in Counter(tokens.reply[0] for tokens in drawn).most_common(5):
        assert count == pytest.approx(1500 * chances[token], abs=4 * (1500 * chances[token]) ** 0.5)


@pytest.mark.parametrize("cache_bytes", [2**24, 2**17, 1024], ids=["roomy", "overflowing", "useless"])
def test_a_reply_depends_on_neither_its_batch_nor_the_cache(checkpoint, store, monkeypatch, cache_bytes):
    expected = all_tokens(asyncio.run(mixed_batch(embedded(checkpoint("qwen3_vl"), store), store)))
    monkeypatch.setattr(generation, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr("farseek.models.embedded.MAX_ROWS", 2)
    found = all_tokens(asyncio.run(mixed_batch(embedded(checkpoint("qwen3_vl"), store), store)))
    assert [tokens.reply for tokens in found] == [tokens.reply for tokens in expected]


def test_a_group_computes_its_prompt_once_and_a_later_turn_only_what_is_new(checkpoint, store):
    sampler, computed = embedded(checkpoint("qwen3_vl"), store), []
    sampler.generator.decoder.norm.register_forward_hook(lambda _m, _i, out: computed.append(out.shape[:2].numel()))
    first, crop = Message("user", (view(store, sampler.lens, 0), "Find it")), view(store, sampler.lens, 1)

    async def group():
        return await asyncio.gather(*(conversation(sampler, first, [crop], [6, 3], seed) for seed in range(4)))

    lasts = [trajectory.turns[-1].tokens for trajectory in asyncio.run(group())]
    prefixes = {tuple((t.prompt + t.reply)[:n]) for t in lasts for n in range(1, len(t.prompt + t.reply))}
    assert sum(computed) == len(prefixes)


@pytest.mark.parametrize("name", ["smolvlm", "qwen2_5_vl"])
def test_placeholders_are_never_sampled(checkpoint, store, name):
    sampler, plain = embedded(checkpoint(name), store), Plain(checkpoint(name), store)
    for model in sampler.model, plain.model:
        favour(model, plain.banned)
    assert plain.model(torch.tensor([[5]])).logits.argmax() in plain.banned
    tokens = asyncio.run(sampler.sample(HELLO, Sampling(30, 1.0, ignore_eos=True))).tokens
    assert not set(tokens.reply) & set(plain.banned)
    assert plain.gap(tokens) < 1e-3


@pytest.mark.parametrize("end", ["<|im_end|>", "<|endoftext|>"])
def test_every_declared_end_token_finishes_a_reply(checkpoint, store, end):
    sampler = embedded(checkpoint("qwen2_5_vl"), store)
    favour(sampler.model, [sampler.family.special[end]])
    turn = asyncio.run(sampler.sample(HELLO, Sampling(9)))
    assert (turn.tokens.reply, turn.truncated, turn.message.text) == ([sampler.family.special[end]], False, "")


def test_an_update_waits_for_turns_under_way_and_leaves_nothing_of_the_old_weights(checkpoint, store):
    sampler = embedded(checkpoint("smolvlm"), store)
    old, new = Plain(checkpoint("smolvlm"), store), Plain(checkpoint("smolvlm", seed=1), store)

    async def update_midway():
        before = asyncio.create_task(sampler.sample(HELLO, Sampling(60, 1.0, ignore_eos=True)))
        await asyncio.sleep(0)
        await sampler.pause()
        after = asyncio.create_task(sampler.sample(HELLO, Sampling(8, 1.0)))
        await asyncio.sleep(0.1)
        sampler.load(new.model.state_dict())
        await sampler.resume(7)
        return (await before).tokens, (await after).tokens

    before, after = asyncio.run(update_midway())
    assert (before.version, after.version) == (0, 7)
    assert max(old.gap(before), new.gap(after)) < 1e-4 < 0.1 < old.gap(after)


def test_a_broken_image_or_an_abandoned_turn_costs_its_neighbours_nothing(checkpoint, store):
    sampler = embedded(checkpoint("smolvlm"), store)
    good = view(store, sampler.lens, 0)

    async def together():
        asked = [[Message("user", (image, "?"))] for image in (View("img_" + "a" * 13, good.size), good, good)]
        tasks = [asyncio.create_task(sampler.sample(messages, Sampling(5, ignore_eos=True))) for messages in asked]
        await asyncio.sleep(0)
        tasks[1].cancel()
        done = await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.wait_for(sampler.pause(), 30)  # nothing is still counted as running
        return done

    broken, abandoned, fine = asyncio.run(together())
    assert isinstance(broken, InputError) and isinstance(abandoned, asyncio.CancelledError)
    assert len(fine.tokens.reply) == 5


def test_at_any_context_limit_an_image_and_its_tokens_are_kept_or_dropped_together(checkpoint, store):
    sampler = embedded(checkpoint("qwen3_vl"), store)
    messages = [Message("user", ("Look:", view(store, sampler.lens, 0)))]

    async def sweep():
        whole = (await sampler.sample(messages, Sampling(1))).tokens
        for sampler.context in range(whole.spans[0].start, len(whole.prompt) + 1):
            with pytest.raises(ContextFull):
                await sampler.sample(messages, Sampling(9))
        sampler.context = len(whole.prompt) + 2
        return whole, (await sampler.sample(messages, Sampling(9, ignore_eos=True))).tokens

    whole, cut = asyncio.run(sweep())
    assert (cut.prompt, len(cut.reply)) == (whole.prompt, 2)


def test_features_are_shared_between_equal_towers_only(checkpoint, store, tmp_path):
    first, twin, other = (
        embedded(checkpoint("qwen3_vl", **options), store, features=tmp_path).generator.vision
        for options in ({}, {}, {"seed": 1})
    )
    seen = view(store, first.family.lens(128**2), 0)
    (expected,) = first([seen])
    twin.pixels = None  # it would fail if it had to look
    assert torch.equal(twin([seen])[0], expected)
    assert not torch.allclose(other([seen])[0], expected)
    vision.prune(tmp_path, expected.nbytes + 200)
    assert [path.name[:16] for path in tmp_path.iterdir()] == [other.identity]


@pytest.mark.parametrize(
    ("file_name", "section", "change", "is_shared"),
    [
        ("processor_config.json", "image_processor", {"do_normalize": False}, False),
        ("processor_config.json", "image_processor", {"rescale_factor": 0.5}, False),
        ("config.json", "vision_config", {"hidden_act": "relu"}, False),
        ("config.json", "text_config", {"rms_norm_eps": 0.5}, True),
    ],
)
def test_cached_features_follow_the_preprocessing_and_the_towers_config(
    checkpoint, store, tmp_path, file_name, section, change, is_shared
):
    edited = shutil.copytree(checkpoint("qwen3_vl"), tmp_path / "edited")
    config = json.loads((edited / file_name).read_text())
    config[section] |= change
    (edited / file_name).write_text(json.dumps(config))
    original_tower = embedded(checkpoint("qwen3_vl"), store, features=tmp_path / "features").generator.vision
    edited_tower = embedded(edited, store, features=tmp_path / "features").generator.vision
    views = [view(store, original_tower.family.lens(128**2), 0)]
    original_tower(views)
    torch.testing.assert_close(edited_tower(views), embedded(edited, store).generator.vision(views))
    assert len(list((tmp_path / "features").iterdir())) == (1 if is_shared else 2)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_images_encoded_in_batches_get_the_features_that_each_has_alone(checkpoint, store, monkeypatch, name):
    together, alone = (embedded(checkpoint(name), store).generator.vision for _ in range(2))
    sizes = [(300, 200), (500, 90), (300, 200), (60, 170)]
    views = [view(store, alone.family.lens(256**2), seed, size) for seed, size in enumerate(sizes)] * 2
    expected = [alone([own])[0] for own in views]
    monkeypatch.setitem(vision.BATCH_PIXELS, DEVICE.type, sum(own.size.area for own in views[:3]))
    monkeypatch.setattr(vision, "MEMORY_BYTES", expected[0].nbytes + expected[1].nbytes)
    for _ in range(2):  # the second time, some are remembered
        torch.testing.assert_close(together(views), expected, atol=1e-4, rtol=0)
        assert together.held == sum(own.nbytes for own in together.recent.values()) <= vision.MEMORY_BYTES


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_a_tower_hands_all_its_windows_to_one_kernel(checkpoint, store, monkeypatch, name):
    """The kernel exists only for GPUs, so here it checks the shapes, and each window is computed plainly."""
    windows = []

    def plainly(q, k, v, bounds, *others, scale):
        shaped = [own.to("meta") if torch.is_tensor(own) else own for own in (q, k, v, bounds, *others)]
        assert varlen_attn(*shaped, scale=scale).shape == q.shape and bounds.dtype == torch.int32
        windows.append(len(lengths := bounds.diff().tolist()))
        assert others[-1] == max(lengths)
        parts = zip(*(own.transpose(0, 1).split(lengths, 1) for own in (q, k, v)), strict=True)
        return torch.cat([(q @ k.mT * scale).softmax(-1) @ v for q, k, v in parts], 1).transpose(0, 1)

    ours, theirs = (embedded(checkpoint(name), store).generator.vision for _ in range(2))
    ours.model.model.visual.config._attn_implementation = attention.WINDOW_ATTENTION
    monkeypatch.setattr(attention, "varlen_attn", plainly)
    monkeypatch.setitem(vision.BATCH_PIXELS, DEVICE.type, 2**20)
    views = [view(store, ours.family.lens(256**2), seed, size) for seed, size in enumerate([(300, 200), (500, 90)])]
    torch.testing.assert_close(ours(views), theirs(views), atol=1e-4, rtol=0)
    assert len(windows) == 2 and min(windows) == 2  # one call for each layer


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl"])
def test_a_short_turn_joins_a_long_one_and_changes_neither(checkpoint, store, name):
    sampler, plain, ended = embedded(checkpoint(name), store), Plain(checkpoint(name), store), []
    question = [Message("user", (view(store, sampler.lens, 0), "Find it"))]

    async def turn(length, seed):
        if length < 300:
            while not any(request.reply for request, _ in list(sampler._batch.values())):
                await asyncio.sleep(0.001)
        ended.append((await sampler.sample(question, Sampling(length, 1.0, seed, ignore_eos=True))).tokens)

    async def together():
        await asyncio.gather(turn(300, 1), turn(3, 2))

    asyncio.run(together())
    short, long = ended
    assert len(short.reply) == 3 and max(plain.gap(short, 1.0), plain.gap(long, 1.0)) < 1e-4
    # Each token is the one that its own seed draws. Rounding decides a draw that falls on the edge between two.
    for chances, token, draw in zip(
        plain.distributions(long).exp(), long.reply, iter(Random(1).random, 1), strict=False
    ):
        assert chances[:token].sum() - 1e-5 < draw < chances[: token + 1].sum() + 1e-5


def test_a_sampler_that_stalls_behind_a_live_event_loop_is_unhealthy(checkpoint, store, monkeypatch):
    """Serve and the trainer both replace such a one."""
    monkeypatch.setattr("farseek.models.embedded.STUCK_SECONDS", 0.1)
    sampler, released = embedded(checkpoint("smolvlm"), store), threading.Event()
    sampler.generator.decoder.register_forward_pre_hook(lambda *_: released.wait(30) and None)
    searcher = LazySearcher("it", lambda: SimpleNamespace(sampler=sampler))

    async def stall():
        await searcher.load()
        turn = asyncio.create_task(sampler.sample([Message("user", ("Hello",))], Sampling(2)))
        await asyncio.sleep(0.5)
        stalled = not searcher.is_healthy()
        released.set()
        return stalled and await turn and searcher.is_healthy()

    assert asyncio.run(stall())
