"""Good and bad requests for some minutes, while replicas die and a version rolls in.

    python bench/soak.py MODEL NEXT_MODEL TASKS [SECONDS]

The models must give boxes for the tasks, and different ones: each reply is held against what its version said alone.
"""

import contextlib
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import httpx2

import workload  # noqa: F401  (puts the tests' servers on the path)
from farseek.api import SearchFailed, load
from farseek.tasks.reading import read_tasks
from farseek.tracking import Run
from measuring import memory_of
from served import data_url, farseek_serve, reasoner_at, replicas
from standins import chat_endpoint, completion

CLIENTS, TASKS = 6, 12
NAME = "soak"


def echo(body: dict) -> tuple:
    time.sleep(0.2)
    return completion(f"\\boxed{{{body['messages'][-1]['content']}}}")


def one_request(http: httpx2.Client, rng: random.Random, requests: list[dict], expected: list[list]) -> str:
    request, kind = requests[number := rng.randrange(len(requests))], rng.choice(["locate", "chat", "bad", "leave"])
    if kind == "locate":
        reply = http.post("/v1/locate", json=request)
        if not reply.is_success:
            return f"locate: {reply.status_code}"
        version = int(reply.json()["model"][-1])
        return (
            f"locate: version {version}, {'right' if reply.json()['box'] == expected[version - 1][number] else 'WRONG'}"
        )
    if kind == "chat":
        word = str(rng.random())
        reply = http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": word}]})
        return f"chat: {reply.status_code}" + reply.is_success * (", right" if word in reply.text else ", WRONG")
    if kind == "leave":
        with contextlib.suppress(httpx2.TimeoutException):
            http.post("/v1/locate", json=request | {"stream": rng.random() < 0.5}, timeout=0.2)
        return "left after 0.2 s"
    broken = rng.choice(
        [
            {"json": request | {"image": request["image"][: rng.randrange(len(request["image"]) // 2)]}},
            {"json": request | {"image": "/etc/hostname"}},
            {"json": request | {"description": ""}},
            {"json": request, "headers": {"Origin": "https://elsewhere.example"}},
            {"content": rng.randbytes(500), "headers": {"Content-Type": "application/json"}},
            {"content": bytes(9 * 2**20)},
        ]
    )
    return f"bad input: {http.post('/v1/locate', **broken).status_code}"


def locate_box(agent, task) -> list[float] | None:
    """The box as the server reports it: None also for a failed search."""
    try:
        return agent.locate(task.images[0], task.description).summary()["box"]
    except SearchFailed:
        return None


def main(first: str, second: str, source: str, seconds: str = "300") -> None:
    tasks = [task for task in read_tasks(source) if task.box][::3][:TASKS]
    requests = [{"image": data_url(Path(t.images[0]).read_bytes()), "description": t.description} for t in tasks]
    expected, seen, slowest, done = [], Counter(), Counter(), threading.Event()
    for model in first, second:
        with load(model) as agent:
            expected.append([locate_box(agent, task) for task in tasks])
    print(f"{len({str(box) for own in expected for box in own})} different boxes for {len(tasks)} tasks and 2 versions")

    def client(url: str, seed: int) -> None:
        rng = random.Random(seed)
        with httpx2.Client(base_url=url, timeout=300) as http:
            while not done.is_set():
                started = time.monotonic()
                try:
                    outcome = one_request(http, rng, requests, expected)
                except httpx2.TransportError as error:
                    outcome = type(error).__name__
                seen[outcome] += 1
                slowest[outcome] = max(slowest[outcome], time.monotonic() - started)

    def kill(deployment: str) -> None:
        replicas(server, deployment)[0].kill()

    events = {
        2: ("the searcher is killed", lambda: kill("searcher")),
        4: ("version 2 is registered", lambda: Run(NAME, NAME).register(Path(second), NAME, {})),
        6: ("the reasoner is killed", lambda: kill("reasoner")),
        7: ("the front is killed", lambda: kill("front")),
    }
    Run(NAME, NAME).register(Path(first), NAME, {})
    with chat_endpoint(echo) as (endpoint, received):
        values = {"model": f"models:/{NAME}@champion", "serve.poll_seconds": 5, "serve.megabytes": 8}
        with farseek_serve(values | reasoner_at(endpoint), Path(os.environ["FARSEEK_HOME"], "log")) as (url, server):
            threads = [threading.Thread(target=client, args=(url, seed), daemon=True) for seed in range(CLIENTS)]
            for thread in threads:
                thread.start()
            for tenth in range(1, 11):
                time.sleep(float(seconds) / 10)
                received.clear()
                what, happen = events.get(tenth, ("", str))
                print(f"{tenth * float(seconds) / 10:4.0f} s  {memory_of(server) / 1e9:.2f} GB  {what}")
                happen()
            done.set()
            for thread in threads:
                thread.join()
    for outcome, count in sorted(seen.items()):
        print(f"{count:6}  {outcome}  (slowest {slowest[outcome]:.1f} s)")
    assert not any("WRONG" in outcome for outcome in seen)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(FARSEEK_HOME=home, RAY_ADDRESS="local")
        main(*sys.argv[1:])
