"""Whatever a model or a client writes, our parsers give a value or a clear error."""

import json
import math
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from farseek.agents.answers import bare_answer, read_rating
from farseek.agents.protocol import ZOOM, read_move
from farseek.assets.geometry import GRID, as_box, rescale, snap
from farseek.assets.store import ID, name_of
from farseek.errors import InputError
from farseek.models.text_tools import read_call
from farseek.tools.tool import count_of, text_of
from farseek.types import Size

NUMBERS = st.integers() | st.floats() | st.sampled_from([10**400, 1e308, -1e308, True])
VALUES = st.recursive(
    st.none() | NUMBERS | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
BOXES = st.lists(NUMBERS, min_size=4, max_size=4) | VALUES
PIECES = [
    "<think>",
    "</think>",
    "<answer>",
    "</answer>",
    "<tool_call>",
    "</tool_call>",
    "\\boxed{",
    "}",
    "helpful",
    "\ud800",
]
REPLIES = st.lists(st.sampled_from(PIECES) | BOXES.map(json.dumps) | st.text(max_size=5), max_size=8).map("".join)
CALLS = BOXES.map(lambda box: json.dumps({"name": ZOOM, "arguments": {"bbox_2d": box}}))
MOVES = CALLS.map("<think></think><tool_call>{}</tool_call>".format) | BOXES.map(
    lambda box: f"<think></think><answer>{json.dumps(box)}</answer>"
)


@settings(max_examples=300)
@given(MOVES | REPLIES)
def test_a_move_becomes_pixels_inside_the_image_or_nothing(reply):
    size = Size(4000, 3000)
    if (move := read_move(reply)) and (box := snap(rescale(move.box, GRID, size), size)):
        assert 0 <= box.x1 < box.x2 <= size.width and 0 <= box.y1 < box.y2 <= size.height


@given(BOXES)
def test_a_box_is_four_finite_numbers(value):
    assert (box := as_box(value)) is None or (len(box) == 4 and all(map(math.isfinite, box)))


@given(CALLS | REPLIES)
def test_a_call_with_a_name_has_valid_arguments(body):
    call = read_call(body)
    assert call.arguments == (json.dumps(json.loads(body)["arguments"]) if call.name else body)


@given(REPLIES)
def test_an_answer_is_bare_and_never_thinking(reply):
    answer = bare_answer(f"<think>SECRET</think>{reply}")
    assert answer is None or (answer == answer.strip() != "" and "SECRET" not in answer)
    assert read_rating(reply) is None or "helpful" in reply.lower()


@given(VALUES)
def test_an_argument_is_usable_or_refused(value):
    with suppress(InputError):
        assert text_of({"it": value}, "it").encode()
    with suppress(InputError):
        assert (count := count_of({"it": value}, "it")) is None or count > 0


@given(st.from_regex(ID) | st.text())
def test_an_id_never_leads_out_of_its_folder(asset):
    with suppress(InputError):
        assert name_of(asset).split("/") == [asset[4:6], asset] and asset.isascii() and "." not in asset
