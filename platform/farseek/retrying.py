"""Trying again when a service says that it may go better."""

import asyncio
import email.utils
import logging
import random
import time
from collections.abc import Awaitable, Callable, Mapping

import stamina

from farseek.errors import FarseekError

LONGEST_WAIT = 60.0  # seconds; a service that asks for more is taken to be down
RATE_LIMIT_TIMEOUT = 300.0  # seconds; hosted models count requests and tokens by the minute
MIN_RATE_LIMIT_PAUSE = 1.0  # seconds, doubled after each 429 of one call
MAX_RATE_LIMIT_PAUSE = 30.0  # seconds, unless the server asks for more

log = logging.getLogger(__name__)

stamina.instrumentation.set_on_retry_hooks(())


class Transient(Exception):
    """Stands for `error` until the attempts run out."""

    def __init__(self, error: FarseekError, wait: float | None = None) -> None:
        self.error, self.wait = error, wait


class RateLimited(Exception):
    """A 429 that will pass. `retried` lets it through, for a RateLimitBackoff."""

    def __init__(self, error: FarseekError, wait: float | None = None) -> None:
        self.error, self.wait = error, wait


class RateLimitBackoff:
    """Retries rate-limited calls by elapsed time. A 429 pauses every call that shares this object."""

    def __init__(self, timeout: float = RATE_LIMIT_TIMEOUT) -> None:
        self.timeout = timeout
        self._resume_time = 0.0
        self._last_success_time = 0.0
        self._has_warned = False

    async def run_call[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """Raises the 429's error once `timeout` seconds would pass with no success of this call or of another."""
        start_time = time.monotonic()
        min_pause = MIN_RATE_LIMIT_PAUSE
        while True:
            await self._wait_for_resume()
            try:
                result = await call()
            except RateLimited as limited:
                resume_time = time.monotonic() + max(limited.wait or 0, min_pause)
                if resume_time > max(start_time, self._last_success_time) + self.timeout:
                    raise limited.error from None
                self._pause_calls(resume_time, limited.error)
                min_pause = min(2 * min_pause, MAX_RATE_LIMIT_PAUSE)
            else:
                self._last_success_time = time.monotonic()
                return result

    def _pause_calls(self, resume_time: float, error: FarseekError) -> None:
        self._resume_time = max(self._resume_time, resume_time)
        if not self._has_warned:
            self._has_warned = True
            log.warning("Rate limit reached; calls are paused and retried for up to %g s. %s", self.timeout, error)

    async def _wait_for_resume(self) -> None:
        while (remaining := self._resume_time - time.monotonic()) > 0:
            await asyncio.sleep(remaining * random.uniform(1, 1.5))  # jitter, so that calls do not resume together


async def retried[T](call: Callable[[], Awaitable[T]], attempts: int) -> T:
    try:
        return await stamina.retry(on=_backoff, attempts=attempts, timeout=None, wait_initial=0.5, wait_max=8)(call)()
    except Transient as last:
        raise last.error from None


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply's headers ask for."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        if (value := headers.get(name, "")).replace(".", "", 1).isdecimal():
            return float(value) * unit
    date = email.utils.parsedate_tz(value)
    return max(email.utils.mktime_tz(date) - time.time(), 0.0) if date and date[0] < 10_000 else None


def _backoff(error: BaseException) -> bool | float:
    if not isinstance(error, Transient):
        return False
    return True if error.wait is None else error.wait <= LONGEST_WAIT and max(error.wait, 0.001)
