"""The main job on the real SmolVLM: `ray job submit`, then `serve run`, then the dashboard in a browser."""

import base64
import shutil
from pathlib import Path
from types import SimpleNamespace

import httpx2
import mlflow
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import tiny
from processes import background, free_port, succeed, wait_for
from ray_cluster import start_cluster
from runs import metrics

ROOT = Path(__file__).parents[2]
STAGES = ["data", "sft", "grpo", "merge", "eval", "register", "serve"]

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with start_cluster(folder) as cluster:
        printed = cluster.submit_recipe(["smoke", "learners=2", f"out={folder}/out"], timeout=1400)
        store = f"sqlite:///{folder}/home/mlflow.db"
        yield SimpleNamespace(folder=folder, printed=printed, environment=cluster.environment, store=store)
    shutil.rmtree(folder)  # several GB


def runs(job):
    client = mlflow.MlflowClient(job.store, job.store)
    found = client.search_runs([client.get_experiment_by_name("farseek").experiment_id])
    return client, {run.info.run_name: run for run in found}


def test_every_stage_ran_and_is_in_mlflow(job):
    client, by_name = runs(job)
    parent, grpo = by_name["smoke"], by_name["grpo"]
    assert {name: run.info.status for name, run in by_name.items()} == dict.fromkeys(["smoke", *STAGES], "FINISHED")
    assert {by_name[stage].data.tags["mlflow.parentRunId"] for stage in STAGES} == {parent.info.run_id}
    assert grpo.data.params["learners"] == "2" and grpo.data.tags["farseek.version"]
    assert grpo.data.metrics["logprob_gap"] < 1e-4 and grpo.data.metrics["kl"] > 0
    assert {"reward/out_of_loop", "seconds/step", "reasoner/failures"} <= grpo.data.metrics.keys()
    for stage in "data", "sft", "grpo", "merge", "eval", "serve":
        written = {name for step in metrics(job.folder / "out" / stage) for name in step} - {"step"}
        assert written <= by_name[stage].data.metrics.keys()
    assert "samples/step-00002.png" in [file.path for file in client.list_artifacts(grpo.info.run_id, "samples")]
    tags = client.get_model_version_by_alias("farseek-smoke", "champion").tags
    assert (tags["parent.vision"], tags["parent.text"]) == (f"{job.folder}/out/grpo/model", tiny.SMOLLM)
    assert all(text in job.printed for text in ("served", "unmerged", "models:/farseek-smoke/1", "mlflow ui"))


def test_the_same_command_again_repeats_nothing(job):
    again = succeed(["farseek", "run", "smoke", f"out={job.folder}/out"], env=job.environment)
    assert again.stderr.count("is already finished") == len(STAGES) and "served" in again.stdout
    assert len(runs(job)[0].search_model_versions()) == 1


def test_serve_run_answers_from_the_registered_model(job):
    config = yaml.safe_load((ROOT / "serve/config.yaml").read_text())
    config["http_options"]["port"] = port = free_port()
    config["applications"][0]["args"] = {"model": "models:/farseek-smoke@champion", "sampling": {"max_new_tokens": 8}}
    (path := job.folder / "serve.yaml").write_text(yaml.safe_dump(config))
    image = base64.b64encode((job.folder / "out/data/test/0000.png").read_bytes()).decode()
    request = {"image": f"data:image/png;base64,{image}", "description": "the red circle"}
    with background(["serve", "run", path], job.folder / "serve.log", env=job.environment):
        wait_for(lambda: httpx2.get(f"http://127.0.0.1:{port}/healthz").is_success)
        response = httpx2.post(f"http://127.0.0.1:{port}/v1/locate", json=request, timeout=120)
    # No box fits in eight tokens, so this is what a model that really ran must say.
    assert response.status_code == 200 and response.json()["stop"] in ("truncated", "malformed"), response.text
    assert response.json()["image_id"].startswith("img_")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_dashboard_shows_the_run_in_a_browser(job):
    grpo, port = runs(job)[1]["grpo"].info, free_port()
    server = ["mlflow", "ui", "--backend-store-uri", job.store, "--port", port, "--workers", "1"]
    environment = {**job.environment, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background(server, job.folder / "ui.log", cwd=job.folder, env=environment), sync_playwright() as playwright:
        wait_for(lambda: httpx2.get(f"http://127.0.0.1:{port}/health").is_success)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{port}/#/experiments/{grpo.experiment_id}/runs/{grpo.run_id}")
        for text in "smoke", "reward/out_of_loop":
            expect(page.get_by_text(text, exact=True).first).to_be_visible(timeout=60_000)
        page.goto(f"http://127.0.0.1:{port}/#/models/farseek-smoke")
        expect(page.get_by_text("champion").first).to_be_visible(timeout=60_000)
