"""Seconds for a GRPO step, `farseek train grpo` against TRL's trainer: python bench/grpo_step.py [SHAPE...]"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import workload as w
from farseek.tasks.writing import write_tasks
from measuring import FARSEEK, Cost, measure

STEPS = {"short": 4, "tiles": 3, "crops": 3}  # the first warms up and is not counted
TRL_STEPS = {"short": 3, "tiles": 1, "crops": 1}  # a lone step takes minutes, and its warm-up about a second


def train(values: dict, folder: Path) -> tuple[list[dict[str, float]], Cost]:
    """Each step's metrics. A new home has no vision features from an earlier run."""
    home, out = (tempfile.mkdtemp(dir=folder) for _ in range(2))
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "FARSEEK_HOME": home, "RAY_ADDRESS": "local", "PYTHONPATH": paths}
    cost = measure([*FARSEEK, "train", "grpo", f"out={out}", *(f"{k}={v}" for k, v in values.items())], env=environment)
    return [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()], cost


def ours(name: str, folder: Path) -> tuple[dict[str, float], Cost]:
    shape = w.SHAPES[name]
    write_tasks(w.make_tasks(folder, STEPS[name] * w.PROMPTS, shape.tiles), tasks := folder / "tasks.jsonl")
    values = {"tasks": tasks, "steps": STEPS[name], "batch": w.PROMPTS, "group": w.GROUP, "kl": w.KL, "lr": w.LR}
    values |= {"reward": "random", "families.idefics3": "workload:Zooming"}
    (_, *steps), cost = train(w.settings(*shape) | values, folder)
    generated = w.PROMPTS * w.GROUP * w.NEW_TOKENS * shape.turns
    assert all(step["tokens/generated"] == generated and step["grad_norm"] for step in steps)
    return {key: statistics.fmean(step[key] for step in steps) for key in steps[0]}, cost


def theirs(name: str, folder: Path) -> tuple[float, Cost]:
    script, result = Path(__file__).with_name("trl_grpo.py"), folder / "trl.json"
    cost = measure([sys.executable, script, name, folder / "tasks.jsonl", TRL_STEPS[name], result])
    seconds = json.loads(result.read_text())
    return statistics.fmean(seconds[1:] or seconds), cost


def main(names: list[str]) -> None:
    print(f"GRPO step, {w.PROMPTS} prompts x {w.GROUP} samples x {w.NEW_TOKENS} tokens a turn, {os.cpu_count()} cores")
    ratios = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            (step, cost), (seconds, their_cost) = ours(name, Path(folder)), theirs(name, Path(folder))
        ratios.append(seconds / step["seconds/step"])
        phases = ", ".join(f"{phase} {step[f'seconds/{phase}']:.1f}" for phase in ("batch", "learn", "sync"))
        print(f"{name}: {ratios[-1]:.1f}x; the tree saves {step['tokens/share_saved']:.0%} of the tokens")
        print(f"  TRL      {seconds:6.1f} s {their_cost.bytes / 1e9:5.1f} GB")
        print(f"  farseek  {step['seconds/step']:6.1f} s {cost.bytes / 1e9:5.1f} GB  ({phases})", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    main(sys.argv[1:] or list(w.SHAPES))
