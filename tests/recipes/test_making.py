"""`farseek data` as a user runs it, on Ray Data; and how a recipe hands its tasks on."""

import json
import threading
from collections import Counter
from pathlib import Path

import datasets
import mlflow
import pytest

from episodes import picture
from farseek.config.loading import Stage, settings_from
from farseek.stages import making
from farseek.stages.job import Outcome
from farseek.stages.runner import hand_on, in_context
from farseek.synthesis.pipeline import Drop, Item, Made
from farseek.tasks.reading import read_tasks
from farseek.tracking import tracking_uri
from processes import background, run, succeed, wait_for
from standins import chat_endpoint
from writer import text_of, writer

# As a decoder would on a damaged file, it ends its worker's process. Python imports it in every process.
CRASH = """
import os, sys
if "default_worker" in " ".join(sys.orig_argv):
    sys.addaudithook(lambda event, about: event == "open" and str(about[0]).endswith("%s") and os._exit(1))
"""


def test_a_job_that_is_killed_then_capped_pays_for_each_call_once_and_reports_its_funnel(tmp_path, store):
    rows = [{"image": f"{n}.png", "question": f"Which is {n}?", "answer": "known" if n == 1 else n} for n in range(24)]
    for n in range(1, 24):
        (tmp_path / f"{n}.png").write_bytes(picture(n))
    (tasks := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    answered, released, out = Counter(), threading.Event(), tmp_path / "out"

    def solve(question, _body):
        if answered.total() >= 8 and not released.is_set():
            released.wait(120)  # and by then its caller is dead
        else:
            answered[question] += 1
        return "known"

    with chat_endpoint(writer(solve)) as (url, received):
        command = ["farseek", "data", "collage", f"tasks={tasks}", f"out={out}", "collage.tries=1", "concurrency=4"]
        command += [
            "collage.min_pixels=500000",
            "collage.max_pixels=600000",
            "reasoner.model=m",
            f"reasoner.base_url={url}",
        ]
        with background(command, tmp_path / "log"):
            wait_for(lambda: answered.total() >= 8 and len(list(out.glob("calls/*/*.json"))) == answered.total())
        released.set()
        capped = succeed([*command, "max_calls=15"])
        assert answered.total() == 15 and "8 rows met max_calls=15" in capped.stdout
        finished = succeed(command)
    assert len(answered) == answered.total() == 23 and "Traceback" not in finished.stderr
    assert all("In Image" in text_of(body["messages"][1]) for body in received)

    funnel = json.loads((out / "funnel.json").read_bytes())
    assert funnel["dropped"] == {"bad input": 1, "solved unaided": 1} and sum(funnel["kept"].values()) == 22
    assert funnel["usage"] == {"m": {"calls": 23, "prompt_tokens": 2300, "reply_tokens": 230}}
    (logged,) = mlflow.MlflowClient(tracking_uri()).search_runs(
        [mlflow.MlflowClient(tracking_uri()).get_experiment_by_name("farseek").experiment_id], f"params.out = '{out}'"
    )
    assert (logged.data.metrics["dropped/solved unaided"], logged.data.metrics["prompt_tokens/m"]) == (1, 2300)
    assert {"samples.png", "dropped.jsonl"} <= {p.name for p in Path(logged.info.artifact_uri[7:]).iterdir()}

    refused = run([*command, "seed=1"])
    assert refused.returncode == 1 and "choose another `out`" in refused.stderr
    moved = out.rename(tmp_path / "moved")
    loaded = datasets.load_dataset("parquet", data_files=str(moved / "tasks.parquet"), cache_dir=tmp_path / "cache")
    assert list(loaded["train"]["id"]) == [task.id for task in read_tasks(str(moved))]
    assert len(loaded["train"]) == funnel["kept"]["train"] and json.loads(loaded["train"][0]["provenance"])["image"]


def test_a_file_that_kills_its_worker_costs_one_row(tmp_path, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    for name in "a", "deadly", "z":
        (folder / f"{name}.png").write_bytes(picture(len(name) + ord(name[0])))
    images = [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate(["a", "deadly", "z"])]
    boxes = [{"image_id": n, "category_id": 1, "bbox": [1, 1, 50, 50]} for n in range(3)]
    (folder / "c.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "dog"}]})
    )
    (tmp_path / "sitecustomize.py").write_text(CRASH % "deadly.png")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = succeed(["farseek", "data", "regions", f"regions.coco={folder}/c.json", f"out={tmp_path}/out", "workers=1"])
    assert "deadly.png: it crashed its worker" in done.stdout
    assert [Path(task.images[0]).name for task in read_tasks(f"{tmp_path}/out")] == ["a.png", "z.png"]


def handed(*stages):
    """The tasks that each stage is given. A stage is its kind and its own `tasks`."""
    handed_on, given = {}, []
    for kind, tasks in stages:
        stage = Stage(kind, kind, settings_from({"tasks": tasks}))
        given.append(in_context(stage.settings, handed_on, {}, {"stage:regions": "regions"}).tasks)
        hand_on(handed_on, stage, Outcome({"tasks": kind}), None)
    return given[-1]


@pytest.mark.parametrize(
    ("stages", "tasks"),
    [
        ([("regions", None), ("questions", None), ("sft", None)], ["regions", "questions"]),
        ([("multihop", None), ("trajectories", None), ("sft", None)], ["trajectories"]),
        ([("regions", None), ("collage", "qa"), ("sft", None)], ["regions", "collage"]),
        ([("collage", "qa"), ("regions", "qa"), ("sft", "qa")], ["collage", "regions"]),
        ([("regions", "qa"), ("collage", "qa")], "qa"),
        ([("regions", None), ("sft", "mine")], "mine"),
        ([("regions", None), ("collage", None), ("sft", ["stage:regions", "mine"])], ["regions", "mine"]),
    ],
)
def test_a_pipelines_tasks_join_earlier_ones_unless_it_made_them_from_those(stages, tasks):
    assert handed(*stages) == tasks


def test_an_outage_stops_a_job_and_rows_that_always_fail_do_not(tmp_path, monkeypatch):
    def running(_name, _job, items, done):
        for item in items:
            (done / "failed").mkdir(parents=True, exist_ok=True)
            if refused := item.order < 70:
                (done / "failed" / item.key).touch()
            yield Made(item.source, item.key, drops=[Drop("", "model failed" if refused else "wrong", "no")])

    monkeypatch.setattr(making, "_running", running)
    items = [Item("", "train", n, key=str(n)) for n in range(80)]
    for outage, untried in (True, 30), (False, 0):
        results, message = making._run_remaining("any", None, items, tmp_path)
        assert (bool(message), [made.drops[0].filter for made in results.values()].count("not tried")) == (
            outage,
            untried,
        )
