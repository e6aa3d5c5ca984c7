import json

from processes import succeed
from runs import metrics, reasoner
from standins import chat_endpoint
from stored.samples import TRAIN, small_model, unpacked


def test_a_grpo_run_of_the_first_release_resumes_and_keeps_its_prompt_version(tmp_path):
    unpacked("0.1.0", tmp_path)
    small_model(tmp_path / "model")
    (first_step,) = metrics(tmp_path / "run")
    with chat_endpoint(reasoner) as (url, _):
        process = succeed(["farseek", "train", "grpo", *TRAIN, f"reasoner.base_url={url}"], cwd=tmp_path)
    assert "Resuming after step 1" in process.stderr and "Unverified" in process.stdout
    steps = metrics(tmp_path / "run")
    assert [step["step"] for step in steps] == [1, 2, 3] and steps[0] == first_step
    assert steps[1]["kl"] > 0  # the checkpoint's weights differ from the reference's
    assert json.loads((tmp_path / "run/model/farseek.json").read_text())["prompt_version"] == 1
