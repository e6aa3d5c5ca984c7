"""`locate` reads replies leniently, rollouts read them strictly, and a failed search is never "not found"."""

import asyncio
import base64
import io
import json
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp_types import CallToolRequestParams
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from farseek import api, wiring
from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.config.loading import settings_from
from farseek.config.settings import ReasonerSettings, SamplingSettings, SearcherSettings
from farseek.errors import FarseekError, InputError
from farseek.models.text_tools import TextTools, write_call
from farseek.serving.mcp import Tools
from farseek.serving.reasoning import Reasoning
from farseek.serving.service import Service
from farseek.types import Stop
from served import front, searcher_at
from standins import Scripted, chat_endpoint, completion

BOX = (100, 200, 300, 400)
ANSWER = "<answer>[100, 200, 300, 400]</answer>"
ZOOM = '<tool_call>{"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [0, 0, 500, 500]}}</tool_call>'
FAILURES = {"malformed": completion("I would rather not."), "truncated": completion("<think>So", finish="length")}


@pytest.fixture(scope="module")
def png():
    content = io.BytesIO()
    Image.new("RGB", (1000, 1000), "teal").save(content, "PNG")
    return content.getvalue()


@pytest.fixture(scope="module")
def image(store, png):
    return store.add(png)


@pytest.fixture(params=FAILURES)
def failing_endpoint(request):
    """The settings of a searcher that always fails, and its stop reason."""
    with chat_endpoint(lambda _: FAILURES[request.param]) as (url, _):
        yield searcher_at(url), request.param


def build_searcher(store, replies, **settings):
    return Searcher(Scripted(replies), store, SearcherSettings(**settings), SamplingSettings())


@pytest.mark.parametrize(
    "reply",
    [
        ANSWER,
        f"It is near the top.</think>\n\n{ANSWER}",
        f"Sure! <think>There.</think> Here it is: {ANSWER} Anything else?",
        f"<think>Perhaps <answer>[1, 1, 9, 9]</answer>.</think>{ANSWER}",
        f"<think></think><answer>[1, 1, 9, 9]</answer> No: {ANSWER}",
        f"<think>It is never closed. {ANSWER}",
        f"<think></think>{ZOOM}{ANSWER}",
        "<think></think><answer>[100, 200, 300, 400]",
        "<think></think><answer>The box is (100, 200, 300, 400).</answer>",
        '<answer>{"bbox_2d": [100, 200, 300, 400], "label": "key"}</answer>',
        '```json\n[\n\t{"bbox_2d": [100, 200, 300, 400], "label": "key"}\n]\n```',
        '<think>Or {"bbox_2d": [1, 1, 9, 9]}?</think>{"label": "key", "bbox_2d": [100.0, 200, 300, 400]}',
        "[100, 200, 300, 400]",
    ],
)
def test_locate_reads_a_box_that_a_rollout_refuses(store, image, reply):
    assert asyncio.run(build_searcher(store, [reply]).locate(image, "it")).box == BOX
    assert asyncio.run(build_searcher(store, [reply]).look(image, "it", seed=1)).trajectory.stop is Stop.MALFORMED


@pytest.mark.parametrize(
    "reply",
    [
        "[0.1, 0.2, 0.3, 0.4]",
        "<think></think><answer>[0.1, 0.2, 0.3, 0.4]</answer>",
        'The sign at {"bbox_2d": [1, 1, 9, 9]} is another one. <answer>not visible</answer>',
    ],
)
def test_normalized_coordinates_and_rejected_candidates_give_no_box(store, image, reply):
    search = asyncio.run(build_searcher(store, [reply]).locate(image, "it"))
    assert (search.box, search.trajectory.stop) == (None, Stop.MALFORMED)


@pytest.mark.parametrize("reply", ["<answer>[0, 0, 0, 0]</answer> Sorry.", "```json\n[]\n```"])
def test_a_loosely_written_absence_is_not_found(store, image, reply):
    summary = asyncio.run(build_searcher(store, [reply]).locate(image, "it")).summary()
    assert (summary["found"], summary["stop"]) == (False, "answered")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "It is not in [100, 200, 300, 400].",
        f"<think>Perhaps {ANSWER}</think>I cannot tell.",
        '<think>Perhaps {"bbox_2d": [100, 200, 300, 400]}',
        "<answer>[100, 200, 300]</answer>",
        "<answer>[100, 200, 300, 400, 500]</answer>",
        "<answer>[300, 400, 100, 200]</answer>",
        "<answer>" + "[" * 100_000,
    ],
    ids=lambda reply: reply[:50],
)
def test_a_reply_without_a_usable_box_is_a_failure(store, image, reply):
    summary = asyncio.run(build_searcher(store, [reply]).locate(image, "it")).summary()
    assert summary["found"] is None and "malformed" in summary["error"]


@given(st.lists(st.sampled_from([*"[](),-.9 ", "<think>", "</think>", "<answer>", "<tool_call>", '"bbox_2d":', ZOOM])))
def test_no_reply_raises(store, image, pieces):
    search = asyncio.run(build_searcher(store, lambda _: "".join(pieces), max_turns=2).locate(image, "it"))
    assert len(search.trajectory.turns) <= 2


@pytest.mark.parametrize("reply", [ZOOM, ZOOM.removeprefix("<tool_call>").removesuffix("</tool_call>")])
def test_a_zoom_needs_no_thought_and_is_never_taken_for_an_answer(store, image, reply):
    search = asyncio.run(build_searcher(store, [reply, ANSWER]).locate(image, "it"))
    assert (search.crops, search.box) == ([(0, 0, 500, 500)], BOX)


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        ("0, 0, 500, 500", "0, 0, 0, 0"),
        ("0, 0, 500, 500", "1100, 1100, 1200, 1200"),
        ("0, 0, 500, 500", "1, 2"),
        ("image_zoom_in_tool", "shell"),
    ],
)
def test_an_invalid_zoom_gets_an_error_and_another_turn_but_ends_a_rollout(store, image, valid, invalid):
    replies, steps = ["<think></think>" + ZOOM.replace(valid, invalid), f"<think></think>{ANSWER}"], []
    search = asyncio.run(build_searcher(store, list(replies)).locate(image, "it", steps.append))
    assert (search.box, search.crops) == (BOX, [])
    assert "x2 <= 1000" in search.trajectory.messages[-2].text
    assert [len(step.marks) for step in steps] == [0, 1]
    assert asyncio.run(build_searcher(store, replies).look(image, "it", seed=1)).trajectory.stop is Stop.MALFORMED


def test_invalid_zooms_count_towards_max_turns(store, image):
    searcher = build_searcher(store, lambda _: "<think></think><tool_call>?</tool_call>", max_turns=3)
    trajectory = asyncio.run(searcher.locate(image, "it")).trajectory
    assert (trajectory.stop, len(trajectory.turns)) == (Stop.OUT_OF_TURNS, 3)
    assert "You cannot zoom any more" in trajectory.messages[-2].text


@pytest.mark.parametrize("reply", [completion(ANSWER, reasoning="Top left."), completion(f"Top left.</think>{ANSWER}")])
def test_a_server_may_handle_the_thought(png, reply):
    steps = []
    with chat_endpoint(lambda _: reply) as (url, _), api.load(**searcher_at(url)) as agent:
        assert agent.locate(png, "it", steps.append).box == BOX
    assert "Top left." in steps[0].text


def test_the_published_checkpoint_keeps_its_pixels_behind_an_endpoint():
    values = {"searcher.base_url": "http://127.0.0.1:1/v1", "searcher.family": "qwen2_5_vl"}
    assert wiring.build_searcher(settings_from(values)).sampler.lens.max_pixels == 12_845_056
    assert wiring.build_searcher(settings_from(values | {"model": "other"})).sampler.lens.max_pixels == 3_211_264


def test_the_command_exits_1_on_a_failure(failing_endpoint, png, tmp_path):
    values, stop = failing_endpoint
    (tmp_path / "a.png").write_bytes(png)
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"images": ["a.png"], "description": "it", "box": BOX}))

    def run_locate(*arguments):
        overrides = [f"{key}={value}" for key, value in values.items()]
        command = [sys.executable, "-m", "farseek", "locate", *arguments, *overrides]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    plain = run_locate("a.png", "it")
    assert (plain.returncode, plain.stdout) == (1, "") and stop in plain.stderr
    as_json = run_locate("tasks=tasks.jsonl") if stop == "malformed" else run_locate("a.png", "it", "--json")
    line = json.loads(as_json.stdout)
    assert (as_json.returncode, line["found"]) == (1, None) and stop in line["error"]


def test_the_python_api_raises_on_a_failure_and_keeps_the_other_searches(png):
    def reply(body):
        return FAILURES["malformed"] if "the ghost" in json.dumps(body) else completion(f"<think></think>{ANSWER}")

    with chat_endpoint(reply) as (url, _), pytest.raises(FarseekError, match=r"the ghost.*malformed") as raised:
        api.load(**searcher_at(url)).locate(png, ["the key", "the ghost"])
    assert [search.box for search in raised.value.searches] == [BOX, None]


def test_http_reports_a_failure(failing_endpoint, image):
    values, stop = failing_endpoint
    with front(values) as client:
        reply = client.post("/v1/locate", json={"image": image, "description": "it"}).json()
    assert (reply["found"], reply["box"], reply["stop"]) == (None, None, stop) and stop in reply["error"]


def test_the_page_shows_a_failure_as_an_error(png):
    with (
        chat_endpoint(lambda _: FAILURES["malformed"]) as (url, _),
        front(searcher_at(url)) as client,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(str(client.base_url))
        page.get_by_label("Choose an image").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": png})
        expect(page.locator("#words")).to_be_focused(timeout=30_000)
        page.keyboard.type("it\n")
        expect(page.get_by_role("status")).to_contain_text("The search failed", timeout=30_000)
        expect(page.get_by_role("status")).to_have_class("failed")


def test_mcp_reports_a_failure_as_a_tool_error(failing_endpoint, png):
    values, stop = failing_endpoint
    settings = settings_from(values)
    searcher = wiring.lazy_searcher(settings)
    tools = Tools(Service(settings, searcher, Reasoning(settings, searcher)))
    arguments = {"image": "data:image/png;base64," + base64.b64encode(png).decode(), "description": "it"}
    result = asyncio.run(tools._call(None, CallToolRequestParams(name="locate", arguments=arguments)))
    assert result.is_error and stop in result.content[0].text


def test_the_reasoner_is_told_that_the_search_failed(store, image):
    model = Scripted([write_call("zoom_in", {"region": "the key"}), "\\boxed{unknown}"])
    reasoner = Reasoner(TextTools(model), store, ReasonerSettings())
    inquiry = asyncio.run(reasoner.ask("Which?", [image], locate=build_searcher(store, ["no idea"]).locate))
    result = inquiry.trajectory.messages[-2].text
    assert "malformed" in result and "not found" not in result
    assert inquiry.looks[0].search.failure


def test_prompts_come_from_a_file_unless_set_directly(tmp_path):
    path = tmp_path / "prompts.yaml"
    path.write_text("system_prompt: From the file.\nuser_prompt: |-\n  Find {description}.\n  Be exact.\n")
    searcher = settings_from({"searcher": {"prompts_file": str(path), "system_prompt": "Direct."}}).searcher
    assert searcher == SearcherSettings(system_prompt="Direct.", user_prompt="Find {description}.\nBe exact.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("a: [", "not valid YAML"),
        ("just text", "must map"),
        ("base_url: http://a/v1", "has the key base_url"),
        ("user_prompt: Find it", "must contain"),
    ],
)
def test_a_bad_prompts_file_is_refused(tmp_path, content, cause):
    path = tmp_path / "prompts.yaml"
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=cause):
        settings_from({"searcher.prompts_file": str(path)})
