"""Server-sent events."""

import json
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from farseek.errors import FarseekError
from farseek.serving.refusals import refusal_for
from farseek.serving.watching import watched
from farseek.types import Step, Watch

QUIET_SECONDS = 10  # proxies close a connection that stays silent

Json = dict[str, Any]

log = logging.getLogger(__name__)


class EventStream(Response):
    """An event for each step of `work`, then those for its result. A failure before the first has its own status."""

    def __init__[T](
        self,
        work: Callable[[Watch], Awaitable[T]],
        for_step: Callable[[Step], Json],
        for_result: Callable[[T], Sequence[Json]],
    ) -> None:
        super().__init__()
        self.work, self.for_step, self.for_result = work, for_step, for_result

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(watched(self.work, QUIET_SECONDS)) as news:
            lines = self._lines(await anext(news), news)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            await StreamingResponse(lines, headers=headers, media_type="text/event-stream")(scope, receive, send)

    async def _lines(self, first: Any, rest: AsyncGenerator[Any]) -> AsyncGenerator[str]:
        try:
            yield self._text(first)
            async for news in rest:
                yield self._text(news)
        except Exception as error:
            if not isinstance(error, FarseekError):
                log.exception("A stream failed")
            yield _event(refusal_for(error).body)
        yield "data: [DONE]\n\n"

    def _text(self, news: Any) -> str:
        if news is None:
            return ":\n\n"
        return "".join(map(_event, [self.for_step(news)] if isinstance(news, Step) else self.for_result(news)))


def _event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
