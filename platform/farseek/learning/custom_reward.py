"""Calling a user's reward function, with a timeout."""

import asyncio
import inspect
import math
import numbers
import threading
import time
import traceback

from farseek.errors import FarseekError, InputError
from farseek.plugins import imported
from farseek.types import Inquiry, Search, Task

MAX_POLL_SECONDS = 1.0


class CustomReward:
    """Runs the function `name` on an event loop in one daemon thread, and watches it from the caller's loop.

    The timeout therefore also fires for a function that blocks, whether or not it is `async`. Synchronous calls run
    one at a time, so the function need not be thread-safe, and time spent in the queue does not count.
    """

    def __init__(self, name: str, timeout: float) -> None:
        self.name = name
        self.timeout = timeout
        self._running: list[tuple[float, str]] = []  # the deadline and task id of each call, oldest first
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="reward", daemon=True).start()

    async def compute_reward(self, task: Task, episode: Search | Inquiry, default_reward: float) -> float:
        call = asyncio.run_coroutine_threadsafe(self._call_function(task, episode, default_reward), self._loop)
        future = asyncio.wrap_future(call)
        while not future.done():
            self._check_deadline()
            await asyncio.wait([future], timeout=min(self.timeout, MAX_POLL_SECONDS))
        reward = future.result()
        if not (isinstance(reward, numbers.Real) and math.isfinite(reward)):
            raise InputError(f"the reward {self.name} gave {reward!r:.40} for task {task.id}, and not a finite number")
        return float(reward)

    def _check_deadline(self) -> None:
        """Calls that wait behind a blocked one fail too, and name the blocked call's task."""
        for deadline, task_id in self._running[:1]:
            if time.monotonic() > deadline:
                raise FarseekError(
                    f"the reward {self.name} did not return within {self.timeout:g} s for task {task_id}. "
                    "Fix the function or raise reward_timeout, then rerun the command to resume"
                )

    async def _call_function(self, task: Task, episode: Search | Inquiry, default_reward: float) -> object:
        function = imported(self.name)
        entry = (time.monotonic() + self.timeout, task.id)
        self._running.append(entry)
        try:
            reward = function(task, episode, default_reward)
            return await reward if inspect.isawaitable(reward) else reward
        except (Exception, SystemExit) as error:  # SystemExit would stop this loop, and no call would ever finish
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise FarseekError(
                f"the reward {self.name} raised {error!r:.300} for task {task.id}, at {frame.filename}:{frame.lineno}"
            ) from error
        finally:
            self._running.remove(entry)
