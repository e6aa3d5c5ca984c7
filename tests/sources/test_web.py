"""Fetching, against servers on loopback only."""

import asyncio
import gzip
import itertools
import re
import socket
import ssl
import time

import pytest
import trustme

from farseek.assets.store import open_store
from farseek.errors import InputError, SourceError
from farseek.sources.web import guard
from farseek.tools.tool import call_tool
from searching import FILLER, LOCAL_WEB, Tools, article, drawing, figure, film
from standins import chat_endpoint, completion, failure, web_server

PAGE = article("Harbour", FILLER * 3, figure("/a.png", "The wall"), FILLER * 2)
PRIVATE = ["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"]
PRIVATE += [
    "::1",
    "::",
    "fe80::1",
    "fd00::1",
    "ff0e::1",
    "::ffff:10.0.0.1",
    "64:ff9b::a00:1",
    "2002:a00:1::",
    "::10.0.0.1",
]


def site(picture):
    return lambda request: (200, picture[0], {"Content-Type": "image/png"}) if request.path == "/a.png" else (200, PAGE)


def picture_id(result):
    return re.search(r"\[(img_\w+): The wall]", result.text)[1]


@pytest.mark.parametrize("address", PRIVATE)
def test_one_private_address_among_a_hosts_is_enough_to_refuse_it_unless_it_is_listed(address):
    url = guard.parsed("https://Wiki.example.org/a")
    guard.check(url, ["93.184.216.34", "2606:2800:220:1::1"], [])
    guard.check(url, [address], ["wiki.example.org:443"])
    with pytest.raises(SourceError, match="private address"):
        guard.check(url, ["93.184.216.34", address], ["example.org", "wiki.example.org:80"])


@pytest.mark.parametrize(
    "url", ["file:///a", "ftp://example.org", "http://u:p@example.org", "http://", "http://a:99999", "http://[x]"]
)
def test_only_plain_web_addresses_parse(url):
    with pytest.raises(SourceError):
        guard.parsed(url)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"])
def test_no_tool_reaches_an_unlisted_loopback_server_by_any_spelling_or_redirect(host):
    with web_server(lambda _: (200, PAGE)) as (inner, reached):
        target = inner.replace("127.0.0.1", host)
        with web_server(lambda _: (302, "", {"Location": target})) as (outer, _):
            tools = Tools({**LOCAL_WEB, "web.hosts": [outer.removeprefix("http://")]})
            calls = {"scrape_website": "url", "fetch_image": "image", "watch_video": "video", "listen": "audio"}
            for (name, key), url in itertools.product(calls.items(), [target, outer]):
                assert "private address" in tools(name, **{key: url}).error
    assert reached == []


def test_the_connection_goes_to_the_address_that_was_checked(monkeypatch):
    names, real = [], socket.getaddrinfo

    def resolve(host, *arguments, **options):
        names.append(host)
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with web_server(lambda _: (200, PAGE)) as (url, received):
        result = Tools({**LOCAL_WEB, "web.hosts": ["mine.test"]})(
            "scrape_website", url=url.replace("127.0.0.1", "mine.test")
        )
    assert result.error is None and received[0].headers["Host"].startswith("mine.test:")
    assert sum(name in (b"mine.test", "mine.test") for name in names) == 1


def test_a_model_opens_no_local_file(tmp_path):
    (path := tmp_path / "mine.png").write_bytes(drawing(0))
    for name in str(path), path.as_uri(), open_store().add_file(path):
        results = [Tools(LOCAL_WEB)("fetch_image", image=name), Tools(LOCAL_WEB)("scrape_website", url=name)]
        assert all(result.error and not result.images for result in results)
    assert Tools(LOCAL_WEB, by_user=True)("fetch_image", image=str(path)).images


def test_a_picture_is_downloaded_only_when_asked_for_and_then_never_changes():
    with web_server(site(picture := [drawing(0)])) as (url, received):
        tools = Tools(LOCAL_WEB)
        image = picture_id(tools("scrape_website", url=url))
        assert [request.path for request in received] == ["/"]
        first = tools("fetch_image", image=image).images
        picture[0] = drawing(1)
        later = Tools(LOCAL_WEB)
        assert picture_id(later("scrape_website", url=url)) == image
        assert later("fetch_image", image=image).images == first
        crop = later("zoom_in", image=image, region=[0, 0, 500, 500])
    assert open_store().path(first[0]).read_bytes() == drawing(0) and len(received) == 3
    assert (crop.evidence[0].source, crop.evidence[0].box) == (f"{url}/a.png", (0, 0, 200, 150))


def test_the_cache_is_shared_but_gives_no_run_what_it_may_not_reach():
    with web_server(site([drawing(0)])) as (url, received):
        cached = {**LOCAL_WEB, "web.cache_hours": 1}

        async def together(tools):
            return await asyncio.gather(*(call_tool(tools.tools, "scrape_website", {"url": url}) for _ in range(8)))

        assert {result.text for result in asyncio.run(together(Tools(cached)))} == {
            Tools(cached)("scrape_website", url=url).text
        }
        assert len(received) == 1 and Tools(cached)("fetch_image", image=f"{url}/a.png").images
        closed = Tools({**cached, "web.hosts": []})
        assert closed("scrape_website", url=url).error and closed("fetch_image", image=f"{url}/a.png").error


def test_a_recording_replays_exactly_on_another_machine_with_no_network_and_no_key(tmp_path, monkeypatch):
    def answer(request):
        if request.path == "/search":
            return 200, {"organic": [{"title": "Harbour", "link": f"http://{request.headers['Host']}/"}]}
        return (404, "") if request.path == "/gone" else site([drawing(0)])(request)

    def episode(tools, url):
        results = [
            tools("text_search", query="wall"),
            tools("scrape_website", url=url),
            tools("scrape_website", url=f"{url}/gone"),
        ]
        return [*results, tools("fetch_image", image=picture_id(results[1]))]

    monkeypatch.setenv("SERPER_API_KEY", "top-secret")
    with web_server(answer) as (url, _):
        episode(
            Tools({**LOCAL_WEB, "web.search": "serper", "web.search_url": url}), url
        )  # so the picture is bound before the recording starts
        recorded = episode(
            Tools({**LOCAL_WEB, "web.search": "serper", "web.search_url": url, "web.record": str(tmp_path / "r")}), url
        )
    monkeypatch.delenv("SERPER_API_KEY")
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setattr(socket, "getaddrinfo", None)
    open_store().bind(picture_id(recorded[1]), open_store().add(drawing(1)))  # here, the web had changed
    replay = Tools({"web.replay": str(tmp_path / "r")})
    assert episode(replay, url) == recorded and "404" in recorded[2].error
    assert open_store().path(recorded[3].images[0]).read_bytes() == drawing(0)
    assert "not in the recording" in replay("text_search", query="other").error
    assert not any(b"top-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_recorded_failure_stands_until_the_user_asks_again(tmp_path):
    replies, recording = [(404, ""), (200, PAGE)], {**LOCAL_WEB, "web.record": str(tmp_path / "r")}
    with web_server(lambda _: replies.pop(0)) as (url, _):
        assert Tools(recording)("scrape_website", url=url).error and Tools(recording)("scrape_website", url=url).error
        assert not Tools({**recording, "web.retry_failed": True})("scrape_website", url=url).error
    with pytest.raises(InputError, match="is not a recording"):
        Tools({"web.record": str(tmp_path)})


def drip():
    while True:
        time.sleep(0.05)
        yield b"a"


@pytest.mark.parametrize(
    ("reply", "cause", "requests"),
    [
        (lambda: (404, ""), "404 Not Found", 1),
        (lambda: (503, ""), "503", 4),
        (lambda: (429, "", {"retry-after-ms": None, "Retry-After": "3600"}), "429", 1),
        (lambda: (302, "", {"Location": "/"}), "redirects more than", 10),
        (lambda: (302, "", {"Location": "file:///a"}), "only http", 1),
        (lambda: (200, itertools.repeat(b"a" * 65536)), "larger than the limit of 1 MB", 1),
        (lambda: (200, gzip.compress(bytes(10**7)), {"Content-Encoding": "gzip"}), "larger than the limit", 1),
        (lambda: (200, b"x", {"Content-Encoding": "gzip, gzip"}), "compression", 1),
        (lambda: (200, drip()), "longer than 1 s", 1),
    ],
)
def test_failures_become_short_messages(reply, cause, requests):
    with web_server(lambda _: reply()) as (url, received):
        result = Tools({**LOCAL_WEB, "web.megabytes": 1, "web.timeout": 1})("scrape_website", url=url)
    assert cause in result.error and result.text.startswith("Error: ") and len(received) == requests


def test_requests_to_one_host_keep_their_pace():
    async def burst(tools, url):
        await asyncio.gather(*(call_tool(tools.tools, "scrape_website", {"url": f"{url}/{n}"}) for n in range(5)))

    with web_server(lambda _: (200, "Hi", {"Content-Type": "text/plain"})) as (url, _):
        tools, started = Tools({**LOCAL_WEB, "web.per_second": 10}), time.monotonic()
        asyncio.run(burst(tools, url))
    assert time.monotonic() - started >= 0.4


LONG = [f"Paragraph {n}. {FILLER * 2}" for n in range(60)]
LONG[41] = f"The lighthouse keeper was Ada Finch. {FILLER}"


def test_a_long_page_gives_what_matches_the_question_and_can_be_read_on_to_its_end():
    with web_server(lambda _: (200, article("Long", *LONG))) as (url, _):
        tools = Tools({**LOCAL_WEB, "tools.page_chars": 2000}, "Who kept the lighthouse?")
        focused = tools("scrape_website", url=url).text
        count = int(re.search(r"part=1 to (\d+)", focused)[1])
        parts = [tools("scrape_website", url=url, part=str(n + 1)).text for n in range(count)]
        assert f"has {count} part" in tools("scrape_website", url=url, part=count + 1).error
    assert "Ada Finch" in focused and max(map(len, [focused, *parts])) < 2200
    assert [sum(paragraph.strip() in part for part in parts) for paragraph in LONG] == [1] * 60


@pytest.mark.parametrize(
    ("reply", "shown"), [(completion("It was Finch."), "It was Finch."), (failure(401, "no"), "Ada Finch")]
)
def test_a_summariser_reads_the_page_for_the_question_and_its_failure_costs_nothing(reply, shown):
    page = article("Long", *LONG[:42], figure("/a.png", "The lighthouse"), *LONG[42:])
    with web_server(lambda _: (200, page)) as (url, _), chat_endpoint(lambda _: reply) as (base_url, received):
        settings = {**LOCAL_WEB, "tools.page_chars": 2000, "summariser.model": "m", "summariser.base_url": base_url}
        text = Tools(settings, "Who kept the lighthouse?")("scrape_website", url=url).text
    assert shown in text and re.search(r"\[img_\w+: The lighthouse]", text)
    assert all(words in received[0]["messages"][0]["content"] for words in ("Ada Finch", "Paragraph 59", "Who kept"))


def test_a_video_is_fetched_directly_or_by_yt_dlp_and_within_the_size_limit(tmp_path):
    content = film(tmp_path / "a.mp4").read_bytes()

    def answer(request):
        if request.path.endswith(".mp4"):
            return 200, iter([content]), {"Content-Type": "video/mp4"}
        return 200, '<html><title>Clip</title><video src="/a.mp4"></video></html>'

    with web_server(answer) as (url, _):
        through_yt_dlp = {**LOCAL_WEB, "web.video_sites": ["generic", "html5"]}
        direct, found = (
            Tools(LOCAL_WEB)("watch_video", video=f"{url}/a.mp4"),
            Tools(through_yt_dlp)("watch_video", video=url),
        )
        assert len(direct.images) == 16 and found.images == direct.images
        assert "cannot be read as audio or video" in Tools(LOCAL_WEB)("watch_video", video=f"{url}/page").error
        for settings, path in (LOCAL_WEB, "b.mp4"), (through_yt_dlp, "b"):
            assert (
                "larger than" in Tools({**settings, "web.megabytes": 1e-4})("watch_video", video=f"{url}/{path}").error
            )


def test_a_call_of_the_wrong_tool_does_not_spoil_an_address_in_a_recording(tmp_path):
    with web_server(lambda _: (200, film(tmp_path / "a.mp4", 1).read_bytes())) as (url, _):
        tools = Tools({**LOCAL_WEB, "web.record": str(tmp_path / "r")})
        assert tools("fetch_image", image=url).error and tools("watch_video", video=url).images


def test_a_picture_that_changed_after_its_copy_was_cleaned_away_gets_a_new_id():
    with web_server(site(picture := [drawing(0)])) as (url, _):
        first = Tools(LOCAL_WEB)("fetch_image", image=f"{url}/a.png")
        open_store().path(first.images[0]).unlink()
        picture[0] = drawing(1)
        second = Tools(LOCAL_WEB)("fetch_image", image=f"{url}/a.png")
    assert second.shown_as == second.images[0] != first.shown_as and second.shown_as in second.text


def test_each_part_lists_its_own_links():
    text = " ".join(f'Stop <a href="/{n}">number {n}</a> of the line, as before.' for n in range(100))
    with web_server(lambda _: (200, article("Stops", text))) as (url, _):
        part = Tools({**LOCAL_WEB, "tools.page_chars": 1000})("scrape_website", url=url, part=3).text
    links = re.findall(r"(number \d+): ", part)
    assert links and all(f"{link} of" in part for link in links)


def test_https_checks_the_certificate_against_the_name_and_not_the_address(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with web_server(lambda _: (200, PAGE), tls) as (url, received):
        tools, url = (
            Tools({**LOCAL_WEB, "web.hosts": "localhost,127.0.0.1", "web.attempts": 1}),
            url.replace("http:", "https:"),
        )
        assert "rainy afternoon" in tools("scrape_website", url=url.replace("127.0.0.1", "localhost")).text
        assert "certificate" in tools("scrape_website", url=url).error.lower() and len(received) == 1
