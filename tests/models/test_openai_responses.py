"""What the sampler sends to OpenAI itself, whose address is replaced by a stand-in's."""

import asyncio
import io
import wave
from contextlib import contextmanager

import pytest

from farseek import wiring
from farseek.config.endpoint import Endpoint
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.types import Message, Sound
from standins import completion, failure, web_server

QUESTION = Message("user", ("Hello",))
WITH_TOOLS = Sampling(0, None, tools=({"name": "f", "description": "", "parameters": {"type": "object"}},))


def answer_request(request):
    if request.path == "/v1/chat/completions":
        return completion("From chat")
    has_summary = request.json.get("reasoning", {}).get("summary") == "auto"
    summary = [{"type": "summary_text", "text": "I should call f."}] if has_summary else []
    thought = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"}
    call = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}
    return 200, {"status": "completed", "output": [thought, call]}


@pytest.fixture
def serve_openai(monkeypatch):
    @contextmanager
    def serve(answer, **endpoint):
        with web_server(answer) as (url, received):
            monkeypatch.setattr("farseek.models.endpoint.OPENAI", f"{url}/v1")
            yield wiring.endpoint_sampler(Endpoint(**endpoint), "m", Lens(0)), received

    return serve


def sample_turns(sampler, *samplings):
    async def run():
        return [await sampler.sample([QUESTION], sampling) for sampling in samplings]

    return asyncio.run(run())


def test_only_requests_with_tools_start_at_responses(serve_openai):
    with serve_openai(answer_request) as (sampler, received):
        sample_turns(sampler, WITH_TOOLS, Sampling(0, None))
    assert [request.path for request in received] == ["/v1/responses", "/v1/chat/completions"]


def test_a_reasoning_summary_is_requested_and_becomes_the_turns_reasoning(serve_openai):
    with serve_openai(answer_request, api="responses") as (sampler, _):
        (turn,) = sample_turns(sampler, WITH_TOOLS)
    assert turn.reasoning == "I should call f."


@pytest.mark.parametrize(
    "message",
    [
        "Your organization must be verified to generate reasoning summaries.",
        "Unsupported parameter: 'reasoning.summary' is not supported with this model.",
    ],
)
def test_a_refused_summary_is_requested_only_once(serve_openai, message):
    def answer(request):
        has_summary = "summary" in request.json.get("reasoning", {})
        return failure(400, message, "unsupported_value") if has_summary else answer_request(request)

    with serve_openai(answer, effort="low") as (sampler, received):
        turns = sample_turns(sampler, WITH_TOOLS, WITH_TOOLS)
    assert all(turn.message.calls for turn in turns)
    assert [request.json["reasoning"] for request in received[1:]] == [{"effort": "low"}] * 2


def test_a_model_without_responses_moves_to_chat(serve_openai):
    def answer(request):
        if request.path == "/v1/responses":
            return failure(400, "The requested model 'm' is not supported with the Responses API.", "model_not_found")
        return answer_request(request)

    with serve_openai(answer) as (sampler, received):
        turns = sample_turns(sampler, WITH_TOOLS, WITH_TOOLS)
    assert [turn.message.text for turn in turns] == ["From chat"] * 2 and len(received) == 3


def test_audio_in_a_tool_result_moves_the_episode_to_chat_with_its_calls(serve_openai, store, tmp_path):
    with wave.open(content := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(32_000))
    (tmp_path / "a.wav").write_bytes(content.getvalue())
    sound = Sound(store.add_clip(tmp_path / "a.wav"), 0, 1)

    async def run_episode(sampler):
        first = await sampler.sample([QUESTION], WITH_TOOLS)
        await sampler.sample([QUESTION, first.message, Message("tool", ("Clip:", sound), call_id="c1")], WITH_TOOLS)

    with serve_openai(answer_request) as (sampler, received):
        asyncio.run(run_episode(sampler))
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert received[1].json["messages"][1] == {"role": "assistant", "content": "", "tool_calls": [call]}
