"""Hybrid GRPO beside a slow, long-tailed reasoner: in lock-step, and with rollouts that run ahead.

A small random model learns where a red square is; its first four tokens are read as a box. The reasoner is a script
that finds a crop helpful if it is mostly red. Its latency is log-normal, scaled to make lock-step nine times slower.
"""

import base64
import io
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import workload as w
from farseek.agents.protocol import Move, write_move
from farseek.tasks.writing import write_tasks
from farseek.types import Box, Task

LAG, STEPS, TIMED, SEEDS = 8, 100, 20, 4
SLOWDOWN = 941 / 105
QUESTIONS, CALLS = 2, 3  # in a step, beside as many regions; and in an episode
SQUARE = Box(60, 40, 200, 180)


class Pointing(w.Zooming):
    def reading(self, ids: list[int]) -> str:
        x1, y1, x2, y2 = (100 * (token % 10) for token in ids)
        return write_move(Move(False, Box(min(x1, x2), min(y1, y2), max(x1, x2) + 100, max(y1, y2) + 100)))


def reasoner(scale: float):
    from standins import completion, parts_of

    def answer(body: dict) -> tuple:
        time.sleep(scale * random.lognormvariate(0, 1))
        if not (turn := sum(message["role"] == "assistant" for message in body["messages"])):
            return completion(calls=[("zoom_in", {"region": "the square"})])
        crop = Image.open(io.BytesIO(base64.b64decode(parts_of(body, "image_url")[-1]["url"].partition(",")[2])))
        red = (np.asarray(crop)[..., 1] < 128).mean() > 0.5
        return completion([("white", "red"), ("unhelpful", "helpful")][turn - 1][int(red)])

    return answer


def main(folder: Path) -> None:
    import tiny
    from grpo_step import train
    from served import reasoner_at
    from standins import chat_endpoint

    (image := Image.new("RGB", (320, 320), "white")).paste("red", SQUARE)
    image.save(folder / "a.png")
    task = Task("a", "Which colour?", (str(folder / "a.png"),), answers=("red",), description="the square", box=SQUARE)
    write_tasks([task], folder / "tasks.jsonl")
    values = w.settings() | {"model": tiny.build("smolvlm", folder / "model"), "families.idefics3": "lag:Pointing"}
    values |= {"tasks": folder / "tasks.jsonl", "batch": 2 * QUESTIONS, "group": w.GROUP, "in_loop_share": 0.5}
    values |= {"sampling.max_new_tokens": 5, "searcher.max_pixels": 4096, "reasoner.max_pixels": 4096, "lr": 1e-4}
    values |= {"gates.min_coverage": 0, "gates.iou_floor": 0}

    def run(scale: float, lag: int = 0, **more) -> list[dict[str, float]]:
        with chat_endpoint(reasoner(scale)) as (url, _):
            steps, _ = train(values | reasoner_at(url) | {"steps": STEPS, "max_lag": lag} | more, folder)
        assert max(step["lag"] for step in steps) <= lag
        return steps

    def show(label: str, runs: list[list[dict[str, float]]], lag: int = 0) -> float:
        # At the two ends of a run, steps start more or fewer rollouts than they use.
        seconds = statistics.fmean(step["seconds/step"] for steps in runs for step in steps[lag + 1 : -lag - 1])
        print(f"{label}: {seconds:.2f} s a step", flush=True)
        for key in sorted({"iou", "reasoner/accuracy"} & runs[0][0].keys()):
            fifths = np.array([[step[key] for step in steps] for steps in runs]).reshape(len(runs), 5, -1).mean(2)
            print(f"  {key} in each fifth of the run {fifths.mean(0).round(2)}; last, by seed {fifths[:, -1].round(2)}")
        return seconds

    # In lock-step the latency changes nothing that is learned, so those curves are taken without it.
    quick = show("lock-step, instant reasoner", [run(0, seed=seed) for seed in range(SEEDS)])
    slowest = np.random.default_rng(0).lognormal(0, 1, (10_000, QUESTIONS * w.GROUP, CALLS)).sum(2).max(1).mean()
    scale = (SLOWDOWN - 0.5) * quick / slowest  # about half of a quick step passes while the reasoner is awaited
    slow = show("lock-step", [run(scale, steps=TIMED)])
    ahead = show(f"max_lag={LAG}", [run(scale, LAG, seed=seed) for seed in range(SEEDS)], LAG)
    print(f"The reasoner slows lock-step {slow / quick:.1f}x, and running ahead gains {slow / ahead:.1f}x", flush=True)
    # Out-of-loop rollouts are always fresh, and could hide what stale ones cost.
    for lag in 0, LAG:
        runs = [run(0, lag, in_loop_share=1, batch=QUESTIONS, seed=seed) for seed in range(SEEDS)]
        show(f"in loop only, instant reasoner, max_lag={lag}", runs, lag)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
