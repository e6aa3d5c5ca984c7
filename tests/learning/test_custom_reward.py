"""A user's reward function, called through the rollouts of one prompt."""

import asyncio
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from episodes import picture
from farseek.agents.searcher import Searcher
from farseek.config.loading import settings_from
from farseek.errors import FarseekError
from farseek.learning.rollouts import Prompt, Roller
from farseek.types import Box, Task
from standins import Scripted

ANSWER = "<think></think><answer>[100, 100, 300, 300]</answer>"


@pytest.fixture
def compute_rewards(store, tmp_path, monkeypatch):
    (tmp_path / "map.png").write_bytes(picture(0))
    task = Task("map-7", images=(str(tmp_path / "map.png"),), description="the key", box=Box(10, 10, 30, 30))

    def compute(function, timeout=0.2, group=3):
        monkeypatch.setitem(sys.modules, "user_rewards", SimpleNamespace(score=function))
        settings = settings_from({"group": group, "reward": "user_rewards:score", "searcher.max_turns": 1})
        settings = settings.model_copy(update={"reward_timeout": timeout})
        searcher = Searcher(Scripted(lambda _: ANSWER), store, settings.searcher, settings.sampling)
        rolled = asyncio.run(Roller(settings, searcher).roll(Prompt(task, False, 0, seed=0)))
        return [rollout.reward for rollout in rolled.rollouts]

    return compute


@pytest.mark.parametrize("kind", ["sync", "async", "blocking async"])
def test_a_reward_that_does_not_return_times_out_with_its_name_and_task(compute_rewards, kind):
    released = threading.Event()

    def block(*_):
        return float(released.wait(3))

    async def block_event_loop(*_):
        return block()

    async def wait(*_):
        return await asyncio.sleep(3, 1.0)

    try:
        with pytest.raises(FarseekError, match=r"user_rewards:score did not return within 0\.2 s for task map-7"):
            compute_rewards({"sync": block, "async": wait, "blocking async": block_event_loop}[kind])
    finally:
        released.set()


def test_sync_rewards_run_on_one_thread_and_their_queue_time_does_not_count(compute_rewards):
    thread_ids = set()

    def score(*_):
        thread_ids.add(threading.get_ident())
        time.sleep(0.05)
        return 0.5

    assert compute_rewards(score, timeout=0.5, group=14) == [0.5] * 14
    assert len(thread_ids) == 1


def test_async_rewards_run_concurrently(compute_rewards):
    barrier = asyncio.Barrier(3)

    async def score(*_):
        return await barrier.wait()

    assert sorted(compute_rewards(score, timeout=10)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda *_: {}["price"], r"raised KeyError\('price'\) for task map-7, at .*test_custom_reward.py:\d+"),
        (lambda *_: sys.exit(2), r"raised SystemExit\(2\) for task map-7"),
        (lambda *_: float("nan"), "gave nan for task map-7"),
    ],
)
def test_a_reward_that_fails_gives_one_error(compute_rewards, function, expected):
    with pytest.raises(FarseekError, match=expected):
        compute_rewards(function, timeout=10)
