"""A learner's whole GRPO update under DeepSpeed, on one GPU: the tower, the reference, both passes and the optimiser.

python bench/learner.py qwen3-vl-2b|qwen2.5-vl-7b [SETTING=VALUE...]
"""

import os
import sys
import tempfile
from dataclasses import replace

import torch

from farseek import settling
from farseek.cluster.learners import MICRO_BATCH_TOKENS
from farseek.config.loading import load_settings
from farseek.learning.batching import split
from farseek.learning.learner import Learner
from farseek.learning.objective import Objective
from farseek.models.vision import Vision
from update import GPU, now, paper_batch, pixels, random_model

PROMPTS, STEPS = 8, 3


def main(name: str, *given: str) -> None:
    settings = load_settings(given)
    device, dtype = settling.hardware(settings)
    family = random_model(name)[0]
    family.load = lambda _dtype: family.adapt(random_model(name)[1])
    learner = Learner(family, settings, Objective(clip=0.2, kl=0.01), pixels, dtype=dtype, device=device)
    rows = [
        replace(row, tokens=replace(row.tokens, logprobs=[-12.0] * len(row.tokens.reply)), advantage=1.0)
        for episode in paper_batch(family, PROMPTS)
        for row in episode
    ]
    (micro_batches,) = split(rows, 1, settings.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type])
    for step in range(STEPS):  # the first compiles the kernels
        learner.vision = Vision(family, learner.model, pixels)  # each step has new images
        started, measures = now(), learner.step(micro_batches, 1e-6)
        seconds, peak = now() - started, torch.cuda.max_memory_allocated() if GPU else 0
        rates = (f"{measures[f'tokens/{kind}'] / seconds:,.0f} {kind}" for kind in ("computed", "unfolded"))
        print(f"{name} {' '.join(given)}, step {step + 1}: {seconds:.2f} s, {peak / 1e9:.1f} GB; tokens/s:", *rates)


if __name__ == "__main__":
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group(
            "nccl" if GPU else "gloo", f"file://{folder}/meeting", rank=0, world_size=1
        )
        main(*sys.argv[1:])
        torch.distributed.destroy_process_group()
