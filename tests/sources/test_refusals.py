"""A provider's refusal of one request is a tool error. Only a service that cannot work is an outage."""

import asyncio
import json

import pytest

from farseek import wiring
from farseek.agents.reasoner import Reasoner
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.tools.seen import Seen
from farseek.types import Call, Message, Turn
from searching import LOCAL, Tools, drawing
from standins import Scripted, web_server


@pytest.fixture(autouse=True)
def set_keys(monkeypatch):
    for name in "SERPER", "SERPAPI":
        monkeypatch.setenv(f"{name}_API_KEY", "top-secret")


@pytest.fixture
def provider_url():
    """A provider that must get no request."""
    with web_server(lambda _: (500, "")) as (url, received):
        yield url
    assert not received


def ask_with_visual_search(values):
    settings = settings_from(values)
    image = open_store().add(drawing(0))
    call = Call("c", "visual_search", json.dumps({"image": image}))
    sampler = Scripted([Turn(Message("assistant", ("",), (call,))), "Lisbon"])
    reasoner = Reasoner(sampler, open_store(), settings.reasoner, wiring.build_kit(settings))
    return asyncio.run(reasoner.ask("Where is this?", [image]))


def list_offered_tools(values):
    kit = wiring.build_kit(settings_from(values))
    return set(kit.tools(Seen(open_store(), kit.sources), "", None, True))


@pytest.mark.parametrize("provider", ["serper", "serpapi"])
def test_an_answer_counts_after_visual_search_refuses_the_questions_image(provider, provider_url, tmp_path):
    recording = str(tmp_path / "recording")
    live = {**LOCAL, "web.search": provider, "web.search_url": provider_url}
    for values in live, {**live, "web.record": recording}, {"web.replay": recording}:
        inquiry = ask_with_visual_search(values)
        assert (inquiry.answer, inquiry.outage) == ("Lisbon", None)
        assert "image_search or text_search instead" in inquiry.trajectory.messages[-2].text


def test_a_refusal_in_a_version_1_recording_is_no_outage(provider_url, tmp_path):
    ask_with_visual_search(
        {**LOCAL, "web.search": "serper", "web.search_url": provider_url, "web.record": str(tmp_path / "r")}
    )
    (tmp_path / "r/recording.json").write_text(json.dumps({"version": 1, "indexes": ["text", "visual"]}))
    (path,) = (tmp_path / "r/replies").rglob("*.json")
    error = "Serper searches only by a whole picture that is on the web"
    path.write_text(json.dumps({"request": json.loads(path.read_text())["request"], "error": error}))
    inquiry = ask_with_visual_search({"web.replay": str(tmp_path / "r"), "tools.only": ["visual_search"]})
    assert inquiry.outage is None and error in inquiry.trajectory.messages[-2].text


@pytest.mark.parametrize(
    ("provider", "reply", "is_outage"),
    [
        ("serper", (400, {"message": "Query pattern not allowed for free accounts"}), False),
        ("serper", (400, {"message": "Not enough credits"}), True),
        ("serper", (403, {"message": "Unauthorized."}), True),
        ("serpapi", (400, {"error": "Missing query `q` parameter."}), False),
        ("serpapi", (429, {"error": "Your account has run out of searches."}), True),
        ("searxng", (400, {"error": "No query"}), False),
        ("searxng", (414, "URI too long"), False),
        ("searxng", (403, "Forbidden"), True),
        ("mediawiki", (200, {"error": {"code": "cirrussearch-query-too-long", "info": "Over 300"}}), False),
        ("mediawiki", (200, {"error": {"code": "readapidenied", "info": "Log in"}}), True),
    ],
)
def test_a_rejected_query_is_no_outage_and_a_rejected_account_is(provider, reply, is_outage):
    with web_server(lambda _: reply) as (url, _):
        result = Tools({**LOCAL, "web.search": provider, "web.search_url": url})("text_search", query="a")
    assert result.error and result.outage == is_outage


@pytest.mark.parametrize(("status", "is_outage"), [(401, True), (402, True), (422, False), (451, False)])
def test_a_reader_that_can_read_no_page_is_an_outage(status, is_outage, public, tmp_path):
    with web_server(lambda _: (status, {"message": "No"})) as (url, _):
        values = {**LOCAL, "web.reader": "jina", "web.reader_url": url, "web.record": str(tmp_path / "r")}
        result = Tools(values)("scrape_website", url="https://a.test/")
    assert result.error and result.outage == is_outage


@pytest.mark.parametrize(
    ("provider", "more", "is_offered"),
    [
        ("serper", {"tools.only": ["visual_search", "zoom_in"]}, False),
        ("serper", {"tools.budgets": {"image_search": 0, "scrape_website": 0}, "web.upload_images": True}, False),
        ("serpapi", {"tools.only": ["visual_search"]}, False),
        ("serpapi", {"tools.only": ["visual_search"], "web.upload_images": True}, True),
        ("serper", {}, True),
    ],
)
def test_visual_search_is_offered_only_if_it_can_get_an_image_that_it_accepts(
    provider, more, is_offered, provider_url, tmp_path
):
    live = {"web.search": provider, "web.search_url": provider_url, "web.record": str(tmp_path / "r")}
    for source in live, {"web.replay": str(tmp_path / "r")}:
        assert ("visual_search" in list_offered_tools(source | more)) == is_offered
