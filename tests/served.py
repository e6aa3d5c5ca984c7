"""Servers for tests, and stand-ins for the models behind them."""

import base64
import json
import os
import re
import socket
import threading
from contextlib import contextmanager

import httpx2
import uvicorn

from farseek import wiring
from farseek.config.loading import settings_from
from farseek.serving.api import build_api
from farseek.serving.door import key_digest
from farseek.serving.reasoning import Reasoning
from farseek.serving.service import Service
from processes import background, free_port, named, wait_for
from standins import completion


def data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


def finder(body):
    """A searcher for `chat_endpoint`. It zooms once, and then answers with the box that the description holds."""
    box = re.search(r"at (\[[\d, ]+\])", json.dumps(body["messages"][1]["content"][1]))
    if box and len(body["messages"]) == 2:
        call = {"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [0, 0, 900, 900]}}
        return completion(f"<think>Closer.</think><tool_call>{json.dumps(call)}</tool_call>")
    return completion(f"<think><b>There</b>.</think><answer>{box[1] if box else [0, 0, 0, 0]}</answer>")


def searcher_at(url):
    return {"model": "served", "searcher.base_url": url, "searcher.family": "qwen3_vl"}


def reasoner_at(url):
    return {"reasoner.model": "strong", "reasoner.base_url": url}


def api_for(values):
    settings = settings_from(values)
    searcher = wiring.lazy_searcher(settings)
    service = Service(settings, searcher, Reasoning(settings, searcher))

    async def reports(_deployment):
        return [service.monitor.families()]

    return build_api(service, reports, key_digest(settings.serve))


@contextmanager
def front(values):
    """A client of the HTTP front alone, with its agents in this process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(api_for(values), log_level="warning"))
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=30) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(10)


@contextmanager
def farseek_serve(values, log, **variables):
    """The whole application, as users start it. Yields its URL and its process."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["farseek", "serve", "--port", port, *(f"{key}={value}" for key, value in values.items())]
    with background(command, log, env={**os.environ, **variables}) as process:
        wait_for(lambda: process.poll() is not None or "Serving at" in log.read_text())
        assert process.poll() is None
        yield url, process


def replicas(process, deployment):
    return named(process, f"farseek:{deployment}")
