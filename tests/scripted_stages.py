"""Stand-ins for the stages that need GPUs, for tests of what the runner reuses, redoes and refuses."""

import json
import random
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import MagicMock, patch

import yaml
from PIL import Image

from farseek.config.loading import load_recipe
from farseek.files import write_record
from farseek.stages import runner
from farseek.stages.job import Outcome


def write_model(directory, weights=b"base", **searcher_defaults):
    """Write a model's files. They have a valid config, and weights that are never loaded."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text('{"model_type": "idefics3", "text_config": {"model_type": "llama"}}')
    (directory / "model.safetensors").write_bytes(weights)
    if searcher_defaults:
        write_record(directory / "farseek.json", 1, {"searcher": searcher_defaults})
    return directory


def write_image(path, seed):
    """Write a BMP file, so that every seed gives the same file size."""
    Image.frombytes("L", (16, 16), random.Random(seed).randbytes(256)).save(path)


def write_region_tasks(path, count=6, **fields):
    path = Path(path)
    rows = []
    for index in range(count):
        write_image(path.with_name(f"{path.stem}-{index}.bmp"), f"{path.stem}{index}")
        rows.append({"image": f"{path.stem}-{index}.bmp", "description": "the key", "box": [1, 2, 9, 9], **fields})
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class ScriptedStages:
    """Runs a recipe from the working directory into `out`. The data stage is real."""

    def __init__(self, stages, **settings):
        Path("recipe.yaml").write_text(yaml.safe_dump({"out": "out", **settings, "stages": stages}, sort_keys=False))
        self.jobs = []

    def run(self, *overrides, interrupt_at=None, use_mlflow=False):
        """Return the outcomes. The stage named `interrupt_at` saves a checkpoint and gets a KeyboardInterrupt."""
        self.jobs = []
        self.interrupt_at = interrupt_at
        functions = {"sft": self.train, "grpo": self.train, "eval": self.evaluate, "register": self.register}
        functions |= dict.fromkeys(("regions", "multihop"), self.make_tasks)
        run_class = runner.Run if use_mlflow else MagicMock()  # a real run takes a second
        with patch.multiple(runner, connected=nullcontext, Run=run_class):
            return runner.run_recipe(load_recipe("recipe.yaml", overrides), functions)

    @property
    def executed(self):
        return [job.name for job in self.jobs]

    def train(self, job):
        self.jobs.append(job)
        if job.name == self.interrupt_at:
            write_record(job.folder / "checkpoints/step-0000001/checkpoint.json", 1, {"steps": 1})
            raise KeyboardInterrupt
        model = shutil.copytree(job.settings.model, job.folder / "model")
        (model / "model.safetensors").write_text(job.name)
        return Outcome({"model": str(model), "agent": job.settings.agent}, str(model))

    def evaluate(self, job):
        self.jobs.append(job)
        (job.folder / ".episodes").touch()
        return Outcome(scores={job.settings.model or "reasoner": {"iou": 0.5}})

    def register(self, job):
        self.jobs.append(job)
        return Outcome()

    def make_tasks(self, job):
        self.jobs.append(job)
        return Outcome({"tasks": str(write_region_tasks(job.folder / "tasks.jsonl"))})
