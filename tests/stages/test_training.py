"""`farseek train` and `farseek run`, as a user runs them, on Ray with tiny models."""

import json

import pytest

from processes import run, succeed
from runs import SMALL, four_tasks, metrics, reasoner
from standins import chat_endpoint


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return four_tasks(tmp_path_factory.mktemp("tasks"))


def test_sft_then_hybrid_grpo_with_real_rewards_zooms_and_rollouts_that_run_ahead(checkpoint, tasks, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text(
        "stages:\n"
        "  sft: {steps: 90, batch: 2, lr: 5.0e-3, decay: 0.5, validate_every: 90}\n"
        "  grpo: {steps: 4, batch: 4, group: 6, lr: 1.0e-4, max_lag: 1, learners: 2, zero: 3, rollout_actors: 2,\n"
        "         lora: {rank: 4}, sampling: {temperature: 1.3}}\n"
    )
    with chat_endpoint(reasoner) as (url, received):
        given = [f"model={checkpoint('qwen3_vl')}", f"tasks={tasks}", f"dev_tasks={tasks}", f"out={tmp_path}/out"]
        given += [*SMALL, "searcher.crop_prompt=", "sampling.max_new_tokens=160"]
        succeed(["farseek", "run", recipe, *given, "reasoner.model=m", f"reasoner.base_url={url}"])
    assert metrics(tmp_path / "out/sft")[-1]["dev/iou"] > 0.9
    steps = metrics(tmp_path / "out/grpo")
    assert [step["lag"] for step in steps] == [0, 1, 1, 1]
    assert all(step["sequences/in_loop"] == step["sequences/out_of_loop"] == 12 for step in steps)
    for key in "nonzero_advantages/in_loop", "nonzero_advantages/out_of_loop", "crops", "kl":
        assert any(step[key] > 0 for step in steps), key
    assert steps[0]["logprob_gap"] < 1e-4
    for step in steps:
        assert 0 < step["seconds/sampler_idle"] < step["seconds/step"] + 1 and 0.1 < step["tokens/share_saved"] < 1
        assert step["tokens/per_second"] > step["tokens/generated_per_second"] > 0
    assert any("Was the last crop" in str(body["messages"][-1]) for body in received)

    # The trained model brings its prompts with it, and the reasoner calls it from the command line.
    image, model = tasks.with_name("0.png"), f"model={tmp_path}/out/grpo/model"
    found = json.loads(succeed(["farseek", "locate", image, "the key", "--json", model]).stdout)
    assert (found["found"], found["box"]) == (True, [30, 40, 120, 100])
    with chat_endpoint(reasoner) as (url, _):
        asked = ["farseek", "ask", "Which line?", "--image", image, "--json", model]
        answer = json.loads(succeed([*asked, "reasoner.model=m", f"reasoner.base_url={url}"]).stdout)
    evidence = {"source": str(image), "image_id": found["image_id"], "box": found["box"], "cited": False}
    assert answer == {"answer": "12", "evidence": [evidence], "turns": 2}


def test_grpo_in_which_every_reward_is_zero_warns_at_once_and_fails(checkpoint, tasks, tmp_path):
    given = [f"model={checkpoint('smolvlm')}", f"tasks={tasks}", f"out={tmp_path}/out", *SMALL]
    given += ["steps=2", "batch=1", "group=2", "sampling.max_new_tokens=4", "checkpoint_every=1"]
    done = run(["farseek", "train", "grpo", *given])
    assert done.returncode == 1 and "Traceback" not in done.stderr and "Try next" not in done.stdout, done.stderr
    assert "no gradient up to step 1" in done.stderr and "no gradient in any of its 2 steps" in done.stderr
    assert "Stop reasons: truncated 100%. Raise sampling.max_new_tokens" in done.stderr
    assert not (tmp_path / "out/model").exists() and not list(tmp_path.glob("out/checkpoints/*"))
