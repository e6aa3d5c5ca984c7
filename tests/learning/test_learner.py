"""Under real DeepSpeed, nothing depends on the ZeRO stage or the number of ranks and micro-batches."""

import asyncio
import functools
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import tiny
from episodes import ADVANTAGES, DEVICE, embedded, mixed_batch, off_policy
from farseek.errors import FarseekError
from farseek.learning.batching import rows_of
from farseek.learning.objective import Objective
from farseek.types import Stop, Tokens, Trajectory, Turn
from plain import Plain, assert_same
from ranks import Ranks
from stored.samples import RELEASES, small_model, unpacked

GRPO = Objective(clip=0.2, kl=0.3)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    groups = {count: Ranks(count, tmp_path_factory.mktemp("ranks") / "meeting") for count in (1, 2)}
    yield groups
    for group in groups.values():
        group.close()


@pytest.fixture(scope="module")
def batch(store):
    return functools.cache(lambda folder: off_policy(asyncio.run(mixed_batch(embedded(folder, store), store))))


@pytest.mark.parametrize(("count", "max_nodes"), [(1, 200), (2, 10_000), (2, 120)])
@pytest.mark.parametrize("zero", [2, 3])
@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_gradients_equal_plain_ones(ranks, checkpoint, store, batch, tmp_path, name, zero, count, max_nodes):
    folder, plain = checkpoint(name), Plain(checkpoint(name), store)
    ranks[count].open(folder, GRPO, zero=zero)
    measures = ranks[count].step(rows_of(batch(folder), ADVANTAGES), 1e-3, max_nodes)
    loss = plain.loss(batch(folder), ADVANTAGES)
    expected = plain.gradients(loss)
    assert_same(ranks[count].first_gradients(tmp_path / "state"), expected)
    assert measures["loss"] == pytest.approx(loss.item(), abs=1e-5)
    norm = torch.cat([gradient.flatten() for gradient in expected.values()]).norm().item()
    assert measures["grad_norm"] == pytest.approx(norm, rel=1e-3)


@pytest.mark.parametrize("options", [{"zero": 2, "offload": True}, {"zero": 3, "offload": True, "recompute": True}])
def test_offload_and_tied_embeddings(ranks, checkpoint, store, batch, tmp_path, options):
    folder = checkpoint("qwen3_vl", tied=True)
    plain = Plain(folder, store)
    ranks[2].open(folder, GRPO, **options)
    ranks[2].step(rows_of(batch(folder), ADVANTAGES), 1e-3, 120)
    assert_same(ranks[2].first_gradients(tmp_path / "state"), plain.gradients(plain.loss(batch(folder), ADVANTAGES)))


@pytest.mark.parametrize("zero", [2, 3])
def test_bfloat16_gradients_are_close_to_plain_ones(ranks, checkpoint, store, batch, tmp_path, zero):
    """With DeepSpeed set up as it is for GPUs."""
    folder, plain = checkpoint("qwen2_5_vl"), Plain(checkpoint("qwen2_5_vl"), store)
    ranks[2].open(folder, Objective(), zero=zero, dtype="bfloat16", recompute=True)
    ranks[2].step(rows_of(batch(folder)), 1e-3, 120)
    assert_same(ranks[2].first_gradients(tmp_path / "state"), plain.gradients(plain.loss(batch(folder))), 0.15)


@pytest.mark.parametrize("zero", [2, 3])
def test_compiled_functions_give_plain_gradients_and_serve_every_size(ranks, checkpoint, store, batch, tmp_path, zero):
    folder, plain = checkpoint("qwen3_vl"), Plain(checkpoint("qwen3_vl"), store)
    rows = rows_of(batch(folder), ADVANTAGES)
    ranks[2].open(folder, GRPO, zero=zero, recompute=True)
    try:
        ranks[2].compile({DEVICE.type})
        ranks[2].step(rows, 1e-3)
        found = ranks[2].first_gradients(tmp_path / "state")
        ranks[2].compile({DEVICE.type}, again=False)
        ranks[2].step(rows[:-3], 1e-3)
    finally:
        ranks[2].compile({"cuda"})
    assert_same(found, plain.gradients(plain.loss(batch(folder), ADVANTAGES)))


@pytest.mark.parametrize("zero", [2, 3])
def test_lopsided_ranks(ranks, checkpoint, store, batch, tmp_path, zero):
    """One rank has all the images and the other only text; then they swap, then one is idle, and then both."""
    folder, plain = checkpoint("qwen3_vl"), Plain(checkpoint("qwen3_vl"), store)
    *pictures, text = rows_of(batch(folder), ADVANTAGES)
    expected = plain.gradients(plain.loss(batch(folder), ADVANTAGES))
    for number, shares in enumerate([([pictures], [[text]]), ([[text]], [pictures]), ([pictures, [text]], [[], []])]):
        ranks[2].open(folder, GRPO, zero=zero)
        ranks[2].step_with(shares, 1e-3)
        assert_same(ranks[2].first_gradients(tmp_path / str(number)), expected)
    ranks[2].open(folder, GRPO, zero=zero)
    before, idle = ranks[2].weights(), ranks[2].step_with([[[]], [[]]], 1e-3)
    assert (idle["loss"], idle["grad_norm"]) == (0, 0)
    assert_same(ranks[2].weights(), before, 0)


@pytest.mark.parametrize("zero", [2, 3])
def test_ranks_that_route_to_different_experts_and_leave_some_unused(ranks, checkpoint, store, tmp_path, zero):
    folder = checkpoint("qwen3_vl_moe", num_experts=16)
    plain = Plain(folder, store)
    episodes = [Trajectory([], [Turn(None, tokens=Tokens([token], [], [9]))], Stop.ANSWERED) for token in (40, 77)]
    expected = plain.gradients(plain.loss(episodes))
    used = expected["model.language_model.layers.0.mlp.experts.down_proj"].flatten(1).any(1)
    assert used.sum() == 4  # two for each token, and none in common
    ranks[2].open(folder, Objective(), zero=zero)
    ranks[2].step_with([[[row]] for row in rows_of(episodes)], 1e-3)
    assert_same(ranks[2].first_gradients(tmp_path / "state"), expected, 1e-3)


@pytest.mark.parametrize("zero", [2, 3])
def test_three_clipped_steps_follow_plain_adam_with_a_reference_that_stays_put(ranks, checkpoint, store, batch, zero):
    folder = checkpoint("qwen2_5_vl")
    plain, anchor = Plain(folder, store), Plain(folder, store)
    ranks[2].open(folder, GRPO, zero=zero, max_grad_norm=0.5)
    language = list(plain.model.model.language_model.parameters()) + list(plain.model.lm_head.parameters())
    adam = torch.optim.Adam(language, lr=3e-4)
    for _ in range(3):
        measures = ranks[2].step(rows_of(batch(folder), ADVANTAGES), 3e-4, 200)
        loss = plain.loss(batch(folder), ADVANTAGES, anchor, GRPO.kl)
        plain.gradients(loss)
        assert measures["grad_norm"] == pytest.approx(torch.nn.utils.clip_grad_norm_(language, 0.5).item(), rel=5e-3)
        assert measures["loss"] == pytest.approx(loss.item(), abs=2e-4)
        adam.step()
    assert measures["kl"] > 1e-3


@pytest.mark.parametrize(
    "options", [{"zero": 2}, {"zero": 3}, {"zero": 2, "lora.rank": 4}, {"zero": 3, "lora.rank": 4}], ids=str
)
@pytest.mark.parametrize("name", ["smolvlm", "qwen2_5_vl", "qwen3_vl_moe"])
def test_the_sampler_and_the_saved_model_follow_an_update(ranks, checkpoint, store, tmp_path, name, options):
    sampler = embedded(checkpoint(name), store)
    ranks[2].open(checkpoint(name), GRPO, **options)

    async def update_between_two_batches():
        before = ranks[2].step(rows_of(await mixed_batch(sampler, store), ADVANTAGES), 5e-3)
        await sampler.pause()
        sampler.load(ranks[2].weights())
        await sampler.resume(1)
        return before, rows_of(await mixed_batch(sampler, store), ADVANTAGES)

    before, rows = asyncio.run(update_between_two_batches())
    ranks[2].call("save_model", tmp_path / "model")
    after = ranks[2].step(rows, 5e-3)
    assert max(before["logprob_gap"], after["logprob_gap"]) < 2e-5
    assert before["kl"] < 1e-7 and after["kl"] > 1e-3
    tokens = rows[2].tokens
    assert Plain(tmp_path / "model", store).gap(tokens) < 1e-4 < 0.01 < Plain(checkpoint(name), store).gap(tokens)


@pytest.mark.parametrize(
    ("saver", "loader", "shared"),
    [
        ((2, 2), (2, 2), {}),
        ((2, 3), (1, 2), {}),
        ((1, 2), (2, 3), {"lora.rank": 4}),
        ((2, 3), (2, 3), {"dtype": "bfloat16"}),
        ((2, 2), (2, 2), {"dtype": "bfloat16", "offload": True}),
    ],
    ids=str,
)
def test_a_checkpoint_resumes_on_any_ranks_and_stage(ranks, checkpoint, batch, tmp_path, saver, loader, shared):
    folder = checkpoint("smolvlm")
    rows = rows_of(batch(folder), ADVANTAGES)
    first, second = ranks[saver[0]], ranks[loader[0]]
    first.open(folder, GRPO, zero=saver[1], **shared)
    for _ in range(2):
        first.step(rows, 1e-3)
    first.call("save_checkpoint", tmp_path)
    first.step(rows, 1e-3)
    expected = first.weights()
    second.open(folder, GRPO, zero=loader[1], **shared)
    second.call("load_checkpoint", tmp_path, 2)
    second.step(rows, 1e-3)
    assert_same(second.weights(), expected, 0 if saver == loader else 1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_the_checkpoint_of_each_release_loads_whole(ranks, tmp_path, release):
    (stored,) = unpacked(release, tmp_path).glob("run/checkpoints/*")
    ranks[2].open(small_model(tmp_path / "model"), GRPO)
    ranks[2].call("load_checkpoint", stored, 1)
    ranks[2].call("save_checkpoint", again := tmp_path / "again")
    before, after = (safetensors.torch.load_file(own / "state-00000.safetensors") for own in (stored, again))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_loss_that_is_not_finite_stops_before_the_update(ranks, checkpoint, batch):
    folder = checkpoint("smolvlm")
    rows = rows_of(batch(folder), ADVANTAGES)
    ranks[2].open(folder, GRPO)
    before = ranks[2].weights()
    with pytest.raises(FarseekError, match="not finite"):
        ranks[2].step([replace(rows[0], advantage=float("nan")), *rows[1:]], 1e-3)
    assert_same(ranks[2].weights(), before, 0)
