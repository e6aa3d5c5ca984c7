"""A small training run: its tasks, its reasoner, and what it leaves."""

import json
import random
import threading
import time
from contextlib import contextmanager

import safetensors.torch

from episodes import picture
from standins import chat_endpoint, completion

SMALL = ["searcher.max_pixels=16384", "searcher.system_prompt=", "searcher.user_prompt=Find {description}"]
RANDOM = [*SMALL, "reward=random", "sampling.max_new_tokens=6", "group=3", "lr=1e-3"]


def write_tasks(path, tasks):
    path.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return path


def four_tasks(folder):
    for n in range(4):
        (folder / f"{n}.png").write_bytes(picture(n))
    region = {"description": "the key", "box": [30, 40, 120, 100], "question": "Which line?", "answers": ["12"]}
    return write_tasks(folder / "tasks.jsonl", [{"images": [f"{n}.png"], **region} for n in range(4)])


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def weights(folder):
    return {k: v for path in folder.glob("model/*.safetensors") for k, v in safetensors.torch.load_file(path).items()}


def tracked(store, out):
    """The client, and the MLflow runs of the recipe in `out`, by name. There must be one of each."""
    import mlflow  # the numerics tests import this module on GPU hosts that have no MLflow

    client, key = mlflow.MlflowClient(store, store), json.loads((out / "run.json").read_text())["id"]
    experiment = client.get_experiment_by_name("farseek").experiment_id
    found = client.search_runs([experiment], f"tags.`farseek.key` LIKE '{key}%'")
    assert len({run.info.run_name for run in found}) == len(found)
    return client, {run.info.run_name: run for run in found}


def reasoner(body):
    """Looks once, answers, and rates the crop, each after a delay of its own."""
    time.sleep(random.random() * 0.2)
    replies = [completion(calls=[("zoom_in", {"region": "the key"})]), completion("12"), completion("helpful")]
    return replies[sum(message["role"] == "assistant" for message in body["messages"])]


class Gate:
    """A reasoner that holds a run still in the middle of its episodes, so that a fault comes at a known point."""

    def __init__(self, answer):
        self.answer, self.is_due = answer, bool
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, body):
        if self.is_due():
            self.reached.set()
            self.opened.wait(300)
        return self.answer(body)

    def close_when(self, is_due):
        self.reached, self.opened, self.is_due = threading.Event(), threading.Event(), is_due

    def close_after(self, out, steps):
        path = out / "metrics.jsonl"
        self.close_when(lambda: path.exists() and path.read_text().count("\n") >= steps)

    def wait(self):
        assert self.reached.wait(240), "the run never came to the gate"

    def open(self, then=bool):
        """`then` may close it again, before anything more has passed."""
        opened, self.is_due = self.opened, bool
        then()
        opened.set()


@contextmanager
def gated(answer=reasoner):
    with chat_endpoint(gate := Gate(answer)) as (url, _):
        gate.settings = ["reasoner.model=m", f"reasoner.base_url={url}"]
        try:
            yield gate
        finally:
            gate.open()
