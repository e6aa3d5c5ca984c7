import base64

import mlflow
import openai
import pytest

from episodes import picture
from farseek.tracking import tracking_uri
from processes import wait_for
from served import data_url, front, reasoner_at
from standins import chat_endpoint, completion, failure, parts_of, playing

QUESTION = {"role": "user", "content": "Why?"}


def create(http, messages=(QUESTION,), **options):
    client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="none")
    return client.chat.completions.create(model="any", messages=messages, **options)


def image_part(seed):
    return {"type": "image_url", "image_url": {"url": data_url(picture(seed))}}


def test_earlier_turns_reach_the_reasoner_in_order_with_their_media(world):
    sound = base64.b64encode((world.site.parent / "dog.wav").read_bytes()).decode()
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, image_part(1)]},
        {"role": "assistant", "content": "A map."},
        {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": sound, "format": "wav"}}]},
    ]
    with (
        chat_endpoint(lambda _: completion("\\boxed{A dog}")) as (url, received),
        front({**reasoner_at(url), "reasoner.hears": True}) as http,
    ):
        reply = create(http, messages, temperature=0.3, extra_body={"base_url": "http://127.0.0.1:1"})
    (body,) = received
    assert reply.choices[0].message.content == "A dog" and body["model"] == "strong" and "temperature" not in body
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant", "user"]
    assert body["messages"][0]["content"].endswith("\n\nBe brief.") and body["messages"][2]["content"] == "A map."
    assert len(parts_of(body, "image_url")) == len(parts_of(body, "input_audio")) == 1


def test_a_full_context_never_costs_the_question():
    def answer(body):
        if len(body["messages"]) > 7:
            return failure(400, "Too long", "context_length_exceeded")
        return completion("\\boxed{x}") if body.get("tool_choice") else completion(calls=[("zoom_in", {})])

    earlier = [{"role": "user", "content": [image_part(1)]}, {"role": "assistant", "content": "A map."}]
    with chat_endpoint(answer) as (url, received), front(reasoner_at(url)) as http:
        assert create(http, [*earlier, QUESTION]).choices[0].message.content == "x"
        assert all(body["messages"][3] == QUESTION for body in received)
        with pytest.raises(openai.BadRequestError) as refused:
            create(http, [*earlier * 4, QUESTION])
    assert refused.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"messages": []}, 400, "messages"),
        ({"messages": [QUESTION, {"role": "assistant", "content": "So"}]}, 400, "last message"),
        ({"messages": [{"role": "tool", "content": "1", "tool_call_id": "a"}]}, 400, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "file"}]}]}, 400, "'file'"),
        ({"messages": [{"role": "user", "content": [image_part(0) | {"image_url": {"url": __file__}}]}]}, 400, "URL"),
        (
            {"messages": [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]}]},
            400,
            "audio",
        ),
        ({"n": 2}, 400, "n:"),
        ({"messages": [QUESTION] * 201}, 422, "serve.max_messages"),
        ({"extra_body": {"max_turns": 31}}, 422, "reasoner.max_turns"),
        ({}, 502, "No credit"),
        ({"stream": True}, 502, "No credit"),
    ],
)
def test_errors_have_openais_shape_and_are_not_tried_again(options, status, cause):
    with (
        chat_endpoint(lambda _: failure(403, "No credit")) as (url, received),
        front(reasoner_at(url)) as http,
        pytest.raises(openai.APIStatusError) as refused,
    ):
        create(http, **options)
    assert refused.value.status_code == status and cause in refused.value.body["message"]
    assert len(received) == (status == 502)


def test_a_failure_halfway_ends_the_stream_with_an_error():
    replies = [completion(calls=[("zoom_in", {})]), failure(401, "Bad key")]
    with chat_endpoint(lambda _: replies.pop(0)) as (url, _), front(reasoner_at(url)) as http:
        stream = create(http, stream=True)
        assert "zoom_in" in next(stream).choices[0].delta.reasoning_content
        with pytest.raises(openai.APIError, match="Bad key"):
            list(stream)


def test_running_out_of_turns_is_finish_reason_length():
    with chat_endpoint(lambda _: completion(calls=[("zoom_in", {})])) as (url, _), front(reasoner_at(url)) as http:
        reply = create(http, [{"role": "user", "content": [image_part(0)]}], extra_body={"max_turns": 2})
    assert (reply.choices[0].finish_reason, reply.stop, reply.turns) == ("length", "out_of_turns", 2)


def test_an_answer_is_a_trace_if_traces_are_on(searcher, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())  # MLflow sets it for a trace, and it must not stay
    moves = playing(("zoom_in", {"region": "it at [0, 0, 500, 500]"}), "\\boxed{traced}")
    with chat_endpoint(moves) as (url, _), front({**searcher, **reasoner_at(url), "serve.traces": True}) as http:
        create(http, [{"role": "user", "content": [image_part(0)]}])
        client = mlflow.MlflowClient(tracking_uri())
        where = [wait_for(lambda: client.get_experiment_by_name("farseek")).experiment_id]
        (trace,) = wait_for(
            lambda: [t for t in client.search_traces(locations=where) if "traced" in (t.data.response or "")], 30
        )
    names = [span.name for span in sorted(trace.data.spans, key=lambda span: span.end_time_ns) if span.parent_id]
    assert names == ["model", "searcher", "searcher", "zoom_in", "model"]
