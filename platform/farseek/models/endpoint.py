"""The sampler for any OpenAI-compatible endpoint."""

import asyncio
import base64
import contextlib
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import openai
from cachetools import LRUCache, cached

from farseek.assets import clips
from farseek.assets.decoding import as_jpeg
from farseek.assets.store import Store
from farseek.config.endpoint import Endpoint
from farseek.errors import ContextFull, EndpointError, NoFunctionCalling
from farseek.models import dialects
from farseek.models.dialects import Json
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.retrying import RateLimitBackoff, RateLimited, Transient, asked_wait, retried
from farseek.types import Message, Sound, Turn, View

OPENAI = "https://api.openai.com/v1"
KEY_VARIABLES = {
    OPENAI: "OPENAI_API_KEY",
    "https://generativelanguage.googleapis.com/v1beta/openai": "GEMINI_API_KEY",
    "https://openrouter.ai/api/v1": "OPENROUTER_API_KEY",
}
ATTEMPTS = 5  # for connection errors and 5xx; a 429 is retried by elapsed time
LATE_FAILURE_STATUSES = {"server_error": 500, "rate_limit_exceeded": 429, "slow_down": 429}
OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length|exceeds the available context"
    r"|exceeds the maximum number of tokens|longer than the maximum model length|At most \d+ (image|audio)"
)
NO_FUNCTIONS = re.compile(r"enable-auto-tool-choice|requires --jinja|does not support tools|support tool use")
# 429s that no wait of minutes clears: spent credit, a daily quota, or one request larger than a minute's tokens.
QUOTA_EXHAUSTED = re.compile(r"insufficient_quota|PerDay|free-models-per-day|Request too large for")
# By API: the adaptation that an error asks for, and the text that identifies that error.
CHAT_ADAPTATIONS = {"responses": "v1/responses", "max_completion_tokens": "'max_completion_tokens' instead"}
RESPONSES_ADAPTATIONS = {
    "chat": "not supported with the Responses API",
    "no_reasoning": "Encrypted content is not supported",
    "no_summary": r"reasoning\.summary|reasoning summaries",  # an unverified account, or a model that does not reason
}


class _RequestAdapted(Exception):
    """The endpoint named something that it needs, so the request is built and sent again."""


class EndpointSampler:
    def __init__(self, model: str, endpoint: Endpoint, key: str | None, lens: Lens, store: Store) -> None:
        self.model, self.effort, self.lens, self.store, self._key = model, endpoint.effort, lens, store, key
        base_url = (endpoint.base_url or OPENAI).rstrip("/")
        # Its own retries would also repeat a request that has run out of credit or context.
        self.client = openai.AsyncOpenAI(base_url=base_url, api_key=key or "none", max_retries=0)
        self.backoff = RateLimitBackoff()
        self.is_openai = base_url == OPENAI
        # What the endpoint is known to need. It says so in its errors, and the request is then sent again.
        self.needs = {"responses"} if endpoint.api == "responses" else set()
        self.needs |= {"max_completion_tokens"} if self.is_openai else set()
        self._encoded = cached(LRUCache(2**27, len), condition=threading.Condition())(self._encode)

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        async def attempt() -> Turn:
            return await self.backoff.run_call(lambda: self._send_request(messages, sampling))

        while True:  # it ends, since `needs` grows each time
            with contextlib.suppress(_RequestAdapted):
                return await retried(attempt, ATTEMPTS)

    async def _send_request(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        needs = self._select_needs(messages, sampling)
        path, body = await asyncio.to_thread(self._request, messages, sampling, needs)
        try:
            reply: Any = await self.client.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            said = error.response.text
            raise self._failure(error.status_code, said, error.body, error.response.headers, needs) from None
        except openai.APIConnectionError as error:
            raise Transient(self._error(EndpointError, str(error))) from None
        except ValueError:
            raise self._error(EndpointError, "the reply is not JSON") from None
        return self._turn(reply, f"call_{len(messages)}", needs)

    def _select_needs(self, messages: Sequence[Message], sampling: Sampling) -> set[str]:
        """OpenAI's reasoning models take tools only through Responses, so a request with tools starts there."""
        if self.is_openai and sampling.tools and "chat" not in self.needs and not _has_audio(messages):
            return self.needs | {"responses"}
        return set(self.needs)

    def _request(self, messages: Sequence[Message], sampling: Sampling, needs: set[str]) -> tuple[str, Json]:
        body: Json = {"model": self.model, "temperature": sampling.temperature}
        body["tool_choice"] = "none" if sampling.tools and not sampling.may_call else None
        if "responses" in needs:
            if _has_audio(messages):
                raise self._error(EndpointError, "the Responses API takes no audio")
            reasoning = {"effort": self.effort} if self.effort else {}
            if "no_summary" not in needs:
                reasoning["summary"] = "auto"  # the only form in which a teacher's reasoning is returned
            body |= {
                "input": dialects.responses_input(messages, self._encoded),
                "tools": [{"type": "function", "strict": False, **tool} for tool in sampling.tools] or None,
                "max_output_tokens": max(sampling.max_new_tokens, 16) if sampling.max_new_tokens else None,
                "reasoning": reasoning or None,
                "store": False,
                "include": None if "no_reasoning" in needs else ["reasoning.encrypted_content"],
            }
        else:
            # OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores anything else.
            limit = "max_completion_tokens" if "max_completion_tokens" in needs else "max_tokens"
            body |= {
                "messages": dialects.chat_messages(messages, self._encoded),
                "tools": [{"type": "function", "function": tool} for tool in sampling.tools] or None,
                "reasoning_effort": self.effort,
                limit: sampling.max_new_tokens or None,
            }
        path = "/responses" if "responses" in needs else "/chat/completions"
        return path, {name: value for name, value in _encodable(body).items() if value is not None}

    def _turn(self, reply: Any, prefix: str, needs: set[str]) -> Turn:
        try:
            # OpenRouter and Responses report a late failure with status 200.
            if error := reply.get("error") or (reply.get("choices") or [{}])[0].get("error"):
                code = error.get("code") if isinstance(error, dict) else None
                status = code if isinstance(code, int) else LATE_FAILURE_STATUSES.get(str(code), 400)
                raise self._failure(status, str(error), error, {}, needs)
            return dialects.responses_turn(reply) if "responses" in needs else dialects.chat_turn(reply, prefix)
        except LookupError, TypeError, AttributeError:
            raise self._error(EndpointError, f"the reply is not a completion: {reply!s:.200}") from None

    def _failure(self, status: int, said: str, body: object, headers: Mapping[str, str], needs: set[str]) -> Exception:
        match body:
            case {"message": str(message)} | [{"error": {"message": str(message)}}]:  # Gemini sends a list
                cause = f"{status} {message}"
            case _:
                cause = f"{status} {said}"
        if status == 413 or OVERFLOW.search(said):
            return self._error(ContextFull, cause)
        if NO_FUNCTIONS.search(said):
            return self._error(NoFunctionCalling, cause)
        error = self._error(EndpointError, cause)
        adaptations = RESPONSES_ADAPTATIONS if "responses" in needs else CHAT_ADAPTATIONS
        new_needs = {need for need, pattern in adaptations.items() if re.search(pattern, said)} - needs
        if status in (400, 404) and new_needs:
            self.needs |= new_needs
            return _RequestAdapted()
        if QUOTA_EXHAUSTED.search(said):
            return error
        delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', said)
        wait = float(delay[1]) if delay else asked_wait(headers)
        if status == 429:
            return RateLimited(error, wait)
        may_pass = status in (408, 409) or status >= 500 or (status == 402 and wait is not None)
        return Transient(error, wait) if may_pass else error

    def _error(self, kind: Any, cause: str) -> Any:
        cause = cause.replace(self._key, "[key]") if self._key else cause
        return kind(f"{self.model} at {self.client.base_url.host} failed: {' '.join(cause.split())[:500]}")

    def _encode(self, part: View | Sound) -> str:
        if isinstance(part, View):
            return base64.b64encode(as_jpeg(self.store.pixels(part))).decode()
        return base64.b64encode(clips.as_wav(clips.sound(self.store.path(part.asset), part.start, part.end))).decode()


def _has_audio(messages: Sequence[Message]) -> bool:
    return any(isinstance(part, Sound) for message in messages for part in message.parts)


def _encodable(value: Any) -> Any:
    """A model's JSON can carry half a surrogate pair, which could not be sent back."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: _encodable(item) for key, item in value.items()}
    return [*map(_encodable, value)] if isinstance(value, list) else value
