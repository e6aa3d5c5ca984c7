"""Function calling for a model that reads and writes only text, in Qwen's spelling."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farseek.errors import NoFunctionCalling
from farseek.models.sampler import Sampler, Sampling
from farseek.types import LATEST_PROMPT_VERSION, Call, Message, Turn

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_OWN_TAG = re.compile(r"<(?=/?tool_(?:response|call)>|\|\w+\|>)")
# For a model whose chat template lists no tools, or is out of reach behind an endpoint.
_DEFAULT_TOOLS_PROMPT = (
    "# Tools\n\nThese functions are available:\n<tools>\n{tools}\n</tools>\n\n"
    "To call one, write its name and arguments as JSON between tool_call tags:\n"
    '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
)


def describe_tools(tools: Sequence[dict[str, Any]], tools_prompt: str | None = None) -> str:
    escapes_unicode = tools_prompt is None  # chat templates do not; the default prompt always has
    schemas = [json.dumps({"type": "function", "function": tool}, ensure_ascii=escapes_unicode) for tool in tools]
    return (tools_prompt or _DEFAULT_TOOLS_PROMPT).replace("{tools}", "\n".join(schemas))


def write_call(name: str, arguments: dict[str, Any], prompt_version: int = LATEST_PROMPT_VERSION) -> str:
    return wrap_call(json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False), prompt_version)


def wrap_call(body: str, prompt_version: int) -> str:
    """From version 2, the tags have their own lines, as in Qwen's template."""
    return f"<tool_call>\n{body}\n</tool_call>" if prompt_version > 1 else f"<tool_call>{body}</tool_call>"


def parse_json(text: str) -> Any:
    """What a model's text says as JSON, or None."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def read_call(body: str, call_id: str = "") -> Call:
    """The call between a pair of tags. One that cannot be read has no name."""
    match parse_json(body):
        case {"name": str(name), "arguments": arguments}:
            return Call(call_id, name, json.dumps(arguments))
    return Call(call_id, "", body)


class TextTools:
    """Tools are listed in the system message. With none, a model that is `trained` on them gets no list."""

    def __init__(
        self,
        sampler: Sampler,
        trained: bool = True,
        tools_prompt: str | None = None,
        prompt_version: int = LATEST_PROMPT_VERSION,
    ) -> None:
        self.sampler, self.lens, self.trained = sampler, sampler.lens, trained
        self.tools_prompt = tools_prompt
        self.prompt_version = prompt_version

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        if sampling.tools and not self.trained and messages[0].role != "system":
            messages = [Message("system", ("",)), *messages]
        plain: list[Message] = []
        for message in (self._as_text(message, sampling.tools) for message in messages):
            if plain and plain[-1].role == message.role == "user":  # many templates insist that roles alternate
                message = Message("user", (*plain.pop().parts, "\n", *message.parts))
            plain.append(message)
        turn = await self.sampler.sample(plain, replace(sampling, tools=(), prompt_version=self.prompt_version))
        bodies = _CALL.findall(turn.message.said)
        calls = tuple(read_call(body, f"call_{len(messages)}_{i}") for i, body in enumerate(bodies))
        return replace(turn, message=replace(turn.message, calls=calls))

    def _as_text(self, message: Message, tools: Sequence[dict[str, Any]]) -> Message:
        if message.role == "system" and tools:
            return Message("system", (f"{message.text}\n\n{describe_tools(tools, self.tools_prompt)}".lstrip(),))
        if message.role == "tool":  # a page must not be able to close its own tags
            parts = (_OWN_TAG.sub("&lt;", part) if isinstance(part, str) else part for part in message.parts)
            return Message("user", ("<tool_response>\n", *parts, "\n</tool_response>"))
        return message


class AnyTools:
    """Function calling, until the endpoint says that it has none; from then on, tools as text."""

    def __init__(self, sampler: Sampler, as_text: bool = False, tools_prompt: str | None = None) -> None:
        self.sampler, self.lens, self.as_text = sampler, sampler.lens, as_text
        self._text_tools = TextTools(sampler, trained=False, tools_prompt=tools_prompt)

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        if not self.as_text:
            try:
                return await self.sampler.sample(messages, sampling)
            except NoFunctionCalling:
                self.as_text = True
        return await self._text_tools.sample(messages, sampling)
