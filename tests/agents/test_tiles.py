import asyncio
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from farseek.agents.searcher import Searcher
from farseek.agents.tiles import rounds
from farseek.assets.geometry import coverage, iou, tiles, whole
from farseek.config.settings import SamplingSettings, SearcherSettings
from farseek.models.lens import Lens
from farseek.types import Box, Message, Size, Stop, Turn, Usage
from standins import Scripted

SIDE = 256


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(200, 2000), st.randoms())
def test_any_box_up_to_a_fifth_of_a_tile_lies_whole_in_one(width, height, side, rng):
    own = tiles(Size(width, height), side)
    w, h = min(side // 5, width), min(side // 5, height)
    x, y = rng.randint(0, width - w), rng.randint(0, height - h)
    assert any(coverage(tile, Box(x, y, x + w, y + h)) == 1 for tile in own)
    assert all(coverage(whole(Size(width, height)), tile) == 1 for tile in own)


def test_rounds_go_from_coarse_to_fine_within_the_limit():
    assert [len(own) for own in rounds(Size(7318, 5418), 512, 400)] == [20, 234]
    assert max(map(len, rounds(Size(7318, 5418), 512, 50))) <= 50
    assert rounds(Size(700, 700), 512, 400) == rounds(Size(7318, 5418), 512, 0) == []


def searcher(store, tiles, fooled=False):
    """It sees a red mark only where that is six pixels high, and if `fooled`, makes one up in the whole image."""

    def reply(messages):
        view = messages[0].parts[0]
        red = np.argwhere((np.abs(np.asarray(store.pixels(view), int) - (255, 0, 0)) < 60).all(2))
        box = [0] * 4
        if len(red) and np.ptp(red[:, 0]) >= 6:
            box = (np.array([*red.min(0)[::-1], *red.max(0)[::-1] + 1]) * 1000 / np.tile(view.size, 2)).tolist()
        elif fooled and store.size(view.asset).width == 3000:
            box = [10, 10, 20, 20]
        return f"<think></think><answer>{json.dumps(box)}</answer>"

    settings = SearcherSettings(tiles=tiles, max_pixels=SIDE**2, system_prompt="")
    return Searcher(Scripted(reply, Lens(SIDE**2, "qwen3_vl", 32)), store, settings, SamplingSettings())


def marked(store, box):
    image = Image.new("RGB", (3000, 1500), "white")
    if box:
        image.paste("red", box)
    image.save(content := io.BytesIO(), "PNG", compress_level=1)
    return store.add(content.getvalue())


@pytest.mark.parametrize("fooled", [False, True])
def test_a_label_too_small_for_the_whole_view_is_found_on_tiles(store, fooled):
    image = marked(store, box := Box(2217, 1111, 2257, 1127))
    assert asyncio.run(searcher(store, 0).locate(image, "the mark")).box is None
    search = asyncio.run(searcher(store, 200, fooled).locate(image, "the mark"))
    assert iou(search.box, box) > 0.85 and (search.image, search.size) == (image, (3000, 1500))


def test_a_large_region_costs_two_looks_and_an_absent_one_is_not_found(store):
    own = searcher(store, 200)
    assert iou(asyncio.run(own.locate(marked(store, box := Box(500, 500, 800, 700)), "it")).box, box) > 0.9
    assert len(own.sampler.seen) == 2
    assert asyncio.run(searcher(store, 200, fooled=True).locate(marked(store, None), "it")).box is None


def test_turns_and_tokens_count_every_look(store):
    own = searcher(store, 200)
    reply = own.sampler.replies
    own.sampler.replies = lambda messages: Turn(Message("assistant", (reply(messages),)), usage=Usage(100, 7))
    search = asyncio.run(own.locate(marked(store, Box(2217, 1111, 2257, 1127)), "the mark"))
    look_count = len(own.sampler.seen)
    assert search.box and look_count > 10
    assert (search.turn_count, search.usage) == (look_count, (100 * look_count, 7 * look_count))


@pytest.mark.parametrize("box", [None, Box(2217, 1111, 2257, 1127)])
def test_a_failed_tile_fails_the_search_unless_the_region_is_found_elsewhere(store, box):
    own = searcher(store, 200)
    reply = own.sampler.replies
    own.sampler.replies = lambda messages: "no idea" if len(own.sampler.seen) == 2 else reply(messages)
    search = asyncio.run(own.locate(marked(store, box), "the mark"))
    assert search.trajectory.stop is (Stop.ANSWERED if box else Stop.MALFORMED)
    assert search.turn_count == len(own.sampler.seen)
