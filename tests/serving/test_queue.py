import asyncio

import httpx2
import pytest

from episodes import picture
from served import api_for, data_url, finder, reasoner_at, searcher_at
from standins import chat_endpoint, completion

DESCRIPTIONS = [f"item {index}" for index in range(8)]


def post_together(api, requests, monkeypatch):
    """Each image is admitted only once all requests are in progress, as when decoding is slow."""
    from farseek.serving.intake import Intake

    barrier = asyncio.Barrier(len(requests))
    add_image = Intake.image

    async def add_image_together(intake, image):
        asset = await add_image(intake, image)
        await barrier.wait()
        return asset

    async def post_all():
        transport = httpx2.ASGITransport(api)
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.post(path, json=body) for path, body in requests))

    with monkeypatch.context() as patch:
        patch.setattr(Intake, "image", add_image_together)
        return [response.status_code for response in asyncio.run(post_all())]


@pytest.mark.parametrize("stream", [False, True])
def test_simultaneous_requests_start_no_more_searches_than_the_queue_holds(stream, monkeypatch):
    body = {"image": data_url(picture(0)), "description": DESCRIPTIONS, "stream": stream}
    with chat_endpoint(finder) as (url, received):
        api = api_for({**searcher_at(url), "serve.queue": 8})
        statuses = post_together(api, [("/v1/locate", body)] * 8, monkeypatch)
    assert (sorted(statuses), len(received)) == ([200] + [429] * 7, 8)


def test_answers_and_searches_share_the_queue(monkeypatch):
    image = data_url(picture(0))
    content = [{"type": "image_url", "image_url": {"url": image}}, {"type": "text", "text": "Colour?"}]
    requests = [
        ("/v1/locate", {"image": image, "description": DESCRIPTIONS}),
        ("/v1/chat/completions", {"model": "farseek", "messages": [{"role": "user", "content": content}]}),
    ]
    with chat_endpoint(finder) as (searcher, _), chat_endpoint(lambda _: completion("Red")) as (reasoner, _):
        api = api_for({**searcher_at(searcher), **reasoner_at(reasoner), "serve.queue": 8})
        assert sorted(post_together(api, requests, monkeypatch)) == [200, 429]
