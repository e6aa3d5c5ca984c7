"""Each provider's documented replies, from stand-ins."""

import io
import logging

import numpy as np
import pytest
from PIL import Image

from farseek.errors import InputError
from searching import LOCAL, Tools, drawing
from standins import web_server

KEY = "top-secret"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for name in "SERPER", "SERPAPI", "JINA":
        monkeypatch.setenv(f"{name}_API_KEY", KEY)


def tools(provider, url, by_user=False, **more):
    return Tools({**LOCAL, "web.search": provider, "web.search_url": url, "web": more}, by_user=by_user)


def results(start, page="link"):
    pictures = dict.fromkeys(["imageUrl", "original", "img_src", "image"], "https://example.org/a.png")
    return [
        {"title": f"Hit {n}", page: f"https://example.org/{n}", **pictures} for n in range(start, min(start + 10, 23))
    ]


def serper(request):
    assert request.headers["X-API-KEY"] == KEY
    field = request.path[1:] if request.path in ("/images", "/videos") else "organic"
    return 200, {field: results(10 * request.json.get("page", 1) - 10), "credits": 1}


def serpapi(request):
    query = request.query
    if request.path == "/image":
        return (200, {"image_id": "up"}) if len(request.body) < 501_000 else (400, {"error": "too large"})
    assert query["api_key"] == KEY and "num" not in query
    field, start = {
        "google": ("organic_results", query.get("start")),
        "google_images": ("images_results", query.get("ijn", "") + "0"),
        "youtube": ("video_results", query.get("sp", "t0")[1:]),
        "google_lens": ("visual_matches", 0),
    }[query["engine"]]
    more = {"serpapi_pagination": {"next_page_token": f"t{int(start) + 10}"}} if int(start) < 20 else {}
    return 200, {"search_metadata": {"status": "Success"}, field: results(int(start)), **more}


def searxng(request):
    assert request.query["format"] == "json" and request.query["categories"] in ("general", "images", "videos")
    return 200, {"results": results(10 * int(request.query["pageno"]) - 10, "url"), "unresponsive_engines": []}


@pytest.mark.parametrize("index", ["text", "image", "video"])
@pytest.mark.parametrize("service", [serper, serpapi, searxng])
def test_paging_gives_each_hit_once_and_then_none(service, index):
    with web_server(service) as (url, _):
        pages = [tools(service.__name__, url)(f"{index}_search", query="a & b", page=n) for n in range(1, 7)]
    assert [source for page in pages for source in page.sources] == [f"https://example.org/{n}" for n in range(23)]
    assert pages[5].text.startswith("No results")
    assert ("[img_" in pages[0].text, "[vid_" in pages[0].text) == (index == "image", index == "video")


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ("serper", {"organic": []}),
        ("serper", {"credits": 1}),
        ("serpapi", {"search_metadata": {"status": "Success"}, "error": "Google hasn't returned any results."}),
        ("searxng", {"results": [], "unresponsive_engines": []}),
        ("mediawiki", {"batchcomplete": True}),
    ],
)
def test_finding_nothing_is_no_error(provider, reply):
    with web_server(lambda _: (200, reply)) as (url, _):
        result = tools(provider, url)("text_search", query="a")
    assert (result.error, result.text) == (None, "No results. Try other words.")


@pytest.mark.parametrize(
    ("provider", "reply", "cause", "requests"),
    [
        ("serper", (403, {"message": "Unauthorized.", "statusCode": 403}), "403: Unauthorized", 1),
        ("serper", (400, {"message": "Not enough credits", "statusCode": 400}), "Not enough credits", 1),
        ("serper", (429, {"message": "Too many"}), "429", 4),
        ("serper", (200, "<html>"), "answered 200", 1),
        ("serpapi", (401, {"error": f"Invalid API key {KEY}"}), "Invalid API key", 1),
        ("serpapi", (429, {"error": "Your account has run out of searches."}), "run out", 1),
        ("serpapi", (429, {"error": "Hourly limit"}), "Hourly", 4),
        ("serpapi", (503, {"search_metadata": {"status": "Error"}, "error": "Failed"}), "Failed", 4),
        ("searxng", (403, "Forbidden"), "search.formats", 1),
        ("searxng", (400, {"error": "No query"}), "No query", 1),
        ("searxng", (200, {"results": [], "unresponsive_engines": [["google", "timeout"]]}), "timeout", 4),
        ("searxng", (200, "<html>"), "unknown shape", 1),
        ("mediawiki", (200, {"error": {"code": "maxlag", "info": "Waiting"}}), "maxlag", 4),
        ("mediawiki", (200, {"error": {"code": "readapidenied", "info": "Log in"}}), "Log in", 1),
        ("mediawiki", (200, "<html>"), "api.php", 1),
    ],
)
def test_failures_are_named_retried_only_if_they_may_pass_and_never_cached(provider, reply, cause, requests, caplog):
    caplog.set_level(logging.DEBUG)
    with web_server(lambda _: reply) as (url, received):
        errors = [tools(provider, url, cache_hours=1)("text_search", query="a").error for _ in range(2)]
    assert cause in errors[0] and len(received) == 2 * requests and KEY not in errors[0] + caplog.text


def test_a_query_that_a_service_would_refuse_or_obey_is_made_plain():
    refusal = 400, {"message": "Query pattern not allowed for free accounts"}
    with web_server(lambda request: refusal if '"' in request.json["q"] else serper(request)) as (url, _):
        assert tools("serper", url)("text_search", query='"ray charles"').sources
    with web_server(searxng) as (url, received):
        tools("searxng", url)("text_search", query="!!g cats !images")
    assert received[0].query["q"] == "g cats images"


def test_the_users_own_picture_leaves_only_if_they_allow_it(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8))
    noise.save(path := str(tmp_path / "mine.png"))
    with web_server(serpapi) as (url, received):
        assert "web.upload_images" in tools("serpapi", url, True)("visual_search", image=path).error
        assert "on the web" in tools("serper", url, True, upload_images=True)("visual_search", image=path).error
        with web_server(lambda _: (200, drawing(0))) as (private, _):
            assert "web.upload_images" in tools("serpapi", url)("visual_search", image=f"{private}/a.png").error
        assert received == []
        assert len(tools("serpapi", url, True, upload_images=True)("visual_search", image=path).sources) == 5
    assert Image.open(io.BytesIO(received[0].body[received[0].body.index(b"\xff\xd8") :])).format == "JPEG"
    assert received[1].query["image_id"] == "up"


@pytest.mark.parametrize("service", [serper, serpapi])
def test_a_picture_from_the_web_is_searched_by_its_address(service, public):
    address = "http://pictures.test/a.png"
    with web_server(lambda request: (200, drawing(0)) if request.path == "/a.png" else service(request)) as (
        url,
        received,
    ):
        assert tools(service.__name__, url, proxy=url)("visual_search", image=address).sources
    assert (received[1].json or received[1].query)["url"] == address


@pytest.mark.parametrize(
    ("reply", "shown", "requests"),
    [
        (
            (200, {"data": {"title": "T", "content": "Hi ![a cat](/c.png)", "warning": "a cached snapshot"}}),
            ": a cat]",
            1,
        ),
        ((200, {"data": {"content": "Oops", "warning": "Target URL returned error 404: Not Found"}}), "error 404", 1),
        ((200, {"data": {"content": "Oops", "warning": "This page maybe requiring CAPTCHA"}}), "CAPTCHA", 1),
        ((402, {"message": "Insufficient balance"}), "Insufficient balance", 1),
        ((429, {"message": "Slow down"}), "Slow down", 4),
    ],
)
def test_jina(reply, shown, requests, public):
    with web_server(lambda _: reply) as (url, received):
        text = Tools({**LOCAL, "web.reader": "jina", "web.reader_url": url})(
            "scrape_website", url="https://a.test/#b"
        ).text
    assert shown in text and "Oops" not in text and len(received) == requests
    assert (received[0].json, received[0].headers["Authorization"]) == ({"url": "https://a.test/#b"}, f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("provider", "needed"), [("serper", "SERPER_API_KEY"), ("searxng", "web.search_url"), ("mediawiki", "web.contact")]
)
def test_what_a_provider_lacks_is_named_before_any_request(provider, needed, monkeypatch):
    monkeypatch.delenv("SERPER_API_KEY")
    with pytest.raises(InputError, match=needed):
        Tools({"web.search": provider})


def test_hits_in_hand_survive_a_failure_of_the_next_batch():
    replies = [(200, {"organic": results(15)}), (400, {"message": "Not enough credits"})]
    with web_server(lambda _: replies.pop(0)) as (url, _):
        settings = {**LOCAL, "web.search": "serper", "web.search_url": url, "tools.results": 10}
        assert len(Tools(settings)("text_search", query="a").sources) == 8
