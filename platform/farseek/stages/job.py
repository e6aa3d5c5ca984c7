"""What a stage is given, and what it leaves for the stages after it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farseek.config.settings import Settings
from farseek.stages.task_files import TaskFiles
from farseek.tracking import Run

START = "start"  # among a job's models
METRICS = "metrics.jsonl"
# The tasks that each kind of stage cannot do without.
NEEDED = {"sft": "tasks", "grpo": "tasks", "merge": "dev_tasks", "eval": "test_tasks", "serve": "test_tasks"}


@dataclass
class Outcome:
    """Plain values only: it is stored in the run's record."""

    settings: dict[str, Any] = field(default_factory=dict)  # `model`, `agent` and tasks, for later stages
    model: str | None = None  # the folder of the model that this stage made
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # on the test tasks, by label
    notes: list[str] = field(default_factory=list)  # for the closing summary
    unfinished: str = ""  # why a pipeline stopped short
    errors: int = 0  # episodes that an evaluation would try again


@dataclass(frozen=True)
class Job:
    name: str
    settings: Settings
    folder: Path
    run: Run
    files: TaskFiles
    models: Mapping[str, str]  # the starting model, then each one made so far, by stage

    def record(self, metrics: Mapping[str, float], step: int = 0) -> None:
        with (self.folder / METRICS).open("a") as lines:
            lines.write(json.dumps({"step": step, **metrics}) + "\n")
        self.run.log_metrics(metrics, step)


StageFunction = Callable[[Job], Outcome]
