import asyncio

import numpy as np
import pytest
from PIL import Image, ImageColor

import tiny
from farseek.assets.geometry import coverage
from farseek.config.loading import settings_from
from farseek.learning.batching import rows_of
from farseek.models.family import open_family
from farseek.synthesis.demonstrations import Demonstrator
from farseek.synthesis.posters import COLOURS, make_poster
from farseek.types import Box, Stop, Task, View


@pytest.fixture(scope="module")
def poster(tmp_path_factory):
    return make_poster(tmp_path_factory.mktemp("poster") / "p.png", 0, with_question=True)


@pytest.mark.parametrize("seed", range(4))
def test_each_box_bounds_exactly_the_pixels_of_its_colour(tmp_path, seed):
    tasks = make_poster(tmp_path / "p.png", seed, with_question=False)
    pixels = np.asarray(Image.open(tmp_path / "p.png"))
    assert len({task.description for task in tasks}) == 6
    for task in tasks:
        ys, xs = (pixels == ImageColor.getrgb(COLOURS[task.description.split()[1]])).all(-1).nonzero()
        assert task.box == (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)


@pytest.mark.parametrize("name", tiny.FAMILIES[:3])
@pytest.mark.parametrize("box", [Box(200, 300, 700, 420), Box(1490, 1491, 1491, 1492)])
def test_a_demonstration_zooms_on_its_target_and_trains_only_the_replies(checkpoint, store, poster, name, box):
    family = open_family(checkpoint(name))
    settings = settings_from({"searcher.max_pixels": 256**2})
    task = Task("1", images=poster[0].images, description="it", box=box)
    (trajectory,) = asyncio.run(Demonstrator(family, store, settings).demonstrate(task, [], 0))
    assert trajectory.stop is Stop.ANSWERED
    assert coverage(store.origin(trajectory.messages[-2].parts[1].asset)[1], box) == 1
    first, second = (row.tokens for row in rows_of([trajectory]))
    assert second.prompt[: len(first.prompt + first.reply)] == first.prompt + first.reply
    assert family.tokenizer.decode(second.reply).endswith(f"]</answer>{family.end_of_turn}")


def test_the_reasoner_is_taught_to_answer_only_from_a_crop_that_shows_the_answer(checkpoint, store, poster):
    settings = settings_from({"teach_reasoner": True, "searcher.max_pixels": 4096, "reasoner.max_pixels": 4096})
    teacher, task, lessons = Demonstrator(open_family(checkpoint("smolvlm")), store, settings), poster[0], set()
    for seed in range(12):
        _, inquiry = asyncio.run(teacher.demonstrate(task, poster, seed))
        crop = [part for message in inquiry.messages for part in message.parts if isinstance(part, View)][-1]
        shows = coverage(store.origin(crop.asset)[1], task.box) == 1
        lessons.add((shows, *(turn.message.text for turn in inquiry.turns[1:])))
    assert lessons == {(True, f"\\boxed{{{task.answers[0]}}}", "helpful"), (False, "\\boxed{unknown}", "unhelpful")}
