import asyncio
import itertools

import pytest

from farseek import wiring
from farseek.config.endpoint import Endpoint
from farseek.errors import EndpointError
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.types import Message
from standins import chat_endpoint, completion, failure

RATE_LIMIT = failure(429, "Rate limit reached on tokens per min (TPM). Try again in 1ms.", "rate_limit_exceeded")


def build_sampler(url):
    return wiring.endpoint_sampler(Endpoint(base_url=url), "m", Lens(0))


async def request_text(sampler, prompt="Hello"):
    turn = await sampler.sample([Message("user", (prompt,))], Sampling(16, None))
    return turn.message.text


@pytest.mark.parametrize("reply", [RATE_LIMIT, (200, RATE_LIMIT[1])], ids=["status 429", "status 200"])
def test_a_limit_that_lasts_two_minutes_is_waited_out_with_a_floor_on_each_pause(clock, reply):
    request_times = []

    def answer(_body):
        request_times.append(clock.now)
        return reply if clock.now < request_times[0] + 120 else completion("Hi")

    with chat_endpoint(answer) as (url, _):
        assert asyncio.run(request_text(build_sampler(url))) == "Hi"
    assert min(later - earlier for earlier, later in itertools.pairwise(request_times)) >= 1
    assert len(request_times) < 12


def test_a_limit_that_never_ends_fails_after_minutes_with_the_servers_message(clock):
    start_time = clock.now
    with chat_endpoint(lambda _: RATE_LIMIT) as (url, _), pytest.raises(EndpointError, match="429 Rate limit reached"):
        asyncio.run(request_text(build_sampler(url)))
    assert 240 < clock.now - start_time < 330


def test_a_429_pauses_the_other_calls_of_the_sampler(clock, monkeypatch):
    """The first call is cancelled in its pause, so only the shared state can delay the second."""
    start_time = clock.now
    replies = [(*RATE_LIMIT, {"retry-after-ms": 40_000}), completion("Hi")]

    async def cancel_sleep(_seconds):
        raise asyncio.CancelledError

    async def make_calls(sampler):
        with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
            patch.setattr(asyncio, "sleep", cancel_sleep)
            await request_text(sampler)
        assert (len(replies), clock.now) == (1, start_time)
        return await request_text(sampler)

    with chat_endpoint(lambda _: replies.pop(0)) as (url, _):
        assert asyncio.run(make_calls(build_sampler(url))) == "Hi"
    assert clock.now - start_time >= 40


def test_a_call_keeps_waiting_while_other_calls_succeed(clock):
    end_time = clock.now + 900

    def answer(body):
        is_limited = body["messages"][0]["content"] == "large" and clock.now < end_time
        return RATE_LIMIT if is_limited else completion("Hi")

    async def make_calls(sampler):
        large_call = asyncio.create_task(request_text(sampler, "large"))
        while not large_call.done():
            await request_text(sampler, "small")
        return await large_call

    with chat_endpoint(answer) as (url, _):
        assert asyncio.run(make_calls(build_sampler(url))) == "Hi"


@pytest.mark.parametrize(
    "reply",
    [
        failure(429, "You exceeded your current quota", "insufficient_quota"),
        failure(429, "Request too large for m on tokens per min: Limit 30000, Requested 40000", "rate_limit_exceeded"),
        (429, [{"error": {"message": "Quota", "details": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}}]),
        (*RATE_LIMIT, {"retry-after-ms": 3_600_000}),
    ],
)
def test_an_exhausted_quota_is_not_retried(clock, reply):
    with chat_endpoint(lambda _: reply) as (url, received), pytest.raises(EndpointError, match="429"):
        asyncio.run(request_text(build_sampler(url)))
    assert len(received) == 1
