"""Running a pipeline in the test's own process, and a small world for it to work on."""

import asyncio
import functools
import io
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from farseek import wiring
from farseek.assets import clips
from farseek.config.index import IndexSettings
from farseek.config.loading import settings_from
from farseek.sources.library.indexing import build
from farseek.stages.task_files import TaskFiles
from farseek.synthesis import running
from farseek.synthesis.calls import Calls, Metered
from farseek.synthesis.pipeline import Made
from farseek.synthesis.pipelines import PIPELINES
from farseek.tasks.reading import read_tasks
from searching import article, drawing, figure, film
from standins import chat_endpoint, completion, is_probe

NAMES = ["Aldous", "Brenna", "Corvin", "Delphi", "Elowen", "Fenwick", "Galena", "Hollis", "Isolde", "Jorvik"]
TITLES = ["Dog", "Piano", *(f"{name} Quarry" if n % 2 else name for n, name in enumerate(NAMES))]
WORDS = [
    "harbour",
    "mill",
    "ferry",
    "orchard",
    "bridge",
    "tavern",
    "chapel",
    "meadow",
    "cellar",
    "lantern",
    "market",
    "granary",
]


def make(name, out, model=None, **values):
    """`model` stands in for the reasoner. Returns the tasks, their sides, the drops by filter, and the requests."""

    async def spend(_calls):
        return True

    async def run(settings):
        meter = functools.partial(Metered, Calls(out), spend)
        pipeline = wiring.build_pipeline(PIPELINES[name], settings, out, meter)
        unusable = Made(name)
        items = await asyncio.to_thread(running.plan_items, pipeline, {}, unusable)
        made = await asyncio.gather(*(running.run_item(pipeline, item, out / "done") for item in items))
        for side in "train", "dev", "test":
            pipeline.finish([own for item, own in zip(items, made, strict=True) if item.side == side])
        sides = {task: item.side for item, own in zip(items, made, strict=True) for task in own.tasks}
        drops = [drop for own in [unusable, *made] for drop in own.drops]
        return SimpleNamespace(tasks=list(sides), sides=sides, drops=drops, dropped=Counter(d.filter for d in drops))

    with chat_endpoint(model) as (url, received):
        given = {key: value.replace("URL", url) if isinstance(value, str) else value for key, value in values.items()}
        reasoner = {"reasoner.model": "strong", "reasoner.base_url": url} if model else {}
        result = asyncio.run(run(settings_from(reasoner | given)))
    result.requests = received
    return result


def run_stage(name, out, model=None, replays_in_subprocess=False, **values):
    """Run the real stage, with its items in this process instead of on Ray.

    Returns the tasks of each split, the summary, the requests, and the order of the probes and the placement.
    """
    from farseek.stages import making

    events = []

    async def spend(_calls):
        return True

    def run_items(_name, job, items, done):
        events.append("placement")
        meter = functools.partial(Metered, Calls(out), spend)
        pipeline = wiring.build_pipeline(PIPELINES[name], job.settings, out, meter)

        async def run_all():
            return await asyncio.gather(*(running.run_item(pipeline, item, done) for item in items))

        return asyncio.run(run_all())

    def create_thread_pool(worker_count, **_process_options):
        return ThreadPoolExecutor(worker_count)

    def answer(body):
        if is_probe(body):
            events.append("probe")
            return completion("OK")
        return model(body)

    out.mkdir(parents=True, exist_ok=True)
    with (
        chat_endpoint(answer, include_probes=True) as (url, received),
        patch.object(making, "_running", run_items),
        nullcontext() if replays_in_subprocess else patch("loky.ProcessPoolExecutor", create_thread_pool),
    ):
        reasoner = {"reasoner.model": "strong", "reasoner.base_url": url} if model else {}
        settings = settings_from(reasoner | values)
        job = SimpleNamespace(name=name, settings=settings, folder=out, run=Mock(), record=Mock(), files=TaskFiles())
        outcome = making.run(name, job)
    splits = {Path(path).stem: read_tasks(path, check_media=False) for path in outcome.settings.values()}
    return SimpleNamespace(
        splits=splits,
        tasks=[task for tasks in splits.values() for task in tasks],
        summary="\n".join(outcome.notes),
        requests=[body for body in received if not is_probe(body)],
        events=events,
    )


def about(task):
    return json.loads(task.provenance)


def page_of(title):
    return title.lower().replace(" ", "-") + ".html"


def write_site(folder):
    """Twelve illustrated pages in a ring. Each links to the next three."""
    folder.mkdir()
    for n, title in enumerate(TITLES):
        links = (
            f'In {1800 + n} the old {WORDS[n]} was shared with <a href="{page_of(other)}">{other}</a> for a season.'
            for other in (TITLES[(n + step) % len(TITLES)] for step in (1, 2, 3))
        )
        intro = f"{title} is a famous {WORDS[n]} by the sea, first written of in {1700 + n}, and much visited since."
        (folder / f"{n}.png").write_bytes(drawing(n, size=(160, 120)))
        (folder / page_of(title)).write_text(article(title, intro, figure(f"{n}.png", f"The {WORDS[n]}"), *links))
    return folder


def index(source, out):
    """With no model, so that it takes no time."""
    settings = IndexSettings(text_model=None, visual_model=None, ocr=False, speech=False)
    build([source], out, settings, "", lambda *_: None, [])
    return str(out)


def write_world(folder):
    film(write_site(folder / "site") / "Regatta.mp4", tone=True)
    rows = []
    for label, pitch in ("dog", 300), ("piano", 500):
        (folder / f"{label}.wav").write_bytes(clips.as_wav(0.3 * np.sin(np.arange(32_000) * pitch / 2546)))
        rows.append(json.dumps({"file": f"{label}.wav", "label": label}))
    (folder / "clips.jsonl").write_text("\n".join(rows))
    library = index(folder / "site", folder / "library")
    return SimpleNamespace(site=folder / "site", library=library, clips=str(folder / "clips.jsonl"))


def smooth_noise(seed, size=(300, 200)):
    """A PNG file's bytes: coarse coloured noise."""
    noise = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    content = io.BytesIO()
    Image.fromarray(noise).resize(size).save(content, "PNG")
    return content.getvalue()


def signs(labels, size=(640, 480)):
    """A PNG file's bytes, with each text at its place; and the boxes that they fill."""
    draw, font = ImageDraw.Draw(image := Image.new("RGB", size, "white")), ImageFont.load_default(24)
    for text, place in labels:
        draw.text(place, text, "black", font)
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue(), {text: draw.textbbox(place, text, font) for text, place in labels}
