"""A small seeded SFT run and GRPO run, whose metrics are stored in losses.json.

A refactoring must leave them unchanged. After a deliberate change of the numerics, store new ones with
`PYTHONPATH=tests python -m regression.seeded_run`, and give the reason in the commit message.
"""

import json
import os
import tempfile
from pathlib import Path

import tiny
from episodes import picture
from processes import succeed
from runs import metrics, write_tasks

LOSSES_PATH = Path(__file__).with_name("losses.json")
METRIC_NAMES = {
    "sft": ["loss", "grad_norm", "tokens/unfolded"],
    "grpo": ["loss", "grad_norm", "kl", "reward/out_of_loop", "tokens/generated"],
}
RECIPE = """\
model: model
tasks: tasks.jsonl
seed: 7
device: cpu
searcher: {max_pixels: 16384}
stages:
  sft: {steps: 8, batch: 3, lr: 1.0e-3, warmup: 2, decay: 0.5}
  grpo: {steps: 4, batch: 2, group: 4, lr: 3.0e-4, kl: 0.5, reward: random, sampling: {max_new_tokens: 8}}
"""


def write_inputs(directory):
    model_directory = tiny.build("qwen3_vl", directory / "model")
    # The format version selects prompt version 1, so a change of the default prompts leaves these metrics alone.
    (model_directory / "farseek.json").write_text(json.dumps({"version": 1, "searcher": {"max_turns": 3}}))
    tasks = []
    for index in range(3):
        (directory / f"{index}.png").write_bytes(picture(index))
        image = {"images": [f"{index}.png"]}
        tasks.append({**image, "description": "the key", "box": [30 + 10 * index, 40, 120, 100]})
        tasks.append({**image, "description": "the title", "box": [150, 10, 280, 50 + 20 * index]})
    tasks.append({"images": ["0.png"], "description": "the compass"})
    write_tasks(directory / "tasks.jsonl", tasks)
    (directory / "recipe.yaml").write_text(RECIPE)


def compute_curves(directory):
    """Run both stages in `directory`, and return each metric's value at every step."""
    write_inputs(directory)
    succeed(["farseek", "run", "recipe.yaml", "out=out"], cwd=directory)
    curves = {}
    for stage, names in METRIC_NAMES.items():
        steps = metrics(directory / "out" / stage)
        curves |= {f"{stage}/{name}": [step[name] for step in steps] for name in names}
    return curves


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(FARSEEK_HOME=f"{name}/home", RAY_ADDRESS="local")
        LOSSES_PATH.write_text(json.dumps(compute_curves(Path(name)), indent=1) + "\n")
