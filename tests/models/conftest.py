import asyncio
import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """Virtual time for retries: `asyncio.sleep` returns at once, and advances `clock.now` by its seconds."""
    clock = SimpleNamespace(now=1000.0)
    real_sleep = asyncio.sleep

    async def sleep(seconds):
        wake_time = clock.now + seconds
        await real_sleep(0)
        clock.now = max(clock.now, wake_time)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("farseek.retrying.time", SimpleNamespace(monotonic=lambda: clock.now, time=time.time))
    return clock
