import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from episodes import embedded, picture
from farseek.agents.habits import as_trained, write_habits
from farseek.agents.protocol import Move, read_move, write_move
from farseek.agents.searcher import Searcher
from farseek.config.loading import settings_from
from farseek.config.settings import SamplingSettings, SearcherSettings
from farseek.errors import ContextFull
from farseek.models.lens import UNITS, Lens
from farseek.models.sampler import Sampling
from farseek.types import Box, Message, Size, Stop, Turn, View
from standins import Scripted


def zoom(*box):
    return write_move(Move(True, Box(*box)))


def answer(*box):
    return write_move(Move(False, Box(*box)))


def locate(store, sampler, size=(4000, 2000), **settings):
    searcher = Searcher(sampler, store, SearcherSettings(**settings), SamplingSettings())
    return asyncio.run(searcher.locate(store.add(picture(0, size)), "the {key}"))


def test_the_published_checkpoints_replies_are_read():
    call = '{"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [1, 2, 30, 40], "label": "key"}}'
    assert read_move(f"<think>Top left.</think>\n<tool_call>\n{call}\n</tool_call>") == (True, (1, 2, 30, 40))
    assert read_move("<think>\nx < 5\n</think> <answer> [1,2,30.5,40] </answer>\n") == (False, (1, 2, 30.5, 40))


@pytest.mark.parametrize(
    "reply",
    [
        "<answer>[1, 2, 3, 4]</answer>",
        "Sure! <think></think><answer>[1, 2, 3, 4]</answer>",
        "<think></think>so<answer>[1, 2, 3, 4]</answer>",
        "<think></think><answer>[1, 2, 3, 4]</answer>.",
        "<think><answer>[1, 2, 3, 4]</answer></think>",
        "<think></think><answer>[1, 2, 3]</answer>",
        "<think></think><answer>[1, 2, NaN, true]</answer>",
        "<think></think><answer>" + "[" * 100_000 + "</answer>",
        zoom(1, 2, 3, 4).replace("image_zoom_in_tool", "zoom"),
        zoom(1, 2, 3, 4).replace("bbox_2d", "bbox"),
        zoom(1, 2, 3, 4) + "<answer>[1, 2, 3, 4]</answer>",
    ],
    ids=lambda reply: reply[:60],
)
def test_format_errors(reply):
    assert read_move(reply) is None


@given(st.booleans(), st.tuples(*[st.integers(0, 5000)] * 4))
def test_what_is_written_is_read_back(zooms, box):
    assert read_move(write_move(Move(zooms, Box(*box)))) == (zooms, box)


def test_qwen2_5_boxes_are_pixels_of_the_resized_image_and_always_refer_to_the_first(store):
    sampler = Scripted([zoom(70, 35, 140, 70), answer(700, 350, 1400, 700)], Lens(1400 * 700, "qwen2_5_vl", 28))
    search = locate(store, sampler)
    assert (search.crops, search.box) == ([(200, 100, 400, 200)], (2000, 1000, 4000, 2000))
    system, request, _, response = sampler.seen[1][0]
    assert '"required": ["bbox_2d"]' in system.text
    assert request.parts[0].size == (1400, 700) and request.text.startswith("\nLocate the {key}.")
    opening, crop, closing = response.parts
    assert (response.role, opening) == ("user", "<tool_response>") and closing.startswith("</tool_response>\n")
    assert store.origin(crop.asset) == (search.image, (200, 100, 400, 200))


@pytest.mark.parametrize(
    ("reply", "stop", "box"),
    [
        (answer(500, 250, 1200, 750), Stop.ANSWERED, (2000, 500, 4000, 1500)),
        (answer(0, 0, 0, 0), Stop.ANSWERED, None),
        (answer(600, 600, 500, 700), Stop.MALFORMED, None),
        (Turn(Message("assistant", (answer(1, 1, 9, 9),)), truncated=True), Stop.TRUNCATED, None),
        (ContextFull(), Stop.CONTEXT_FULL, None),
    ],
)
def test_how_a_search_ends(store, reply, stop, box):
    search = locate(store, Scripted([reply]))
    assert (search.trajectory.stop, search.box) == (stop, box)


def test_after_the_sixth_crop_an_answer_is_demanded(store):
    sampler = Scripted([zoom(n, n, n + 50, n + 50) for n in range(7)])
    search = locate(store, sampler)
    assert (len(search.crops), search.trajectory.stop) == (6, Stop.OUT_OF_TURNS)
    assert ["You cannot zoom any more" in messages[-1].text for messages, _ in sampler.seen] == [False] * 6 + [True]


def test_prompts_can_be_replaced(store):
    sampler = Scripted([answer(1, 1, 9, 9)])
    locate(store, sampler, system_prompt="", user_prompt='Find {description} as {"box": ...}')
    assert [message.text for message in sampler.seen[0][0]] == ['\nFind the {key} as {"box": ...}']


@pytest.mark.parametrize("name", tiny.FAMILIES[:3])
def test_any_crop_becomes_an_image_that_the_model_takes(checkpoint, store, name):
    """1x1, 27x300, 4000x10 and 4000x1, on an image that is itself a sliver."""
    model = embedded(checkpoint(name), store)
    for size in (4000, 1000), (9000, 12):
        frame = model.lens.frame(View("", model.lens.fit(Size(*size))))
        # They start at x=2, since a box with no coordinate above 1 is refused as normalized.
        sizes = [(1, 1), (27, 300), (4000, 10)]
        crops = [(2, 0, 2 + w * frame.width / 4000, h * frame.height / 1000) for w, h in sizes]
        replies = [zoom(1, 2, 3, 4).replace("[1, 2, 3, 4]", json.dumps(crop)) for crop in crops]
        search = locate(store, Scripted([*replies, answer(0, 0, 5, 5)], model.lens), size, system_prompt="")
        assert len(search.crops) == 3
        turn = asyncio.run(model.sample(search.trajectory.messages[:-1], Sampling(1)))
        assert len(turn.tokens.spans) == 4


@given(st.sampled_from(list(UNITS)), st.integers(1, 40_000), st.integers(1, 40_000), st.integers(512**2, 2**24))
def test_a_view_is_whole_units_within_the_cap(name, width, height, max_pixels):
    size = Lens(max_pixels, name, UNITS[name]).fit(Size(width, height))
    assert 0 < size.area <= max_pixels and max(size) / min(size) <= 200
    assert size.width % UNITS[name] == size.height % UNITS[name] == 0


def test_a_model_keeps_its_prompts_unless_the_user_gives_others_and_never_an_endpoint(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    trained = {"system_prompt": "", "user_prompt": "Find {description}", "max_turns": 1, "base_url": "http://a/v1"}
    write_habits(tmp_path, settings_from({"searcher": trained}))
    path = tmp_path / "farseek.json"
    path.write_text(path.read_text().replace('"max_turns"', '"base_url": "http://b/v1", "max_turns"'))
    served = as_trained(SearcherSettings(max_turns=7), str(tmp_path))
    assert (served.system_prompt, served.user_prompt, served.max_turns) == ("", "Find {description}", 7)
    assert served.base_url is None
