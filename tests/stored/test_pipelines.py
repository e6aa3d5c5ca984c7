"""A pipeline that farseek 0.1.0 ran keeps its subset, splits, task ids and paid calls."""

import json
import shutil
from pathlib import Path

import pytest

from farseek.config.loading import settings_from
from farseek.errors import FarseekError
from farseek.models.detectors import Detection
from farseek.models.sampler import Sampling
from farseek.sources.source import Media
from farseek.stages.migration import load_release_settings
from farseek.synthesis import audio, coco, collage, multihop, packing, regions, sounds, sources
from farseek.synthesis.migration import get_release_done_name
from farseek.types import Box, Call, Message, Size, Sound, Task, View
from making import about, index, smooth_noise
from stored.pipeline_samples import ROOT, claim_root, describe_result, run_sample, unpack_sample

HASHED_CLASSES = [
    *(Box, Call, Message, Size, Sound, Task, View, Sampling, Media, Detection, coco.Annotated, sources.Picture),
    *(audio.Order, collage.Order, multihop.Order, regions.Order, packing.Layout, packing.Tile, sounds.Recording),
]


@pytest.fixture
def expected(monkeypatch):
    """Unpack the sample, and change each class's `repr()` as a rename of the class and its fields would."""
    for hashed_class in HASHED_CLASSES:
        monkeypatch.setattr(hashed_class, "__repr__", lambda self: f"Renamed(field={id(self)})")
    with claim_root():
        unpack_sample("0.1.0")
        yield json.loads((ROOT / "expected.json").read_text())


def read_unverified_keys(name):
    return json.loads((ROOT / name / "funnel.json").read_text())["unverified"]


def test_the_done_directory_is_found_under_any_settings():
    values = {
        "solvers": [{"model": "a", "effort": "low", "base_url": "http://localhost:1/v1"}, {"model": "b"}],
        **{"judges": [{"model": "j"}], "holdout": 0, "limit": 3, "max_calls": 9, "tools.budgets": {"text_search": 3}},
        **{"library": ["/a", "/b"], "seed": 2, "serve.queue": 8, "web.search": "serper", "web.contact": "a@b.c"},
        **{"reasoner.model": "m", "reasoner.api": "responses", "trajectories.mix": ["x"], "lr": 1e-5, "name": "n"},
        **{"sampling.vllm": {"a": 1}, "searcher.tiles": 4, "audio.settings": ["single"], "index.ocr": False},
        **{"eval.trials": 3, "writer.model": "w"},
    }
    later_values = {"searcher.prompt_version": 1, "reward_timeout": 5}
    name = get_release_done_name(settings_from(values | later_values), load_release_settings()["defaults"])
    assert name == "2af4d6f9877e"  # as farseek 0.1.0 computes it from `values`


def test_finished_items_are_kept_and_those_that_cannot_be_verified_are_marked(expected):
    for name, expected_tasks in expected.items():
        for _ in "migration", "later run":
            made = run_sample(name)
            assert describe_result(made) == expected_tasks and not made.events and not made.requests, name
            assert bool(read_unverified_keys(name)) == ("cannot be verified" in made.summary) == (name != "regions")
    with pytest.raises(FarseekError, match="too few regions"):
        run_sample("questions")
    assert len({path.name for path in ROOT.glob("questions/done/*/*.json")}) == 1


@pytest.mark.parametrize("name", ["regions", "multihop", "audio", "trajectories"])
def test_stored_calls_replay_to_the_same_tasks(expected, name):
    shutil.rmtree(ROOT / name / "done")
    # A video's frames are named by their bytes, which depend on the decoder's version.
    changes = {"audio.settings": ["single", "multi", "image"]} if name == "audio" else {}
    made = run_sample(name, **changes)
    expected_tasks = {split: tasks[1:] if changes else tasks for split, tasks in expected[name].items()}
    assert describe_result(made) == expected_tasks
    assert not made.requests and not made.events and not read_unverified_keys(name)


def test_a_finished_item_whose_inputs_have_changed_is_redone(expected):
    key = expected["multihop"]["tasks"][0][0].partition("-")[0]
    record = json.loads(next(ROOT.glob(f"multihop/done/*/{key}.json")).read_text())
    page = Path(record["source"])
    page.write_text(page.read_text().replace("was shared with", "was lent to"))
    index(ROOT / "site", ROOT / "library")
    task = run_sample("multihop").tasks[0]
    assert task.id == f"{key}-1" and "was lent to" in about(task)["path"][0]["quote"]
    assert key not in read_unverified_keys("multihop")

    question = expected["trajectories"]["tasks"][0][1]
    (ROOT / f"images/{question.split()[2]}.png").write_bytes(smooth_noise(99, (48, 32)))
    made = run_sample("trajectories")
    assert made.requests and all(question in str(body) for body in made.requests)
