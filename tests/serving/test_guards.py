import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from episodes import picture
from farseek.cli.main import main
from processes import wait_for
from served import data_url, finder, front, reasoner_at, searcher_at
from standins import chat_endpoint, completion

REQUEST = {"image": data_url(picture(0)), "description": "it"}


def test_another_origin_or_host_gets_403(searcher):
    with front({**searcher, "serve.origins": ["https://maps.example"]}) as http:
        for path in "/v1/locate", "/mcp", "/v1/images":
            for headers in {"Origin": "https://evil.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}:
                assert http.post(path, json=REQUEST, headers=headers).status_code == 403
        rebound = {"Origin": "http://evil.example:8000", "Host": "evil.example:8000"}
        assert http.post("/v1/locate", json=REQUEST, headers=rebound).status_code == 403
        assert http.post("/v1/locate", json=REQUEST, headers={"Origin": str(http.base_url)}).is_success
        listed = http.post("/v1/locate", json=REQUEST, headers={"Origin": "https://maps.example"})
        assert listed.is_success and listed.headers["access-control-allow-origin"] == "https://maps.example"
        assert http.get("/", headers={"Sec-Fetch-Site": "cross-site"}).is_success  # a link to the page


def test_with_a_key_only_the_page_and_the_probes_are_open(searcher, monkeypatch):
    monkeypatch.setenv("FARSEEK_API_KEY", "sesame")
    with front(searcher) as http:
        for path in "/", "/pages/app.js", "/healthz", "/readyz", "/docs", "/openapi.json":
            assert http.get(path, headers={"Host": "gpu-7:8000"}).is_success
        for path in "/v1/models", "/metrics", "/mcp", "/v1/images/img_aaaaaaaaaaaaa":
            for headers in {}, {"Authorization": "Bearer sesam"}, {"Authorization": b"Bearer \xe9"}:
                assert http.get(path, headers=headers).json()["error"]["code"] == "invalid_api_key"
        assert http.get("/v1/models", headers={"Authorization": "bearer sesame"}).is_success
        assert not http.get("/pages/%2e%2e/api.py").is_success and "https://" not in http.get("/docs").text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", ""])
def test_any_address_but_loopback_needs_a_key(host):
    with pytest.raises(SystemExit, match="FARSEEK_API_KEY"):
        main(["serve", "--host", host])


def test_too_many_bytes_or_pixels_get_413(searcher):
    with front({**searcher, "serve.megabytes": 0.1, "serve.max_pixels": 50_000}) as http:
        assert "serve.max_pixels" in (pixels := http.post("/v1/images", content=picture(6))).text
        declared, chunked = (
            http.post("/v1/locate", content=body) for body in (b" " * 200_000, iter([b" " * 50_000] * 4))
        )
        assert "serve.megabytes" in declared.json()["error"]["message"] == chunked.json()["error"]["message"]
        assert [reply.status_code for reply in (pixels, declared, chunked)] == [413] * 3
        assert http.post("/v1/images", content=picture(6, (100, 100))).is_success
    with front(searcher) as http:
        assert http.post("/v1/locate", json=REQUEST | {"description": [0] * 400_000}).status_code == 413


def test_a_full_queue_gets_429_a_slow_model_408_and_then_there_is_room_again():
    released = threading.Event()
    with (
        chat_endpoint(lambda body: released.wait(20) and finder(body)) as (url, received),
        front({**searcher_at(url), "serve.queue": 2, "serve.timeout": 2}) as http,
        ThreadPoolExecutor() as pool,
    ):
        held = [pool.submit(http.post, "/v1/locate", json=REQUEST)]
        wait_for(lambda: received)
        assert http.post("/v1/locate", json=REQUEST | {"description": ["a", "b"]}).status_code == 429
        held.append(pool.submit(http.post, "/v1/locate", json=REQUEST))
        wait_for(lambda: len(received) == 2)
        refused = http.post("/v1/locate", json=REQUEST)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1") and http.get("/healthz").is_success
        assert [own.result().status_code for own in held] == [408, 408]
        released.set()
        assert http.post("/v1/locate", json=REQUEST).is_success
        assert 'route="/v1/locate",status="408"} 2.0' in http.get("/metrics").text


def test_requests_made_from_the_schema_find_no_server_error(searcher, store):
    """Half of them name a real image, so that they get past that check. None may name an address."""
    image, statuses = store.add(picture(0)), set()
    with (
        chat_endpoint(lambda _: completion("\\boxed{\ud800}")) as (url, _),
        front({**searcher, **reasoner_at(url), "serve.fetch_urls": False}) as http,
    ):
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        modes = schemathesis.GenerationMode

        @settings(max_examples=250, suppress_health_check=list(HealthCheck))
        @given(st.one_of(schema.as_strategy(generation_mode=mode) for mode in modes), st.booleans())
        def send(case, real):
            for values in case.body, case.path_parameters:
                if real and isinstance(values, dict) and "image" in values and case.path != "/v1/images":
                    values["image"] = image
            response = case.call(str(http.base_url))
            statuses.add((case.path, response.status_code))
            assert response.status_code < 500 and b"internal_error" not in response.content

        send()
    assert {("/v1/locate", 200), ("/v1/locate", 422), ("/v1/chat/completions", 400)} <= statuses
    assert {("/v1/images", 422), ("/v1/images/{image}", 200)} <= statuses
