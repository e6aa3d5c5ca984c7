"""The learner's forward and backward passes against plain ones, with a check that their gradients agree.

    python bench/update.py [short|tiles|crops|sft...]          SmolVLM-256M, in float32
    python bench/update.py qwen2.5-vl-7b qwen3-vl-2b           the paper's batch, in bfloat16 on a GPU

It needs only torch and transformers, with PYTHONPATH=platform if farseek is not installed.
"""

import contextlib
import ctypes
import gc
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import qwen_shapes
import workload as w
from farseek.learning.batching import Row, split
from farseek.learning.objective import Objective
from farseek.learning.policy import Policy
from farseek.learning.step import micro_batch_loss
from farseek.models.attention import TREE_ATTENTION
from farseek.models.family import Family, open_family
from farseek.models.forward import sent
from farseek.models.linear import linear
from farseek.models.tree import fold
from farseek.models.vision import Vision
from farseek.types import Size, Span, Tokens, View

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GPU = DEVICE.type == "cuda"
H100 = 989e12  # dense bfloat16 operations a second, by its data sheet
SHRINK = 1 if GPU else 28  # a CPU gets a miniature of the paper's work
Episode = list[Row]


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


@cache
def pixels(view: View) -> Image.Image:
    noise = np.random.default_rng(list(view.asset.partition("#")[0].encode())).integers(0, 256, (8, 8, 3), np.uint8)
    return Image.fromarray(noise).resize(view.size)


def episodes(
    family: Family, prompts: int, group: int, turns: int, image: Size, crop: Size | None, length: int
) -> list[Episode]:
    """Random tokens. Between replies comes a crop, or else text. A weight's sign stands for an advantage."""
    rng, made = random.Random(0), []

    def words(count: int) -> list[int]:
        return rng.choices(range(100, min(family.config.text_config.vocab_size, 49_000)), k=count)

    def with_image(ids: list[int], spans: list[Span], view: View) -> tuple[list[int], list[Span]]:
        before, after = ([family.special[mark]] if mark else [] for mark in family.around_image)
        start, own = len(ids) + len(before), family.image_ids(view.size)
        return ids + before + own + after + words(16), [*spans, Span(view, start, start + len(own))]

    for prompt in range(prompts):
        opening = with_image(words(4), [], View(f"image {prompt}", image))
        for sample in range(group):
            (ids, spans), weight = opening, rng.gauss(0, 1) / (prompts * group * turns * length)
            made.append([])
            for turn in range(turns):
                made[-1].append(Row(Tokens(ids, spans, reply := words(length)), weight))
                view = crop and View(f"crop {prompt} {sample} {turn}", crop)
                ids, spans = (
                    with_image(ids + reply + words(8), spans, view) if view else (ids + reply + words(40), spans)
                )
    return made


def unshared(batch: list[Episode]) -> list[Episode]:
    """Each episode gets a first token and image names of its own, so that the same code shares nothing."""

    def own(tokens: Tokens, number: int) -> Tokens:
        spans = [span._replace(view=View(f"{span.view.asset}#{number}", span.view.size)) for span in tokens.spans]
        return replace(tokens, prompt=[100 + number, *tokens.prompt[1:]], spans=spans)

    return [[replace(row, tokens=own(row.tokens, number)) for row in rows] for number, rows in enumerate(batch)]


@contextlib.contextmanager
def as_in_transformers(decoder) -> Iterator[None]:
    """Without the methods that farseek puts in place of the library's."""
    names = ("forward", "_deepstack_process")
    own = [(part, name, vars(part).pop(name)) for part in decoder.modules() for name in names if name in vars(part)]
    decoder.set_attn_implementation("sdpa")
    yield
    decoder.set_attn_implementation(TREE_ATTENTION)
    for part, name, method in own:
        setattr(part, name, method)


class Bench:
    def __init__(self, family: Family, model) -> None:
        self.family, self.model = family, family.adapt(model).to(DEVICE)
        self.policy = Policy(family, model).requires_grad_(True).train()
        if GPU:
            self.policy.decoder.activation_checkpointing_enable({"use_reentrant": False})
        self.seeing = 0.0
        self.pixels, family.image_processor = self.as_vision(pixels), self.as_vision(family.image_processor)
        model.model.get_image_features = self.as_vision(model.model.get_image_features)

    def as_vision(self, function: Callable) -> Callable:
        def timed(*arguments, **options):
            started, result = now(), function(*arguments, **options)
            self.seeing += now() - started
            return result

        return timed

    def tree(self, batch: list[Episode]) -> None:
        vision = Vision(self.family, self.model, self.pixels)
        for rows in self.micro_batches(batch):
            micro_batch_loss(rows, self.policy, None, vision, Objective())[0].backward()

    def micro_batches(self, batch: list[Episode]) -> list[list[Row]]:
        return split([row for rows in batch for row in rows], 1, 16_384 if GPU else 2048)[0]

    def padded(self, batch: list[Episode], at_once: int) -> None:
        """Whole episodes, which here are all of one length, with logits only where they are scored."""
        family = self.family
        for start in range(0, len(batch), at_once):
            part = batch[start : start + at_once]
            lasts = [rows[-1].tokens for rows in part]
            ids = torch.tensor([last.prompt + last.reply for last in lasts], device=DEVICE)
            images = [[self.pixels(span.view) for span in last.spans] for last in lasts]
            inputs = family.image_processor(images, do_resize=False, return_tensors="pt", device=DEVICE).to(DEVICE)
            if "image_grid_thw" in inputs:
                inputs["mm_token_type_ids"] = (ids == family.image_id).int()
            scored = [len(row.tokens.prompt) - 1 + n for row in part[0] for n in range(len(row.tokens.reply))]
            places, banned = (torch.tensor(values, device=DEVICE) for values in (scored, family.banned_ids))
            with as_in_transformers(self.policy.decoder):
                logits = self.model(input_ids=ids, **inputs, logits_to_keep=places, use_cache=False).logits.float()
                logprobs = logits.index_fill(-1, banned, -torch.inf).log_softmax(-1)
                chosen = logprobs.gather(-1, ids[:, places + 1, None]).sum((1, 2))
                (-chosen @ sent(np.float32([rows[0].weight for rows in part]), DEVICE)).backward()

    def run(self, work: Callable[[], None]) -> tuple[float, float, float, torch.Tensor]:
        """Seconds, those without the vision tower, peak bytes, and a sample of the gradient."""
        if not GPU:
            return self.run_once(work)
        work()  # the kernels compile
        *figures, gradients = zip(*(self.run_once(work) for _ in range(3)), strict=True)
        return *map(statistics.median, figures), gradients[0]

    def run_once(self, work: Callable[[], None]) -> tuple[float, float, float, torch.Tensor]:
        self.policy.zero_grad()
        ctypes.CDLL(None).malloc_trim(0)  # or what the run before has freed would count
        torch.cuda.reset_peak_memory_stats() if GPU else Path("/proc/self/clear_refs").write_text("5")
        self.seeing, started = 0.0, now()
        work()
        seconds, status = now() - started, Path("/proc/self/status").read_text()
        peak = torch.cuda.max_memory_allocated() if GPU else 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
        gradient = torch.cat([weight.grad.flatten()[::97].float() for weight in self.policy.parameters()]).cpu()
        return seconds, seconds - self.seeing, peak, gradient

    def operations(self, batch: list[Episode]) -> float:
        """Of the decoder and the head, forward and backward, on the tokens computed. Recomputing is not counted."""
        layers, total = self.policy.decoder.layers, 0
        width = layers[0].self_attn.q_proj.out_features * len(layers)
        for rows in self.micro_batches(batch):
            ends = fold([row.text for row in rows]).ends
            total += 6 * len(ends) * sum(weight.numel() for weight in layers.parameters())
            total += 12 * width * int((ends - np.arange(len(ends))).sum())
            total += 6 * sum(len(row.tokens.reply) for row in rows) * self.policy.head.weight.numel()
        return total

    def compare(self, name: str, batch: list[Episode], baselines: dict[str, Callable[[], None]]) -> None:
        seconds, language, peak, gradient = self.run(lambda: self.tree(batch))
        rate, limit = self.operations(batch) / language, matmul_limit(self.policy.head.weight.dtype)
        print(
            f"{name}: {seconds:.2f} s, {language:.2f} s without vision, {peak / 1e9:.1f} GB; {rate / limit:.0%} of the"
        )
        print(f"  measured limit of {limit / 1e12:.2f} TFLOP/s" + f", {rate / H100:.0%} of an H100's peak" * GPU)
        for label, work in baselines.items():
            theirs, their_language, their_peak, expected = self.run(work)
            ratios = f"{theirs / seconds:.1f}x, {their_language / language:.1f}x without vision"
            print(f"  {label}: {theirs:.2f} s, {their_peak / 1e9:.1f} GB; {ratios}", flush=True)
            if label != "packed":  # whose first tokens differ
                gap = float((gradient - expected).norm() / expected.norm())
                print(f"    the gradients differ by {gap:.2g} of their norm")
                assert gap < (0.1 if GPU else 1e-3)


def matmul_limit(dtype: torch.dtype) -> float:
    square, times = torch.randn((side := 8192 if GPU else 2048), side, dtype=dtype, device=DEVICE), []
    for _ in range(5):
        started, _ = now(), linear(square, square)
        times.append(now() - started)
    return 2 * side**3 / min(times)


def random_model(name: str) -> tuple[Family, torch.nn.Module]:
    with tempfile.TemporaryDirectory() as folder:
        return qwen_shapes.build(name, Path(folder), torch.bfloat16 if GPU else torch.float32, DEVICE, SHRINK)


def paper_batch(family: Family, prompts: int) -> list[Episode]:
    """Groups of eight on 3.2 megapixels, with a crop between two replies."""
    lens = family.lens(3_211_264 // SHRINK**2)
    image, crop = lens.fit(Size(4000, 3000)), lens.fit(Size(500, 400))
    return episodes(family, prompts, 8 if GPU else 2, 2, image, crop, 128 // SHRINK)


def of_the_paper(name: str) -> tuple[Bench, list[Episode]]:
    bench = Bench(*random_model(name))
    return bench, paper_batch(bench.family, 2)


def of_smolvlm(name: str) -> tuple[Bench, list[Episode]]:
    bench, tile = Bench(family := open_family(w.MODEL), family.load(torch.float32)), Size(w.TILE, w.TILE)
    bench.tree(episodes(family, 1, 1, 1, tile, None, 2))  # to warm up
    if name == "sft":
        return bench, episodes(family, 1, 1, 30, tile, None, w.NEW_TOKENS)
    tiles, turns = w.SHAPES[name]
    return bench, episodes(family, w.PROMPTS, w.GROUP, turns, Size(*[tiles * w.TILE] * 2), tile, w.NEW_TOKENS)


def main(names: list[str]) -> None:
    for name in names:
        bench, batch = of_the_paper(name) if name in qwen_shapes.SHAPES else of_smolvlm(name)
        baselines = {"padded": partial(bench.padded, batch, 4), "packed": partial(bench.tree, unshared(batch))}
        if name == "sft":
            baselines = {"a sample for each turn": partial(bench.padded, [[row] for row in batch[0]], 1)}
        bench.compare(name, batch, baselines)
        del bench, baselines
        gc.collect()


if __name__ == "__main__":
    main(sys.argv[1:] or (list(qwen_shapes.SHAPES) if GPU else [*w.SHAPES, "sft"]))
