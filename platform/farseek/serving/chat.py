"""OpenAI's chat completions, with the whole reasoner behind them."""

import functools
import time
import uuid
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from farseek.errors import ContextFull, InputError
from farseek.evaluation.views import evidence_view, step_view
from farseek.serving.locate import Documented
from farseek.serving.refusals import Refusal, as_json
from farseek.serving.service import Service
from farseek.serving.streams import EventStream, Json
from farseek.tools.tool import clipped
from farseek.types import Inquiry, Said, Step, Stop, unwatched

MODEL = "farseek"
MAX_CHARACTERS = 2_000_000  # in a conversation: more than any context holds


class Link(Documented):
    url: str


class Audio(Documented):
    data: str
    """Bare base64. Its content decides its format."""


class TextPart(Documented):
    type: Literal["text"]
    text: str


class ImagePart(Documented):
    type: Literal["image_url"]
    image_url: Link
    """A base64 data URL, an image id, or a public URL."""


class AudioPart(Documented):
    type: Literal["input_audio"]
    input_audio: Audio


class VideoPart(Documented):
    type: Literal["video_url"]
    video_url: Link
    """A base64 data URL."""


Part = Annotated[TextPart | ImagePart | AudioPart | VideoPart, Field(discriminator="type")]


class ChatMessage(Documented):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Part], Field(fail_fast=True)] | str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if isinstance(part, TextPart))
        return self.content or ""

    @property
    def media(self) -> list[ImagePart | AudioPart | VideoPart]:
        parts = self.content if isinstance(self.content, list) else []
        return [part for part in parts if not isinstance(part, TextPart)]


class StreamOptions(Documented):
    include_usage: bool = False


class ChatRequest(Documented):
    """Other fields, such as `model` and `temperature`, are ignored: the server's settings decide."""

    messages: list[ChatMessage] = Field(min_length=1, fail_fast=True)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    seed: int | None = None
    n: Literal[1] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    """The reasoner calls only its own tools. With `none` it answers at once."""
    max_turns: int | None = Field(None, ge=1)
    """At most the server's `reasoner.max_turns`."""


class Completion:
    """One reply, whole or in chunks."""

    def __init__(self, service: Service, with_usage: bool) -> None:
        self.store, self.with_usage, self.opened = service.store, with_usage, False
        self.head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": MODEL}

    def whole(self, inquiry: Inquiry) -> Json:
        message = {"role": "assistant", "content": inquiry.answer or "", "refusal": None}
        message["reasoning_content"] = "".join(turn.shown for turn in inquiry.trajectory.turns[-1:])
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(inquiry)}
        return self.head | {"object": "chat.completion", "choices": [choice]} | _usage(inquiry) | _extras(inquiry)

    def progress(self, step: Step) -> Json:
        """Chat programs show `reasoning_content` apart from the answer."""
        calls = (f"{call.name}({call.arguments})" for call in step.calls)
        line = f"{step.name}: {clipped(' '.join([step.text, *calls]), 4000 if step.name == 'model' else 300)}\n"
        return self._chunk({"reasoning_content": line}) | {"step": step_view(step, self.store)}

    def ending(self, inquiry: Inquiry) -> list[Json]:
        chunks = [self._chunk({"content": inquiry.answer or ""}), self._chunk({}, _finish(inquiry)) | _extras(inquiry)]
        return chunks + [self._chunk({}) | {"choices": []} | _usage(inquiry)] * self.with_usage

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        role, self.opened = {} if self.opened else {"role": "assistant"}, True
        choice = {"index": 0, "delta": role | delta, "finish_reason": finish}
        return self.head | {"object": "chat.completion.chunk", "choices": [choice]}


def routes(service: Service) -> APIRouter:
    router, model = APIRouter(), {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": MODEL}

    @router.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [model]}

    @router.get(f"/v1/models/{MODEL}")
    async def the_model() -> Json:
        return model

    @router.post("/v1/chat/completions", response_model=Json, responses={200: {"content": {"text/event-stream": {}}}})
    async def complete(request: ChatRequest) -> Response:
        """Answer the last message with the reasoner. The reply also has `evidence`, `turns` and `stop`."""
        _check(request, service)
        conversation = [await _said(message, service) for message in request.messages]
        seed = service.settings.seed if request.seed is None else request.seed
        max_turns = 1 if request.tool_choice == "none" else request.max_turns
        ask = functools.partial(_answer, service, conversation, seed, max_turns)
        completion = Completion(service, bool(request.stream_options and request.stream_options.include_usage))
        if request.stream:
            return EventStream(ask, completion.progress, completion.ending)
        return as_json(completion.whole(await ask(unwatched)))

    return router


def _check(request: ChatRequest, service: Service) -> None:
    settings, messages = service.settings, request.messages
    if not settings.reasoner.model:
        raise Refusal(404, "model_not_found", "this server has no reasoner; start it with reasoner.model=")
    for what, count, setting, most in (
        ("messages", len(messages), "serve.max_messages", settings.serve.max_messages),
        ("images and clips", sum(len(own.media) for own in messages), "serve.max_media", settings.serve.max_media),
        ("turns", request.max_turns or 0, "reasoner.max_turns", settings.reasoner.max_turns),
        ("characters", sum(len(own.text) for own in messages), "the limit", MAX_CHARACTERS),
    ):
        if count > most:
            raise Refusal(422, "over_limit", f"the request has {count:,} {what}, and {setting} is {most:,}")
    if messages[-1].role != "user" or not (messages[-1].text.strip() or messages[-1].media):
        raise InputError("the last message must be the user's question")
    if any(message.media for message in messages if message.role != "user"):
        raise InputError("only the user's messages can hold images and clips")


async def _said(message: ChatMessage, service: Service) -> Said:
    media = []
    for part in message.media:
        if isinstance(part, ImagePart):
            media.append(await service.intake.image(part.image_url.url))
        else:
            url = part.video_url.url if isinstance(part, VideoPart) else f"data:;base64,{part.input_audio.data}"
            media.append(await service.intake.clip(url))
    return Said("system" if message.role == "developer" else message.role, message.text, tuple(media))


async def _answer(service: Service, *arguments: Any) -> Inquiry:
    inquiry = await service.ask(*arguments)
    if inquiry.trajectory.stop is Stop.CONTEXT_FULL and not inquiry.trajectory.turns:
        raise ContextFull("the conversation is longer than the reasoner's context")
    return inquiry


def _finish(inquiry: Inquiry) -> str:
    return "length" if inquiry.answer is None else "stop"


def _usage(inquiry: Inquiry) -> Json:
    read, written = inquiry.trajectory.usage
    return {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}


def _extras(inquiry: Inquiry) -> Json:
    return inquiry.summary() | {"evidence": [evidence_view(one) for one in inquiry.evidence]}
