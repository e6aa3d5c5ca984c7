"""The main job on real labels and the real SmolVLM: from `ray job submit` to an answer over HTTP."""

import base64
import json
from pathlib import Path
from types import SimpleNamespace

import httpx2
import mlflow
import pytest

import tiny
from farseek.tasks.reading import read_tasks
from farseek.tasks.writing import write_tasks
from processes import background, free_port, wait_for
from ray_cluster import start_cluster
from runs import metrics
from standins import chat_endpoint, completion

RECIPE = f"""\
model: {tiny.SMOLVLM}
name: farseek-documents
checkpoint_every: 0
validate_every: 0
searcher:
  max_turns: 2
  max_pixels: 262144
  system_prompt: ""
  user_prompt: "Where is {{description}}?"
  last_crop_prompt: ""
sampling: {{max_new_tokens: 96, context: 2048}}
stages:
  data: {{holdout: 0.02}}
  sft: {{steps: 22, batch: 3, per_image: 3, lr: 1.0e-4, warmup: 2, decay: 0.25}}
  grpo: {{steps: 2, batch: 2, group: 5, lr: 2.0e-6, in_loop_share: 0.5, reasoner: {{max_failures: 0.5}}}}
  merge: {{text_model: {tiny.SMOLLM}}}
  register:
"""

pytestmark = pytest.mark.timeout(3600)


def build_reasoner(tasks):
    """A script that sends the searcher after a form's field, answers from the labels, and rates the crop."""
    questions = [task for task in tasks if task.question]

    def reply(body):
        turn_index = sum(message["role"] == "assistant" for message in body["messages"])
        request = json.dumps(next(message for message in body["messages"] if message["role"] == "user"))
        task = next(task for task in questions if json.dumps(task.question)[1:-1] in request)
        if turn_index == 0:
            description = task.question.partition(" for ")[2].removesuffix("?")
            return completion(calls=[("zoom_in", {"region": description})])
        return completion(task.answers[0] if turn_index == 1 else "helpful")

    return reply


@pytest.fixture(scope="module")
def job(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("real_job")
    (directory / "recipe.yaml").write_text(RECIPE)
    sources = [str(data / "publaynet/samples.json"), str(data / "funsd")]
    # Each dev task costs a crop for both models of the merge, so there are only a few.
    write_tasks(read_tasks(sources[0])[:3], directory / "dev.parquet")
    with start_cluster(directory) as cluster, chat_endpoint(build_reasoner(read_tasks(sources[1]))) as (url, _):
        arguments = [directory / "recipe.yaml", f"tasks=[{','.join(sources)}]", f"out={directory}/out"]
        arguments.append(f"dev_tasks={directory}/dev.parquet")
        output = cluster.submit_recipe([*arguments, "reasoner.model=script", f"reasoner.base_url={url}"], timeout=3300)
        (directory / "job.log").write_text(output)
        yield SimpleNamespace(directory=directory, out=directory / "out", environment=cluster.environment)


def test_training_uses_both_sources_and_no_held_out_image(job):
    paths = [job.out / "data/train.parquet", job.directory / "dev.parquet", job.out / "data/test.parquet"]
    images = {path.stem: {task.images[0] for task in read_tasks(str(path))} for path in paths}
    assert any("publaynet" in path for path in images["train"]) and any("funsd" in path for path in images["train"])
    assert len(set.union(*images.values())) == sum(map(len, images.values())) == 48


def test_sft_lowers_the_loss(job):
    steps = metrics(job.out / "sft")
    assert steps[-1]["loss"] < steps[0]["loss"] / 2


def test_grpo_zooms_in_both_streams_and_has_a_gradient(job):
    steps = metrics(job.out / "grpo")
    assert all(step["crops"] > 0 and step["logprob_gap"] < 1e-4 for step in steps)
    assert all(step["sequences/out_of_loop"] and step["sequences/in_loop"] for step in steps)
    # The KL term alone must not account for the gradient.
    rewarded = [step for step in steps if step["nonzero_advantages/out_of_loop"] + step["nonzero_advantages/in_loop"]]
    assert rewarded and all(step["grad_norm"] > 0.01 for step in rewarded)


def test_the_merge_is_scored_and_a_model_is_registered(job):
    (scores,) = metrics(job.out / "merge")
    assert {"dev_iou/unmerged", "dev_iou/weight-0.2"} <= scores.keys()
    store = f"sqlite:///{job.directory}/home/mlflow.db"
    assert (
        int(mlflow.MlflowClient(store, store).get_model_version_by_alias("farseek-documents", "champion").version) == 1
    )


def test_the_registered_model_answers_with_a_box_over_http(job):
    task = next(task for task in read_tasks(str(job.out / "data/test.parquet")) if task.box)
    data_url = f"data:image/png;base64,{base64.b64encode(Path(task.images[0]).read_bytes()).decode()}"
    port = free_port()
    command = ["farseek", "serve", "--port", port, "model=models:/farseek-documents@champion"]
    with background(command, job.directory / "serve.log", env=job.environment):
        wait_for(lambda: httpx2.get(f"http://127.0.0.1:{port}/healthz").is_success, 600)
        request = {"image": data_url, "description": task.description}
        reply = httpx2.post(f"http://127.0.0.1:{port}/v1/locate", json=request, timeout=600).json()
    assert (reply["stop"], reply["found"]) == ("answered", True), reply
    x1, y1, x2, y2 = reply["box"]
    assert 0 <= x1 < x2 and 0 <= y1 < y2
