import threading

import torch

from processes import background, run, succeed, wait_for
from runs import RANDOM, four_tasks, metrics, reasoner, weights
from standins import chat_endpoint, failure


def test_a_run_that_loses_its_reasoner_and_is_then_killed_ends_as_an_unbroken_one(checkpoint, tmp_path):
    """The unbroken run starts at the same moment, so the two also form their process groups side by side."""
    tasks = four_tasks(tmp_path)
    requests, stalled, released = {"whole": 0, "broken": 0}, threading.Event(), threading.Event()
    trouble = {"after": 12, "kind": "down"}  # 6 requests a step

    def unreliable(body):
        requests[body["model"]] += 1
        if body["model"] == "broken" and requests["broken"] > trouble["after"]:
            if trouble["kind"] == "down":
                return failure(401, "the key has expired")
            stalled.set()
            released.wait(120)
        return reasoner(body)

    def command(name):
        given = [f"model={checkpoint('smolvlm')}", f"tasks={tasks}", f"out={tmp_path / name}", f"reasoner.model={name}"]
        return ["farseek", "train", "grpo", *given, *RANDOM, "steps=6", "batch=2", "checkpoint_every=3", endpoint]

    with chat_endpoint(unreliable) as (url, _):
        endpoint = f"reasoner.base_url={url}"
        with background(command("whole"), tmp_path / "whole.log") as whole:
            stopped = run(command("broken"))
            assert whole.wait(200) == 0
        assert stopped.returncode == 1 and "the key has expired" in stopped.stderr and "Traceback" not in stopped.stderr
        assert [path.name for path in (tmp_path / "broken/checkpoints").iterdir()] == ["step-0000002"]

        trouble.update(after=requests["broken"] + 12, kind="stall")  # in step 5, one past the next checkpoint
        with background(command("broken"), tmp_path / "killed.log"):
            wait_for(stalled.is_set)
        trouble.update(after=10**6)
        released.set()
        assert "Resuming after step 3" in succeed(command("broken")).stderr

    steps = metrics(tmp_path / "broken")
    assert [(step["step"], step["lag"]) for step in steps] == [(n, 0) for n in range(1, 7)]
    assert all(step["logprob_gap"] < 1e-5 and step["grad_norm"] > 0 for step in steps)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=2e-4, rtol=0)
