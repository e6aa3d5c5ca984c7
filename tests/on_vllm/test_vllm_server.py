"""The endpoint client against vLLM's server, started with no function calling."""

import asyncio
import io
import json

import httpx2
import pytest
from PIL import Image

import tiny
from farseek import wiring
from farseek.config.endpoint import Endpoint
from farseek.errors import ContextFull, EndpointError, NoFunctionCalling
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.types import Call, Message, Size, View
from processes import background, free_port, succeed, wait_for

TOOL = {"name": "look", "description": "", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    port = free_port()
    server = ["python", "-m", "vllm.entrypoints.openai.api_server"]  # `vllm serve` cannot find this build's version
    server += ["--model", tiny.SMOLVLM, "--served-model-name", "m", "--host", "127.0.0.1", "--port", port]
    server += [
        "--enforce-eager",
        "--dtype",
        "float32",
        "--max-model-len",
        2048,
        "--limit-mm-per-prompt",
        '{"image": 1}',
    ]
    server += ["--mm-processor-kwargs", '{"size": {"longest_edge": 512}}']
    with background(server, tmp_path_factory.mktemp("vllm") / "log") as process:
        wait_for(lambda: process.poll() is not None or httpx2.get(f"http://127.0.0.1:{port}/health").is_success, 400)
        assert process.poll() is None
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture
def red(store):
    Image.new("RGB", (200, 200), "red").save(content := io.BytesIO(), "PNG")
    return View(store.add(content.getvalue()), Size(200, 200))


def sample(url, messages, tools=(), model="m", **endpoint):
    sampler = wiring.endpoint_sampler(Endpoint(base_url=url, **endpoint), model, Lens(512**2))
    return asyncio.run(sampler.sample(messages, Sampling(16, tools=tools)))


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_model_sees_a_picture(url, red, api):
    turn = sample(url, [Message("user", (red, "What colour is this?"))], api=api)
    assert "red" in turn.message.text.lower() and turn.usage.prompt > 64


def test_a_picture_in_a_tool_result_reaches_the_model(url, red):
    echo = {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}]}
    messages = [
        Message("user", ("Look.",)),
        Message("assistant", ("",), (Call("c", "look", "{}"),), echo=echo),
        Message("tool", ("Image:", red), call_id="c"),
        Message("user", ("What colour is the image?",)),
    ]
    assert "red" in sample(url, messages).message.text.lower()


def test_its_refusals_are_told_apart(url, red):
    hello = [Message("user", ("Hello",))]
    with pytest.raises(NoFunctionCalling):
        sample(url, hello, (TOOL,))
    for parts in ("word " * 3000,), (red, red, "Two"):
        with pytest.raises(ContextFull):
            sample(url, [Message("user", parts)])
    with pytest.raises(EndpointError, match=r"404.*other"):
        sample(url, hello, model="other")


def test_ask_falls_back_to_tools_as_text(url, red, store):
    given = [
        "reasoner.model=m",
        f"reasoner.base_url={url}",
        "reasoner.temperature=0",
        "reasoner.system_prompt=Be brief.",
    ]
    done = succeed(["farseek", "ask", "What colour is this?", "--image", store.path(red.asset), "--json", *given])
    assert "red" in json.loads(done.stdout)["answer"].lower()
