import asyncio

import pytest

from episodes import picture
from farseek.agents.answers import bare_answer, read_rating
from farseek.agents.opening import ANSWER_NOW
from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.config.settings import ReasonerSettings, SamplingSettings, SearcherSettings
from farseek.models.text_tools import TextTools, write_call
from farseek.types import Stop, View
from standins import Scripted


def zoom(region, **more):
    return write_call("zoom_in", {"region": region, **more})


def ask(store, replies, rate=False, **settings):
    model = Scripted(replies)
    found = Scripted(lambda _: "<think></think><answer>[0, 0, 500, 500]</answer>")
    searcher = Searcher(found, store, SearcherSettings(), SamplingSettings())
    reasoner = Reasoner(TextTools(model), store, ReasonerSettings(**settings))
    image = store.add(picture(0, (4000, 2000)))
    inquiry = asyncio.run(reasoner.ask("Which secret?", [image], ["one", "two"], searcher.locate, rate))
    return inquiry, model.seen, found.seen


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Paris", "Paris"),
        (r"Not \boxed{A} but \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        (r"\boxed{\text{Line 4}}", "Line 4"),
        (r"<think>\boxed{A}?</think> <answer> B </answer>", "B"),
        (r"<think>It must be \boxed{A}", None),
        (r"\boxed{}", None),
    ],
)
def test_bare_answer(reply, expected):
    assert bare_answer(reply) == expected


@pytest.mark.parametrize(
    ("expected", "replies"),
    [
        (True, ["**Helpful**", "The last crop was helpful.", "Yes, helpful", r"Helpful. It is \boxed{B}"]),
        (False, ["unhelpful", "No, it was not helpful", r"\boxed{unhelpful}"]),
        (None, ["hardly helpful", "It wasn't helpful", "helpful or unhelpful", "none", ""]),
    ],
)
def test_ratings(expected, replies):
    assert [read_rating(reply) for reply in replies] == [expected] * len(replies)


def test_a_description_goes_to_the_searcher_without_the_question_and_a_crop_can_be_cropped(store):
    def replies(messages):
        crops = [part.asset for part in messages[-1].parts if isinstance(part, View)]
        return [zoom("the key"), zoom([500, 500, 1000, 1000], image=crops[0]), r"\boxed{B}"][len(messages) // 2 - 1]

    inquiry, seen, searched = ask(store, replies)
    assert inquiry.answer == "B" and seen[0][0][1].text == "Which secret?\nA. one\nB. two"
    assert [store.origin(look.crop)[1] for look in inquiry.looks] == [(0, 0, 2000, 1000), (1000, 500, 2000, 1000)]
    assert len(searched) == 1 and "secret" not in str(searched)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (zoom([900, 900, 100, 100]), "empty or outside"),
        (zoom([5, 5, 5, 5]), "empty or outside"),
        (zoom(None), "`region` must be"),
        (zoom("a", image="/etc/hostname"), "no such image"),
        (zoom("a", image=["x"]), "give `image` as text"),
        (write_call("shell", {}), "call one of [zoom_in]"),
        ("<tool_call>{broken", "call one of [zoom_in]"),
    ],
)
def test_a_bad_call_gets_advice_and_the_episode_goes_on(store, call, advice):
    inquiry, seen, _ = ask(store, [call, "two"])
    assert (inquiry.answer, inquiry.looks) == ("two", []) and advice in seen[1][0][-1].text


def test_a_stored_image_that_this_episode_never_saw_is_out_of_reach(store):
    inquiry, _, searched = ask(store, [zoom("a", image=store.add(picture(99))), "two"])
    assert inquiry.looks == searched == []


def test_the_last_turn_must_answer(store):
    inquiry, seen, _ = ask(store, lambda _: zoom("a"), max_turns=3)
    assert (inquiry.answer, inquiry.trajectory.stop, len(inquiry.looks)) == (None, Stop.OUT_OF_TURNS, 2)
    assert [messages[-1].text.endswith(ANSWER_NOW) for messages, _ in seen] == [False, False, True]


def test_three_malformed_replies_in_a_row_end_the_episode(store):
    inquiry, seen, _ = ask(store, lambda _: "<think>hm</think>")
    assert (inquiry.trajectory.stop, len(seen)) == (Stop.MALFORMED, 3)


def test_ratings_are_asked_for_only_in_training_where_each_turn_makes_one_described_crop(store):
    _, seen, _ = ask(store, [zoom("a"), "two"])
    assert "previous_crop" not in seen[0][0][0].text
    replies = [zoom("a") + zoom("b"), zoom([0, 0, 9, 9], previous_crop="unhelpful"), zoom("c"), "two", "Hm", "helpful"]
    inquiry, seen, _ = ask(store, replies, rate=True)
    assert "previous_crop" in seen[0][0][0].text and inquiry.answer == "two"
    assert [(look.search.description, look.helpful) for look in inquiry.looks] == [("a", False), ("c", True)]
