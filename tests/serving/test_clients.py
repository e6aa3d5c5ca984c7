"""The official clients and a real browser, against `farseek serve`."""

import asyncio
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import httpx2
import mcp
import openai
import pytest
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect, sync_playwright

from episodes import picture
from processes import wait_for
from served import data_url, farseek_serve, reasoner_at
from standins import chat_endpoint, completion, playing, web_server

KEY = "open-sesame-4711"
BEARER = {"Authorization": f"Bearer {KEY}"}
CORNER = "the corner at [500, 500, 1000, 1000]"
SCRIPT = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(searcher, world, tmp_path_factory):
    def reasoner(body):
        if "for ever" in str(body["messages"][1]):
            time.sleep(0.1)
            return completion(calls=[("text_search", {"query": "mill"})])
        moves = ("zoom_in", {"region": CORNER}), ("scrape_website", {"url": site}), f"See {site} \\boxed{{{SCRIPT}}}"
        status, reply = playing(*moves)(body)
        return status, reply | {"usage": {"prompt_tokens": 100, "completion_tokens": 10}}

    log = tmp_path_factory.mktemp("server") / "log"
    with chat_endpoint(reasoner) as (url, received), web_server(lambda _: (200, "<p>The harbour.</p>")) as (site, _):
        values = {**searcher, **reasoner_at(url), "library": world.library, "web.hosts": "127.0.0.1"}
        values["web.search"] = "none"  # pages open, beside the library
        with farseek_serve(values | {"reasoner.max_turns": 1000}, log, FARSEEK_API_KEY=KEY) as (address, process):
            yield SimpleNamespace(url=address, received=received, site=site, process=process)
    assert KEY not in log.read_text()


def asking(text):
    image = {"type": "image_url", "image_url": {"url": data_url(picture(0))}}
    return {"model": "farseek", "messages": [{"role": "user", "content": [image, {"type": "text", "text": text}]}]}


def test_the_openai_client_gets_an_answer_with_usage_and_evidence_whole_and_streamed(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
    assert [model.id for model in client.models.list()] == [client.models.retrieve("farseek").id]
    whole = client.chat.completions.create(**asking("What?"))
    with client.chat.completions.stream(**asking("What?"), stream_options={"include_usage": True}) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        joined = stream.get_final_completion()
    for reply in whole, joined:
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (SCRIPT, "stop")
        assert reply.usage.total_tokens == 330
    steps = [chunk.step["name"] for chunk in chunks if hasattr(chunk, "step")]
    assert steps == ["model", "searcher", "searcher", "zoom_in", "model", "scrape_website", "model"]
    assert whole.evidence == chunks[-2].evidence
    assert [(one["cited"], one.get("box")) for one in whole.evidence] == [(True, None), (False, [150, 100, 300, 200])]
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_every_port_of_every_process_is_on_loopback(server):
    family = [server.process, *server.process.children(recursive=True)]
    ports = [(own.name(), port.laddr.ip) for own in family for port in own.net_connections() if port.status == "LISTEN"]
    assert ports and [port for port in ports if not port[1].endswith(("127.0.0.1", "::1"))] == []


def test_readiness_and_metrics(server):
    assert httpx2.get(f"{server.url}/readyz").json() == {"status": "ready"}
    request = {"image": data_url(picture(0)), "description": CORNER}
    assert httpx2.post(f"{server.url}/v1/locate", json=request, headers=BEARER).json()["box"] == [150, 100, 300, 200]
    metrics = httpx2.get(f"{server.url}/metrics", headers=BEARER).text
    assert re.search(r'farseek_episodes_total\{agent="searcher",front="\w+",stop="answered"\} [1-9]', metrics)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_work(server, stream):
    async def leave():
        async with httpx2.AsyncClient(headers=BEARER) as http:
            body, before = asking("for ever") | {"stream": stream}, len(server.received)
            request = asyncio.create_task(http.post(f"{server.url}/v1/chat/completions", json=body))
            await asyncio.to_thread(wait_for, lambda: len(server.received) > before + 2)
            request.cancel()

    def is_quiet():
        before = len(server.received)
        time.sleep(1)
        return len(server.received) == before

    asyncio.run(leave())
    wait_for(is_quiet, 20)
    assert re.search(r"requests_in_progress\S+ 1.0", httpx2.get(f"{server.url}/metrics", headers=BEARER).text)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_mcp_client_locates_zooms_and_searches_over_http(server, world, mode):
    async def use():
        async with (
            httpx2.AsyncClient(headers=BEARER, timeout=60) as http,
            mcp.Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client,
        ):
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert {"locate", "zoom_in", "text_search", "image_search", "scrape_website"} <= names
            found = await client.call_tool("locate", {"image": data_url(picture(0)), "description": CORNER})
            assert found.structured_content["box"] == [150, 100, 300, 200] and found.content[1].type == "image"
            crop = found.structured_content["crop_id"]
            zoomed = await client.call_tool("zoom_in", {"image": crop, "region": [0, 0, 500, 500]})
            assert [part.type for part in zoomed.content] == ["text", "image"]
            assert (await client.call_tool("zoom_in", {"image": crop, "region": "x" * 2001})).is_error
            hits = await client.call_tool("image_search", {"query": "tavern"})
            listed = re.search(r"img_\w+", hits.content[0].text)[0]
            found = await client.call_tool("locate", {"image": listed, "description": CORNER})
            assert found.structured_content["box"] == [80, 60, 160, 120]
            (outside := world.site.parent / "outside.png").write_bytes(picture(9))
            for name, arguments in ("locate", {"description": "it"}), ("zoom_in", {"region": "it"}), ("absent", {}):
                assert (await client.call_tool(name, {"image": str(outside), **arguments})).is_error
            assert (await client.call_tool("scrape_website", {"url": __file__})).is_error

    asyncio.run(use())


def test_over_stdio_an_agent_names_only_the_images_that_the_user_opened(searcher, tmp_path):
    (folder := tmp_path / "maps").mkdir()
    for path in folder / "img_1.png", tmp_path / "private.png":
        path.write_bytes(picture(0))
    (folder / "link.png").symlink_to(tmp_path / "private.png")
    arguments = ["mcp", f"images={folder}", *(f"{key}={value}" for key, value in searcher.items())]
    command = str(Path(sys.executable).with_name("farseek"))

    async def use():
        async with mcp.Client(
            mcp.StdioServerParameters(command=command, args=arguments, env=dict(os.environ))
        ) as client:
            assert (await client.call_tool("list_images", {})).content[0].text == "1 images in all.\nimg_1.png"
            for name in "img_1.png", str(folder / "img_1.png"):
                found = await client.call_tool("locate", {"image": name, "description": CORNER})
                assert json.loads(found.content[0].text)["box"] == [150, 100, 300, 200]
            for name in "../private.png", "link.png", str(tmp_path / "private.png"):
                assert (await client.call_tool("locate", {"image": name, "description": CORNER})).is_error

    asyncio.run(use())


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_works_by_keyboard_with_a_key_and_no_network(server, tmp_path, width):
    (file := tmp_path / "big.png").write_bytes(picture(4, (4000, 3000)))
    requests, problems = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        expect.set_options(timeout=30_000)
        page.goto(server.url)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(f"{KEY}\n")
        page.get_by_label("Choose an image").set_input_files(file)
        expect(page.locator("#words")).to_be_focused()
        page.keyboard.type(f"{CORNER}\n")
        expect(page.get_by_role("status")).to_have_text("Found at 2000, 1500, 4000, 3000")
        sheet, answer = page.locator(".sheet").bounding_box(), page.locator(".sheet .answer").bounding_box()
        assert (answer["x"] - sheet["x"]) / sheet["width"] == pytest.approx(0.5, abs=0.01)
        assert page.locator(".sheet .zoom").count() == 1

        page.locator("#viewer").focus()
        for key in "+", "+", "ArrowRight":
            page.keyboard.press(key)
        assert page.locator(".sheet").bounding_box()["width"] == pytest.approx(2.25 * sheet["width"], rel=0.01)
        expect(page.locator(".sheet img").nth(1)).to_have_attribute("style", re.compile(r"left: [1-9]"))

        page.locator("#words").fill("What is there?")
        for key in "Tab", "Tab", "Enter":
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text(SCRIPT)
        expect(page.locator("#evidence a")).to_have_attribute("href", server.site)
        assert page.locator(".step").count() == 7 and "<b>There</b>" in page.locator("#steps").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not problems and all(url.removeprefix("blob:").startswith(server.url) for url in requests)
    assert not any(KEY in url for url in requests)
