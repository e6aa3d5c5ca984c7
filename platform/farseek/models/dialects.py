"""Messages to a request, and a reply to a turn, for chat completions and for Responses."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from farseek.models.text_tools import parse_json
from farseek.types import Call, Message, Part, Sound, Turn, Usage, View

Json = dict[str, Any]
Encode = Callable[[View | Sound], str]  # to base64: JPEG or WAV

# What a server wants back: its calls with Gemini's signatures, and OpenRouter's reasoning.
ECHOED = {"content", "extra_content", "reasoning_details"}
JPEG = "data:image/jpeg;base64,"


def media_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """Tool messages hold text only, so their pictures and sounds follow in one user message."""
    media: list[Part] = []
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        if message.role != "tool":
            yield message
            continue
        yield replace(message, parts=(message.text,))
        if own := [part for part in message.parts if not isinstance(part, str)]:
            media += [f"From call {message.call_id}:", *own]
        if media and (following is None or following.role != "tool"):
            yield Message("user", tuple(media))
            media = []


def chat_messages(messages: Sequence[Message], encode: Encode) -> list[Json]:
    def content(part: Part) -> Json:
        if isinstance(part, View):
            return {"type": "image_url", "image_url": {"url": JPEG + encode(part)}}
        if isinstance(part, Sound):
            return {"type": "input_audio", "input_audio": {"data": encode(part), "format": "wav"}}
        return {"type": "text", "text": part}

    sent = []
    for message in media_after_results(messages):
        plain = all(isinstance(part, str) for part in message.parts)
        own = {"role": message.role, "content": message.text if plain else [*map(content, message.parts)]}
        sent.append(own | ({"tool_call_id": message.call_id} if message.role == "tool" else _get_chat_echo(message)))
    return sent


def _get_chat_echo(message: Message) -> Json:
    """A reply from Responses has that API's echo, so its calls are rebuilt when audio moves the episode to chat."""
    if not message.echo or "output" not in message.echo:
        return message.echo or {}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _valid(call.arguments)}}
        for call in message.calls
    ]
    return {"tool_calls": calls} if calls else {}


def chat_turn(reply: Json, prefix: str) -> Turn:
    """`prefix` names the calls of a server that gives them no id."""
    choice = reply["choices"][0]
    said, usage = choice["message"], reply.get("usage") or {}
    text = said.get("content") or said.get("refusal") or ""
    if isinstance(text, list):
        text = "".join(part.get("text") or "" for part in text)
    calls, returned = [], []
    for number, given in enumerate(said.get("tool_calls") or ()):
        function = given["function"]
        call = Call(given.get("id") or f"{prefix}_{number}", function.get("name") or "", _as_text(function))
        calls.append(call)
        sound = {"name": call.name or "unnamed", "arguments": _valid(call.arguments)}
        returned.append({k: v for k, v in given.items() if v and k != "index"} | {"id": call.id, "function": sound})
    echo = {name: value for name, value in said.items() if name in ECHOED and value}
    return Turn(
        Message("assistant", (text,), tuple(calls), echo=echo | ({"tool_calls": returned} if returned else {})),
        truncated=choice.get("finish_reason") == "length",
        usage=Usage(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0) if usage else None,
        reasoning=said.get("reasoning") or said.get("reasoning_content") or "",
    )


def responses_input(messages: Sequence[Message], encode: Encode) -> list[Json]:
    def content(part: Part) -> Json:
        if isinstance(part, str):
            return {"type": "input_text", "text": part}
        return {"type": "input_image", "image_url": JPEG + encode(part), "detail": "auto"}

    sent: list[Json] = []
    for message in media_after_results(messages):
        if message.role == "tool":
            sent.append({"type": "function_call_output", "call_id": message.call_id, "output": message.text})
        elif message.role != "assistant":
            sent.append({"role": message.role, "content": [*map(content, message.parts)]})
        elif message.echo and "output" in message.echo:
            sent += message.echo["output"]
        else:
            sent += [{"role": "assistant", "content": message.text}] if message.text else []
            sent += [
                {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
                for c in message.calls
            ]
    return sent


def responses_turn(reply: Json) -> Turn:
    output, usage = reply["output"], reply.get("usage") or {}
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    calls = tuple(
        Call(item["call_id"], item["name"], _as_text(item)) for item in output if item["type"] == "function_call"
    )
    # Nothing is stored at the endpoint, so a thought can return only with its content, and before what it led to.
    echo = [
        item for item in output if item["type"] != "reasoning" or (item.get("encrypted_content") and (text or calls))
    ]
    return Turn(
        Message("assistant", (text,), calls, echo={"output": echo}),
        truncated=reply.get("status") == "incomplete",
        usage=Usage(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0) if usage else None,
        reasoning="\n".join(part["text"] for item in output for part in item.get("summary") or ()),
    )


def _as_text(function: Json) -> str:
    arguments = function.get("arguments") or "{}"
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _valid(arguments: str) -> str:
    """vLLM, llama.cpp and Ollama parse past calls, and would refuse every request after a broken one."""
    return arguments if isinstance(parse_json(arguments), dict) else "{}"
