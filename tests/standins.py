"""Stand-ins for remote models and services, which tests cannot reach."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from farseek.models.lens import Lens
from farseek.types import Message, Turn

GRID_LENS = Lens(1_000_000, "qwen3_vl", 32)


class Scripted:
    """A sampler whose replies are texts, turns or errors in a list, or come from a function of the messages."""

    def __init__(self, replies, lens=GRID_LENS):
        self.replies, self.lens, self.seen = replies, lens, []

    async def sample(self, messages, sampling):
        self.seen.append((list(messages), sampling))
        reply = self.replies(messages) if callable(self.replies) else self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Turn) else Turn(Message("assistant", (reply,)))


def completion(content=None, calls=(), finish="stop", **extra):
    message = {"role": "assistant", "content": content, **extra}
    if calls:
        message["tool_calls"] = [
            {"id": f"call_{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for i, (name, arguments) in enumerate(calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else finish}
    return 200, {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def failure(status, message, code=None):
    return status, {"error": {"message": message, "type": "error", "param": None, "code": code}}


def _refusal(body):
    """OpenAI's own rules about a request."""
    if None in body.values():
        return "null is not a valid value"
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            if not isinstance(message["content"], str):
                return "tool messages hold text only"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "every tool call must be answered by a tool message"
        else:
            unanswered = [call["id"] for call in message.get("tool_calls", [])]
    return None


@contextmanager
def web_server(answer, tls=None):
    """Serves `answer(request) -> (status, body[, headers])` on loopback. Yields its URL and the requests.

    A body is JSON, HTML as text, bytes, or an iterator of bytes that is sent with no length.
    """
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
            parsed = json.loads(body) if self.headers["Content-Type"] == "application/json" else None
            query = dict(parse_qsl(url.query))
            received.append(SimpleNamespace(path=url.path, query=query, headers=self.headers, body=body, json=parsed))
            status, content, *more = answer(received[-1])
            headers = {"Content-Type": "text/html", "retry-after-ms": "1"}
            if isinstance(content, dict | list):
                content, headers["Content-Type"] = json.dumps(content), "application/json"
            if isinstance(content, str | bytes):
                content = [content.encode() if isinstance(content, str) else content]
                headers["Content-Length"] = len(content[0])
            self.send_response(status)
            for name, value in (headers | dict(*more)).items():
                if value is not None:
                    self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.writelines(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def is_probe(body):
    return body.get("messages") == [{"role": "user", "content": "Say OK."}]


@contextmanager
def chat_endpoint(answer, include_probes=False):
    """Serves `answer(body)` as chat completions. Yields the base URL and the bodies received.

    The probe that a run sends before it starts succeeds, and reaches neither `answer` nor the list of bodies, unless
    `include_probes` is set.
    """
    received = []

    def checked(request):
        if is_probe(request.json) and not include_probes:
            return completion("OK")
        received.append({**request.json, "authorization": request.headers["Authorization"]})
        return failure(400, why) if (why := _refusal(request.json)) else answer(request.json)

    with web_server(checked) as (url, _):
        yield f"{url}/v1", received


def playing(*moves):
    """A reasoner for `chat_endpoint`. Each move is a reply, or a function from the last tool result to one."""

    def answer(body):
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        move = moves[sum(message["role"] == "assistant" for message in body["messages"])]
        move = move(results[-1]) if callable(move) else move
        return (
            completion(move) if isinstance(move, str) else completion(calls=move if isinstance(move, list) else [move])
        )

    return answer


def parts_of(body, kind):
    contents = (message["content"] for message in body["messages"] if isinstance(message["content"], list))
    return [part[kind] for content in contents for part in content if part["type"] == kind]
