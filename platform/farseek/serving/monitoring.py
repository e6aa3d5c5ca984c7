"""Prometheus metrics, and MLflow traces."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from farseek.types import Step, Usage

SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
MAX_BACKLOG = 1000  # traces that wait for MLflow; further ones are dropped


class Monitor:
    """One front's figures. Each carries the front's name, so that a restart never reads as a fall."""

    def __init__(self, traces: bool) -> None:
        self.name, self.registry = uuid.uuid4().hex[:8], CollectorRegistry()
        own: dict[str, Any] = {"namespace": "farseek", "registry": self.registry}
        self.requests = Counter("requests", "Requests; 499 is a client that left", ["route", "status"], **own)
        self.seconds = Histogram("request_seconds", "Time to the last byte", ["route"], buckets=SECONDS, **own)
        self.running = Gauge("requests_in_progress", "Requests that have not ended", **own)
        self.episodes = Counter("episodes", "Episodes, by how they ended", ["agent", "stop"], **own)
        self.tokens = Counter("tokens", "Tokens read and written", ["agent", "kind"], **own)
        self.run = None
        if traces:
            from farseek.tracking import Run

            self.run = Run("serve", uuid.uuid4().hex)
            self.run.finish()  # a server has no end to wait for, and a finished run still takes traces

    def count(self, agent: str, usage: Usage) -> None:
        for kind, tokens in usage._asdict().items():
            self.tokens.labels(agent, kind).inc(tokens)

    def trace(
        self, agent: str, asked: dict[str, Any], outcome: dict[str, Any], steps: Sequence[Step], started: float
    ) -> None:
        if self.run and self.run.outbox.backlog < MAX_BACKLOG:
            times = [started, *(step.time for step in steps)]
            told = [
                {"name": step.name, "text": step.text, "calls": [call.arguments for call in step.calls], "time": span}
                for step, *span in zip(steps, times, times[1:], strict=False)
            ]
            self.run.log_episode(agent, asked, outcome, told, "error" in outcome)

    def families(self) -> list[Metric]:
        families = list(self.registry.collect())
        for family in families:
            samples = (sample for sample in family.samples if not sample.name.endswith("_created"))
            family.samples = [sample._replace(labels={**sample.labels, "front": self.name}) for sample in samples]
        return families


def exposition(fronts: Iterable[list[Metric]]) -> bytes:
    merged: dict[str, Metric] = {}
    for family in (family for families in fronts for family in families):
        if (first := merged.setdefault(family.name, family)) is not family:
            first.samples += family.samples

    class Merged:
        collect = merged.values

    return generate_latest(Merged())


class Counting:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self.app, self.monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.monotonic(), 499

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            with self.monitor.running.track_inprogress():
                await self.app(scope, receive, noting)
        except Exception:
            status = 500
            raise
        finally:
            # Never the client's own text, which has no bound.
            route = getattr(scope.get("route"), "path", "/mcp" if scope["path"].endswith("/mcp") else "other")
            self.monitor.requests.labels(route, status).inc()
            self.monitor.seconds.labels(route).observe(time.monotonic() - started)
