from types import SimpleNamespace

import pytest
import torch

from processes import succeed
from runs import RANDOM, four_tasks, gated, metrics, weights

STEPS = 8


@pytest.fixture(scope="session")
def job(checkpoint, tmp_path_factory):
    """The arguments of one GRPO run, and a check that a run with faults has ended as one with none."""
    folder = tmp_path_factory.mktemp("unbroken")
    given = [f"model={checkpoint('smolvlm')}", f"tasks={four_tasks(folder)}", *RANDOM]
    given += [f"steps={STEPS}", "batch=2", "checkpoint_every=2"]
    with gated() as gate:
        succeed(["farseek", "train", "grpo", *given, *gate.settings, f"out={folder}/out"])

    def is_unbroken(out):
        same = ("step", "sequences/in_loop", "sequences/out_of_loop", "tokens/generated", "lag")
        for step, expected in zip(metrics(out), metrics(folder / "out"), strict=True):
            assert [step[key] for key in same] == [expected[key] for key in same]
            assert step["logprob_gap"] < 1e-5 and step["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.01)
        # A step moves each weight by about 1e-3. Turns that are batched differently round differently.
        torch.testing.assert_close(weights(out), weights(folder / "out"), atol=2e-4, rtol=0)
        return True

    return SimpleNamespace(given=given, folder=folder, steps=STEPS, is_unbroken=is_unbroken)
