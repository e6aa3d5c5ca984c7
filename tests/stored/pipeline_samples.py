"""A stored run of each pipeline. To write a release's sample, run this file with that release's source on the path.

farseek 0.1.0 hashed absolute paths into its keys, so a sample is made and opened at one fixed path.
"""

import importlib.metadata
import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from filelock import FileLock
from PIL import Image

from farseek.assets import clips

# isort: split
from making import index, run_stage, smooth_noise, write_world
from standins import completion
from writer import writer

ARCHIVES = Path(__file__).absolute().with_name("pipelines")
ROOT = Path("/tmp/farseek-pipeline-sample")
SEARCHED = {"library": f"{ROOT}/library"}
SETTINGS = {
    "collage": {
        **{"tasks": f"{ROOT}/tasks.jsonl", "limit": 2, "collage.tries": 1},
        **{"collage.min_pixels": 500_000, "collage.max_pixels": 500_000},
    },
    "regions": {"regions.coco": f"{ROOT}/coco.json", "limit": 4, "holdout": 0.25},
    "questions": {"images": f"{ROOT}/images", "limit": 1, "regions.detector": "none"},
    "multihop": {**SEARCHED, "limit": 4, "holdout": 0.25, "multihop.hops": 2},
    "audio": {
        **SEARCHED,
        "audio.clips": f"{ROOT}/clips.jsonl",
        "audio.text_hops": 2,
        "audio.image_hops": 1,
        "holdout": 0,
    },
    "trajectories": {**SEARCHED, "tasks": f"{ROOT}/tasks.jsonl", "limit": 2},
}


def solve(question, body):
    if "tools" not in body or "Où" not in question:
        return None
    return "1703" if body["messages"][-1]["role"] == "tool" else completion(calls=[("text_search", {"query": "mill"})])


def run_sample(name, **changes):
    return run_stage(name, ROOT / name, writer(solve), **SETTINGS[name] | changes)


def describe_result(made):
    return {
        split: [[task.id, task.question, task.description] for task in tasks] for split, tasks in made.splits.items()
    }


@contextmanager
def claim_root():
    with FileLock(ROOT.with_suffix(".lock"), mode=0o666):
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir()
        try:
            yield ROOT
        finally:
            shutil.rmtree(ROOT)


def unpack_sample(version):
    shutil.unpack_archive(ARCHIVES / f"{version}.zip", ROOT)
    index(ROOT / "site", ROOT / "library")


def write_inputs():
    write_world(ROOT)
    for sound in ROOT.glob("*.wav"):
        sound.write_bytes(clips.as_wav(clips.sound(sound, 0, 0.2)))
    (ROOT / "images").mkdir()
    for number in range(6):
        (path := ROOT / f"images/{number}.png").write_bytes(smooth_noise(number, (48, 32)))
        Image.open(path).quantize(4).save(path)
    rows = [
        {"image": f"images/{n}.png", "question": f"Où est {n} ?", "answer": "1703", "box": [2, 2, 20.5, 20]}
        for n in range(6)
    ]
    (ROOT / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    coco = {
        "images": [{"id": n, "file_name": f"images/{n}.png", "width": 48, "height": 32} for n in range(6)],
        "annotations": [{"image_id": n, "category_id": n % 2, "bbox": [2, 2, 18.5, 18]} for n in range(6)],
        "categories": [{"id": 0, "name": "café"}, {"id": 1, "name": "dog"}],
    }
    (ROOT / "coco.json").write_text(json.dumps(coco))


def write_sample():
    from farseek.errors import FarseekError

    write_inputs()
    expected = {}
    for name in SETTINGS:
        try:
            expected[name] = describe_result(run_sample(name))
        except FarseekError:  # `questions` finds too few regions in these images, and stores that verdict
            assert name == "questions"
    (ROOT / "expected.json").write_text(json.dumps(expected))
    shutil.rmtree(ROOT / "library")
    for output in [*ROOT.glob("*/samples.png"), *ROOT.glob("*/*.parquet")]:
        output.unlink()
    shutil.make_archive(str(ARCHIVES / importlib.metadata.version("farseek")), "zip", ROOT)


if __name__ == "__main__":
    with claim_root(), tempfile.TemporaryDirectory() as home:
        os.environ["FARSEEK_HOME"] = home
        write_sample()
