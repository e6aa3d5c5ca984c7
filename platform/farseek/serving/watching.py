"""Work that reports its steps, as a stream."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable

from farseek.types import Step, Watch


async def watched[T](
    work: Callable[[Watch], Awaitable[T]], quiet: float | None = None
) -> AsyncGenerator[Step | T | None]:
    """Each step, then the result; and None after `quiet` seconds with no news. Closing it ends the work."""
    steps: asyncio.Queue[Step | None] = asyncio.Queue()
    task = asyncio.ensure_future(work(steps.put_nowait))
    task.add_done_callback(lambda _: steps.put_nowait(None))
    try:
        while True:
            try:
                async with asyncio.timeout(quiet):
                    step = await steps.get()
            except TimeoutError:
                yield None
                continue
            yield step or task.result()
            if not step:
                return
    finally:
        task.cancel()
