"""The tree's log-probs and gradients equal plain transformers'."""

import asyncio
import contextlib

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

import tiny
from episodes import ADVANTAGES, DEVICE, embedded, mixed_batch, off_policy
from farseek.learning import policy as policies
from farseek.learning.batching import rows_of, split
from farseek.learning.losses import clipped_surrogate, kl_estimate, truncated_surrogate
from farseek.learning.objective import Objective
from farseek.learning.policy import Policy
from farseek.learning.step import Folded, micro_batch_loss
from farseek.models.attention import sees
from farseek.models.family import open_family
from farseek.models.vision import Vision
from farseek.types import Stop, Trajectory
from plain import Plain, assert_same


def load(folder, store):
    family = open_family(folder)
    model = family.load(torch.float32).to(DEVICE)
    return Policy(family, model), Vision(family, model, store.pixels)


def gradients(policy, reference, vision, batches, objective):
    policy.requires_grad_(True).zero_grad()
    for rows in batches:
        micro_batch_loss(rows, policy, reference, vision, objective)[0].backward()
    return {name: weight.grad.clone() for name, weight in policy.by_name.items()}


def sampled(folder, store, temperature=1.0):
    return asyncio.run(mixed_batch(embedded(folder, store), store, temperature))


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_logprobs_equal_plain_ones_and_the_samplers(checkpoint, store, name):
    rows = rows_of(sampled(checkpoint(name), store, 0.6))
    policy, vision = load(checkpoint(name), store)
    plain, folded = Plain(checkpoint(name), store), Folded(rows, vision)
    found = folded.logprobs(policy, 0.6).cpu()
    torch.testing.assert_close(found, torch.cat([plain.logprobs(r.tokens, 0.6) for r in rows]), atol=1e-4, rtol=0)
    torch.testing.assert_close(found, torch.tensor([x for r in rows for x in r.tokens.logprobs]), atol=1e-4, rtol=0)
    assert folded.size < 0.7 * sum(len(row.text.ids) for row in rows)


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_grpo_gradients_equal_plain_ones_however_the_batch_is_split(checkpoint, store, name):
    trajectories = off_policy(sampled(checkpoint(name), store, 1.3))
    policy, vision = load(checkpoint(name), store)
    reference, _ = load(checkpoint(name, seed=1), store)
    plain, anchor = Plain(checkpoint(name), store), Plain(checkpoint(name, seed=1), store)
    towers = {key: weight for key, weight in plain.model.state_dict().items() if key not in policy.by_name}
    anchor.model.load_state_dict(towers, strict=False)
    expected = plain.gradients(plain.loss(trajectories, ADVANTAGES, anchor, kl=0.3, temperature=1.3))
    for max_nodes in 10_000, 250, 1:
        (batches,) = split(rows_of(trajectories, ADVANTAGES), 1, max_nodes)
        assert_same(gradients(policy, reference, vision, batches, Objective(0.2, 0.3, 1.3)), expected)


@pytest.mark.parametrize(("name", "tied"), [("qwen3_vl", True), ("smolvlm", False)])
def test_sft_gradients_with_chunked_logits_and_recomputed_layers(checkpoint, store, monkeypatch, name, tied):
    folder = checkpoint(name, tied=True) if tied else checkpoint(name)
    trajectories, plain = sampled(folder, store), Plain(folder, store)
    policy, vision = load(folder, store)
    policy.train().decoder.activation_checkpointing_enable({"use_reentrant": False})
    monkeypatch.setitem(policies.CHUNK_LOGITS, DEVICE.type, 5000)
    found = gradients(policy, None, vision, [rows_of(trajectories)], Objective())
    assert_same(found, plain.gradients(plain.loss(trajectories)))


def test_empty_episodes_and_idle_micro_batches_change_nothing(checkpoint, store):
    trajectories = sampled(checkpoint("smolvlm"), store)
    policy, vision = load(checkpoint("smolvlm"), store)
    objective, nothing = Objective(0.2), Trajectory([], [], Stop.CONTEXT_FULL)
    expected = gradients(policy, None, vision, [rows_of(trajectories, ADVANTAGES)], objective)
    padded = rows_of([nothing, *trajectories], [5.0, *ADVANTAGES])
    assert_same(gradients(policy, None, vision, [[], padded, []], objective), expected, 1e-6)
    assert not any(g.any() for g in gradients(policy, None, vision, [rows_of([nothing], [1.0])], objective).values())


def test_lora_folds_into_plain_weights_and_switches_off_for_the_reference(checkpoint, store):
    folder = checkpoint("qwen3_vl")
    rows, plain = rows_of(sampled(folder, store)), Plain(folder, store)
    policy, vision = load(folder, store)
    policy.add_lora(4, 8)
    trained = [weight for weight in policy.parameters() if weight.requires_grad]
    for weight in trained:
        torch.nn.init.normal_(weight, std=0.05)
    folded = Folded(rows, vision)
    with policy.without_lora():
        base = folded.logprobs(policy, 1.0).cpu()
    assert all(weight.requires_grad for weight in trained)
    torch.testing.assert_close(base, torch.cat([plain.logprobs(row.tokens) for row in rows]), atol=1e-4, rtol=0)
    plain.model.load_state_dict(dict(policy.weights(contextlib.nullcontext)), strict=False)
    adapted = folded.logprobs(policy, 1.0).cpu()
    torch.testing.assert_close(adapted, torch.cat([plain.logprobs(row.tokens) for row in rows]), atol=1e-4, rtol=0)
    assert (adapted - base).abs().max() > 0.1


class NoWaiting(TorchDispatchMode):
    """Refuses each operation whose result's size or value the host would have to get from a GPU."""

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        indices = arguments[1] if name in ("index", "index_put", "index_put_") else ()
        assert name not in ("_local_scalar_dense", "nonzero", "masked_select", "masked_scatter", "equal", "_unique2")
        assert not any(index is not None and index.dtype == torch.bool for index in indices)
        return operation(*arguments, **(options or {}))


@contextlib.contextmanager
def no_waiting_for_cuda():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_a_micro_batch_never_waits_for_its_device(checkpoint, store, monkeypatch, name):
    def dense(ends, nodes, _dtype):
        mask = sees(ends, nodes[:, None], nodes)
        return lambda _, q, k, v, scale: scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)

    monkeypatch.setattr("farseek.learning.step.blockwise", dense)  # the CPU's own kernel reads its mask
    rows, (policy, vision) = rows_of(sampled(checkpoint(name), store), ADVANTAGES), load(checkpoint(name), store)
    policy.decoder.activation_checkpointing_enable({"use_reentrant": False})
    expected = gradients(policy.train(), policy, vision, [rows], Objective(0.2, 0.1))  # and the images are encoded
    with NoWaiting() if DEVICE.type == "cpu" else no_waiting_for_cuda():
        found = gradients(policy, policy, vision, [rows], Objective(0.2, 0.1))
    assert_same(found, expected)


def test_a_stale_token_is_weighted_by_its_ratio_up_to_two_and_never_dropped(checkpoint, store):
    folder = checkpoint("smolvlm")
    rows, plain = rows_of(off_policy(sampled(folder, store), spread=1), ADVANTAGES), Plain(folder, store)
    loss, ratios = 0, []
    for row in rows:
        logprobs = plain.logprobs(row.tokens)
        ratios.append((logprobs.detach() - torch.tensor(row.tokens.logprobs)).exp())
        loss -= row.weight * row.advantage * (ratios[-1].clip(max=2) * logprobs).sum()
    assert torch.cat(ratios).min() < 0.5 and torch.cat(ratios).max() > 4
    policy, vision = load(folder, store)
    assert_same(gradients(policy, None, vision, [rows], Objective(0.2, stale=True)), plain.gradients(loss))


def test_losses_and_their_gradients_stay_finite_at_absurd_logprobs():
    logprobs = torch.tensor([0.0, -500.0], requires_grad=True)
    other = torch.tensor([-500.0, 0.0])
    divergence, advantages = kl_estimate(logprobs, other), torch.tensor([-1.0, 1.0])
    surrogates = clipped_surrogate(logprobs, other, advantages, 0.2) + truncated_surrogate(logprobs, other, advantages)
    (divergence + surrogates).sum().backward()
    assert divergence.tolist() == [10, 10] and logprobs.grad.isfinite().all()
