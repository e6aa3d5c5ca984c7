"""Pictures, samplers and episodes for tests."""

import asyncio
import io
import os
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from farseek.models.embedded import EmbeddedSampler
from farseek.models.family import open_family
from farseek.models.sampler import Sampling
from farseek.types import Message, Size, Stop, Trajectory, View

DEVICE = torch.device(os.environ.get("TEST_DEVICE", "cpu"))
MAX_PIXELS = 128 * 128  # 2 x 2 tiles of the tiny SmolVLM


def picture(seed, size=(300, 200)):
    """A PNG file's bytes: coarse coloured noise."""
    noise = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    content = io.BytesIO()
    Image.fromarray(noise).resize(size).save(content, "PNG")
    return content.getvalue()


def view(store, lens, seed, size=(300, 200)):
    return View(store.add(picture(seed, size)), lens.fit(Size(*size)))


def embedded(folder, store, context=4096, max_pixels=MAX_PIXELS, features=None):
    hardware = {"dtype": torch.float32, "device": DEVICE}
    family = open_family(folder)
    return EmbeddedSampler(family, store.pixels, max_pixels=max_pixels, context=context, features=features, **hardware)


async def conversation(sampler, first, pictures, lengths, seed, temperature=1.0):
    """An episode with a reply of each length, and a picture between one reply and the next."""
    messages, turns = [first], []
    for number, length in enumerate(lengths):
        sampling = Sampling(length, temperature, seed * 100 + number, ignore_eos=True)
        turns.append(await sampler.sample(messages, sampling))
        messages.append(turns[-1].message)
        if number + 1 < len(lengths):
            messages.append(Message("user", ("<tool_response>", pictures[number], "</tool_response>")))
    return Trajectory(messages, turns, Stop.ANSWERED)


async def mixed_batch(sampler, store, temperature=1.0):
    """Very unequal episodes: shared prompts, equal ids over different images, unlike grids, and no image."""
    a, b, wide, tall = (
        view(store, sampler.lens, seed, size)
        for seed, size in enumerate([(300, 200), (300, 200), (500, 90), (60, 170)])
    )
    plans = [
        ((a, "Find the red circle"), [wide, tall], [5, 9, 3]),
        ((a, "Find the red circle"), [tall], [1, 40]),
        ((a, "Find the red circle"), [], [2]),
        ((a, "Find a square"), [b], [4, 4]),
        ((b, "Find the red circle"), [wide], [7, 1]),
        (("No picture at all",), [], [12]),
    ]
    return await asyncio.gather(
        *(
            conversation(sampler, Message("user", parts), pictures, lengths, seed, temperature)
            for seed, (parts, pictures, lengths) in enumerate(plans)
        )
    )


ADVANTAGES = [1.5, -0.7, 0.3, -1.1, 0.0, 0.9]


def off_policy(trajectories, spread=0.25):
    """As if an older policy had sampled them, so that some ratios are clipped."""
    rng = np.random.default_rng(0)

    def aged(turn):
        logprobs = [logprob + rng.normal(0, spread) for logprob in turn.tokens.logprobs]
        return replace(turn, tokens=replace(turn.tokens, logprobs=logprobs))

    return [replace(trajectory, turns=[aged(turn) for turn in trajectory.turns]) for trajectory in trajectories]
