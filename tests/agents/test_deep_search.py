"""Long episodes, through the endpoint client and the tools."""

import asyncio
import base64
import io
import itertools
import re
import threading

import av
import pytest

from farseek import wiring
from farseek.agents.citing import evidence_for
from farseek.agents.memory import DROPPED
from farseek.agents.opening import ANSWER_NOW
from farseek.agents.records import load_inquiry, save_inquiry
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.types import Evidence, Stop
from searching import FILLER, LOCAL_WEB, article, drawing, figure, film
from standins import chat_endpoint, completion, failure, parts_of, playing, web_server


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "home"))


@pytest.fixture
def site():
    def answer(request):
        if number := re.fullmatch(r"/(\d+)\.png", request.path):
            return 200, drawing(int(number[1]), size=(120, 90))
        return 200, article("Gallery", FILLER * 3, *(figure(f"/{n}.png", f"Plate {n}") for n in range(100)), FILLER)

    with web_server(answer) as (url, _):
        yield url


def ask(model, media=(), **settings):
    with chat_endpoint(model) as (url, received):
        given = settings_from({**LOCAL_WEB, "reasoner.model": "m", "reasoner.base_url": url, **settings})
        reasoner = wiring.build_reasoner(given, kit=wiring.build_kit(given))
        return asyncio.run(reasoner.ask("Which plate?", media)), received


def fetch(site, number):
    return "fetch_image", {"image": f"{site}/{number}.png"}


def test_a_hundred_fetches_hold_five_pictures_at_most_and_the_first_can_be_fetched_again(site, tmp_path):
    def model(body):
        """It has no memory but the context."""
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        if turn in (0, 102):
            return completion(r"\boxed{0}") if turn else completion(calls=[("scrape_website", {"url": site})])
        image = re.search(rf"\[(img_\w+): Plate {(turn - 1) % 100}]", body["messages"][3]["content"])[1]
        return completion(calls=[("fetch_image", {"image": image})])

    inquiry, received = ask(model, reasoner={"max_turns": 103})
    pictures = [parts_of(body, "image_url") for body in received]
    assert inquiry.answer == "0" and len({picture["url"] for shown in pictures for picture in shown}) == 100
    assert max(map(len, pictures)) == 5 and pictures[-1][-1] == pictures[2][0] not in pictures[-2]
    rewritten = [b["messages"][: len(a["messages"])] != a["messages"] for a, b in itertools.pairwise(received)]
    assert sum(rewritten) == 33  # the prompt only grows in two turns of three

    save_inquiry(inquiry, tmp_path / "t.json", open_store())
    assert load_inquiry(tmp_path / "t.json") == inquiry


def test_calls_of_one_turn_run_together_and_none_is_dropped_unread():
    meeting = threading.Barrier(3, timeout=20)
    with web_server(lambda request: (meeting.wait() * 0 + 200, drawing(int(request.path[1:-4])))) as (url, _):
        moves = [fetch(url, n) for n in range(4)], [fetch(url, n) for n in range(4, 7)], "Done"
        _, received = ask(playing(*moves), reasoner={"keep": 3})
    assert "at most 3 calls" in received[1]["messages"][6]["content"]
    assert [len(parts_of(body, "image_url")) for body in received] == [0, 3, 3]


def test_a_running_summary_takes_the_place_of_dropped_results(site):
    notes = iter(["first notes", "second notes"])
    with chat_endpoint(lambda _: completion(next(notes))) as (url, summarised):
        moves = [("scrape_website", {"url": site}), *(fetch(site, n) for n in range(4)), "Done"]
        settings = {"reasoner": {"keep": 2, "memory": "summary"}, "summariser": {"model": "s", "base_url": url}}
        _, received = ask(playing(*moves), **settings)
    assert "rainy afternoon" in str(summarised[0]) and "first notes" in str(summarised[1])
    last = str(received[-1])
    assert "second notes" in last and "Plate 99" in last and "first notes" not in last and "rainy" not in last


@pytest.mark.parametrize(("limit", "stop"), [(5000, Stop.ANSWERED), (1500, Stop.ANSWERED), (10, Stop.CONTEXT_FULL)])
def test_when_the_context_runs_out_the_best_answer_is_asked_for(site, limit, stop):
    def model(body):
        if len(str(body["messages"])) > limit:
            return failure(400, "too long", "context_length_exceeded")
        if body["messages"][-1]["content"] == ANSWER_NOW:
            return completion("A guess")
        return completion(calls=[("scrape_website", {"url": site})])

    inquiry, received = ask(model)
    assert inquiry.trajectory.stop is stop and len(received) < 12
    assert inquiry.answer == ("A guess" if stop is Stop.ANSWERED else None)


def test_a_server_that_takes_few_pictures_costs_only_old_results(site):
    def model(body):
        too_many = len(parts_of(body, "image_url")) > 2
        return failure(400, "At most 2 image(s) may be provided") if too_many else playing(*moves)(body)

    moves = *(fetch(site, n) for n in range(4)), "Done"
    inquiry, received = ask(model)
    assert inquiry.answer == "Done" and ANSWER_NOW not in str(received) and DROPPED in str(received[-1])


def test_budgets_and_bad_calls(site):
    bad = [
        ("watch_video", {"video": "x"}),
        ("fetch_image", {"image": ["a"]}),
        ("scrape_website", {"url": site, "part": -1}),
    ]
    _, received = ask(
        playing(fetch(site, 0), fetch(site, 1), bad, "Done"), tools={"budgets": {"fetch_image": 1, "watch_video": 0}}
    )
    results = [message["content"] for message in received[-1]["messages"] if message["role"] == "tool"]
    assert "may not be called again" in results[1] and all(result.startswith("Error: ") for result in results[1:])
    assert [tool["function"]["name"] for tool in received[0]["tools"]] == [
        "scrape_website",
        "fetch_image",
        "zoom_in",
        "listen",
    ]


def test_a_reasoner_that_hears_gets_the_sound_and_one_that_does_not_gets_words(tmp_path):
    clip = open_store().add_clip(film(tmp_path / "a.mp4", tone=True))
    moves = playing(("listen", {"audio": clip, "start": "0:04", "end": 7}), "Done")
    _, received = ask(moves, [clip], reasoner={"hears": True})
    sounds = [base64.b64decode(part["data"]) for part in parts_of(received[1], "input_audio")]
    assert [av.open(io.BytesIO(sound)).duration / 10**6 for sound in sounds] == pytest.approx([12, 3], abs=0.1)
    with chat_endpoint(lambda body: completion(f"{len(parts_of(body, 'input_audio'))} beep")) as (url, _):
        inquiry, received = ask(moves, [clip], listener={"model": "m", "base_url": url})
    assert not parts_of(received[1], "input_audio") and clip in received[0]["messages"][1]["content"]
    assert received[1]["messages"][-1]["content"].endswith("No speech.\nOther sounds: 1 beep")
    assert inquiry.evidence == [Evidence(clip, asset=clip, start=4, end=7)]


def test_a_video_is_skimmed_then_watched_closely_and_a_frame_is_cropped(tmp_path):
    clip = open_store().add_clip(film(tmp_path / "a.mp4"))
    moves = playing(
        ("watch_video", {"video": clip}),
        ("watch_video", {"video": clip, "start": 5, "end": 7}),
        lambda text: ("zoom_in", {"image": re.search(r"6\.00 s \[(\w+)", text)[1], "region": [0, 0, 500, 1000]}),
        ("watch_video", {"video": clip, "start": 60}),
        "Done",
    )
    inquiry, received = ask(moves, [clip])
    assert [len(parts_of(body, "image_url")) for body in received] == [0, 16, 32, 33, 33]
    assert "lasts 12.0 s" in received[-1]["messages"][-1]["content"]
    assert (inquiry.evidence[-1].source, inquiry.evidence[-1].start, inquiry.evidence[-1].box) == (
        clip,
        6,
        (0, 0, 32, 48),
    )


def test_evidence_is_what_tools_gave_with_the_cited_first():
    listed = [Evidence(f"https://a.org/{name}", opened=False) for name in ("b", "bc", "d", "e")]
    gathered = [*listed, Evidence("https://a.org/x"), Evidence("https://a.org/d"), Evidence("https://a.org/d")]
    found = evidence_for("See https://a.org/bc, (https://a.org/d). And https://made.up/", gathered)
    assert [(e.source[14:], e.opened, e.cited) for e in found] == [
        ("bc", False, True),
        ("d", True, True),
        ("x", True, False),
    ]


def test_a_call_that_the_server_could_not_parse_is_no_answer_and_the_last_turn_cannot_call(site):
    replies = [completion('<tool_call>{"name": "fetch_image"</tool_call>'), completion(r"\boxed{7}", [fetch(site, 0)])]
    inquiry, received = ask(lambda _: replies.pop(0), reasoner={"max_turns": 2})
    assert inquiry.answer == "7" and [body.get("tool_choice") for body in received] == [None, "none"]
    assert "max_tokens" not in received[0]


def test_one_result_that_is_too_large_does_not_end_the_search(site, tmp_path):
    clip = open_store().add_clip(film(tmp_path / "a.mp4"))
    moves = playing(("watch_video", {"video": clip}), fetch(site, 0), "Done")
    inquiry, received = ask(
        lambda body: failure(413, "") if len(parts_of(body, "image_url")) > 8 else moves(body), [clip]
    )
    assert inquiry.answer == "Done" and "Ask for less" in str(received[-1]) and parts_of(received[-1], "image_url")


def test_a_context_that_overflows_with_no_result_to_drop_keeps_no_result_without_its_call():
    replies = [completion(calls=[("nothing", {})]), failure(400, "", "context_length_exceeded"), completion("Done")]
    inquiry, received = ask(lambda _: replies.pop(0))
    assert inquiry.answer == "Done" and [message["role"] for message in received[-1]["messages"]] == [
        "system",
        "user",
        "user",
    ]
