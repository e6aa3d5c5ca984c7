import asyncio
import io

import pytest
from PIL import Image

from episodes import picture
from farseek.api import load
from farseek.errors import InputError
from served import finder, reasoner_at, searcher_at
from standins import chat_endpoint, playing

CORNER = "it at [500, 500, 1000, 1000]"


def test_locate_takes_a_path_bytes_pixels_or_an_id_also_inside_an_event_loop(tmp_path):
    (path := tmp_path / "a.png").write_bytes(picture(0))
    pixels = Image.open(io.BytesIO(picture(0)))

    async def as_in_a_notebook(agent, image):
        return agent.locate(image, [CORNER, "nothing"])

    with chat_endpoint(finder) as (url, _), load(**searcher_at(url)) as agent:
        first = agent.locate(path, CORNER)
        assert agent.crop(first).tobytes() == pixels.crop((150, 100, 300, 200)).tobytes()
        for image in str(path), picture(0), pixels, first.image:
            assert [search.box for search in asyncio.run(as_in_a_notebook(agent, image))] == [first.box, None]
        with pytest.raises(InputError, match=r"gone\.png"):
            agent.locate("gone.png", "it")


def test_ask_gives_an_answer_its_evidence_and_each_step():
    steps, moves = [], playing(("zoom_in", {"region": CORNER}), "\\boxed{blue}")
    with chat_endpoint(finder) as (searcher, _), chat_endpoint(moves) as (reasoner, _):
        inquiry = load(**searcher_at(searcher), **reasoner_at(reasoner)).ask("Colour?", picture(0), watch=steps.append)
    assert (inquiry.answer, inquiry.evidence[0].box) == ("blue", (150, 100, 300, 200))
    assert [step.name for step in steps] == ["model", "searcher", "searcher", "zoom_in", "model"]


def test_a_wrong_setting_or_model_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=r"did you mean searcher\.max_turns"):
        load(searcher={"max_turn": 1})
    with pytest.raises(InputError, match=r"config\.json"):
        load(tmp_path)
