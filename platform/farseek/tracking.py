"""Runs, metrics and the model registry. This is the only module that imports MLflow."""

import functools
import hashlib
import importlib.metadata
import json
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

import mlflow
from filelock import FileLock
from mlflow.entities import (
    Dataset,
    DatasetInput,
    InputTag,
    Metric,
    Param,
    Span,
    TraceData,
    TraceInfo,
    TraceLocation,
    TraceState,
)
from mlflow.exceptions import MlflowException, MlflowNotImplementedException
from mlflow.tracing.client import TracingClient
from mlflow.tracing.constant import (
    TRACE_SCHEMA_VERSION,
    TRACE_SCHEMA_VERSION_KEY,
    SpanAttributeKey,
    TraceMetadataKey,
    TraceTagKey,
)

from farseek.config.loading import dotted
from farseek.errors import FarseekError, InputError, without_passwords
from farseek.files import atomically, home
from farseek.utils.outbox import Outbox

EXPERIMENT = "farseek"
ALIAS = "champion"
MAX_DATASET_NAME = 500  # MLflow's column widths
MAX_DATASET_DIGEST = 36
MAX_PREVIEW = 1000
INTERRUPT_TIMEOUT_SECONDS = 5.0  # how long an interrupted run waits for its metrics
TRANSIENT_STATUSES = (429, 503, 504)

Json = Mapping[str, Any]

log = logging.getLogger(__name__)
logging.getLogger("mlflow").setLevel(logging.WARNING)
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def dashboard_hint() -> str:
    uri = re.sub(r"//[^/]*@", "//", tracking_uri())
    program = Path(sys.executable).with_name("mlflow")
    return uri if uri.startswith("http") else shlex.join([str(program), "ui", "--backend-store-uri", uri])


@functools.cache
def _client(uri: str) -> Any:
    home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "mlflow.lock"):  # two first runs would both create the tables
        return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def check_store() -> None:
    """A real query: a server's health route answers even hosts that it refuses."""
    _client(tracking_uri()).search_experiments(max_results=1)


def _is_outage(error: Exception, uri: str) -> bool:
    """Whether `error` means that the store at `uri` is unavailable, as opposed to rejecting one record."""
    if _get_http_status(error) in TRANSIENT_STATUSES:
        return True
    try:  # MLflow gives a refused connection and a rejected record the same error code
        _client(uri).search_experiments(max_results=1)
    except Exception as probe_error:
        status = _get_http_status(probe_error)
        return status >= 500 or status in TRANSIENT_STATUSES
    return False


def _get_http_status(error: Exception) -> int:
    return int(error.get_http_status_code()) if isinstance(error, MlflowException) else 500


class Run:
    """An MLflow run. Opening the same `key` again continues it."""

    def __init__(self, name: str, key: str, parent: Run | None = None) -> None:
        self.name, self.key, self.parent = name, key, parent
        self.uri = tracking_uri()
        is_outage = functools.partial(_is_outage, uri=self.uri)
        self.outbox: Outbox = parent.outbox if parent else Outbox(is_outage, _get_http_status)

    @property
    def client(self) -> Any:
        return _client(self.uri)

    @functools.cached_property
    def experiment_id(self) -> str:
        if experiment := self.client.get_experiment_by_name(EXPERIMENT):
            return str(experiment.experiment_id)
        # Left to itself, a local store would put artifacts under the working directory.
        artifacts = (home() / "artifacts").as_uri() if self.uri.startswith("sqlite") else None
        return str(self.client.create_experiment(EXPERIMENT, artifacts))

    @functools.cached_property
    def id(self) -> str:
        for run in self.client.search_runs([self.experiment_id], f"tags.`farseek.key` = '{self.key}'"):
            return str(run.info.run_id)
        tags = {"farseek.key": self.key, **code_version()}
        if self.parent:
            tags["mlflow.parentRunId"] = self.parent.id
        return str(self.client.create_run(self.experiment_id, run_name=self.name, tags=tags).info.run_id)

    @contextmanager
    def active(self) -> Iterator[Run]:
        self.outbox.send("the run's status", lambda: self.client.update_run(self.id, "RUNNING"))
        status = "FAILED"
        try:
            yield self
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self.finish(status)
            if not self.parent:
                self._flush_outbox(is_interrupted=status == "KILLED")

    def _flush_outbox(self, is_interrupted: bool) -> None:
        timeout = INTERRUPT_TIMEOUT_SECONDS if is_interrupted else math.inf
        if not self.outbox.flush(include_traces=False, timeout=timeout):
            log.warning("Some records never reached MLflow; each stage's metrics.jsonl has its metrics")
        elif not self.outbox.flush(timeout=0.1 if is_interrupted else math.inf):
            log.warning("Some traces never reached MLflow; rerunning an evaluation sends its missing traces")

    def finish(self, status: str = "FINISHED") -> None:
        self.outbox.send("the run's status", lambda: self.client.set_terminated(self.id, status))

    def child(self, name: str) -> Run:
        return Run(name, f"{self.key}/{name}", self)

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        def send() -> None:
            known = self.client.get_run(self.id).data.params  # they cannot change, but a resumed run's may
            flat = {safe_name(key): str(value) for key, value in dotted(settings).items()}
            self.client.log_batch(self.id, params=[Param(k, v) for k, v in flat.items() if k not in known])
            self.client.log_dict(self.id, dict(settings), "settings.yaml")

        self.outbox.send("the settings", send)

    def log_dataset(self, name: str, source: str, digest: str, context: str) -> None:
        """Record an input of the run. `source` is a path, URL or hub name; `context` is its use, such as "training"."""
        location = json.dumps({"uri": without_passwords(source)})
        source_type = "local" if Path(source).exists() else "external"
        dataset = Dataset(name[:MAX_DATASET_NAME], digest[:MAX_DATASET_DIGEST], source_type, location)
        dataset_input = DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
        self.outbox.send("a dataset", lambda: self.client.log_inputs(self.id, [dataset_input]))

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        batch = [Metric(safe_name(name), value, now, step) for name, value in metrics.items()]
        self.outbox.send("a batch of metrics", lambda: self.client.log_batch(self.id, metrics=batch))

    def log_series(self, name: str, values: Sequence[float]) -> None:
        """Log `values` as steps 1, 2, … of one metric, in one batch."""
        now = int(time.time() * 1000)
        batch = [Metric(safe_name(name), value, now, step) for step, value in enumerate(values, 1)]
        self.outbox.send("a batch of metrics", lambda: self.client.log_batch(self.id, metrics=batch))

    def log_file(self, path: Path, folder: str | None = None) -> None:
        self.outbox.send("a file", lambda: path.exists() and self.client.log_artifact(self.id, str(path), folder))

    def log_episode(
        self,
        name: str,
        inputs: Json,
        outputs: Json,
        steps: Sequence[Json],
        failed: bool,
        on_delivery: Callable[[], object] | None = None,
    ) -> None:
        """Log a trace with a span for each step. A step has a `name`, and a `time` with its start and end.

        `on_delivery` is called only after the store has accepted the trace.
        """
        trace_id = uuid.uuid4().hex  # a retry updates the same trace
        logged_at = time.time()

        def send() -> None:
            spans = _build_spans(trace_id, name, inputs, outputs, steps, failed, logged_at)
            _store_trace(self.uri, self.experiment_id, self.id, spans, failed)
            if on_delivery:
                on_delivery()

        self.outbox.send("a trace", send, is_trace=True)

    def register(self, model: Path, name: str, tags: Mapping[str, str]) -> str:
        """Make `model` the next version of `name`, and its champion. Returns the version's URI."""
        try:
            if not self.outbox.flush(include_traces=False):
                raise MlflowException("it is unreachable")
            place = f"model-{uuid.uuid4().hex[:8]}"  # so that no later version overwrites these files
            self.client.log_artifacts(self.id, str(model), place)
            if not self.client.search_registered_models(f"name = '{name}'"):
                self.client.create_registered_model(name)
            source = f"{self.client.get_run(self.id).info.artifact_uri}/{place}"
            version = self.client.create_model_version(name, source, self.id, dict(tags)).version
            self.client.set_registered_model_alias(name, ALIAS, version)
        except (MlflowException, OSError) as error:
            raise FarseekError(f"MLflow did not register {model}: {error}. The same command resumes here.") from error
        return f"models:/{name}/{version}"


def _build_spans(
    trace_id: str, name: str, inputs: Json, outputs: Json, steps: Sequence[Json], failed: bool, logged_at: float
) -> list[Span]:
    """Return the root span of an episode, then a span for each step. A missing time defaults to `logged_at`."""

    def build_span(index: int, span_name: str, times: Sequence[float], attributes: Json) -> Span:
        start_ns, end_ns = (int((seconds or logged_at) * 1e9) for seconds in times)
        values = {SpanAttributeKey.REQUEST_ID: f"tr-{trace_id}", **attributes}
        return Span.from_dict(
            {
                "trace_id": f"tr-{trace_id}",
                "span_id": f"{index:016x}",
                "parent_span_id": None if index == 1 else f"{1:016x}",
                "name": span_name,
                "start_time_unix_nano": start_ns,
                "end_time_unix_nano": end_ns,
                "status": {"code": "STATUS_CODE_ERROR" if failed and index == 1 else "STATUS_CODE_OK"},
                "attributes": {key: json.dumps(value, default=str) for key, value in values.items()},
            }
        )

    span_type, span_inputs, span_outputs = SpanAttributeKey.SPAN_TYPE, SpanAttributeKey.INPUTS, SpanAttributeKey.OUTPUTS
    episode_times = (steps[0]["time"][0], steps[-1]["time"][1]) if steps else (logged_at, logged_at)
    spans = [build_span(1, name, episode_times, {span_type: "AGENT", span_inputs: inputs, span_outputs: outputs})]
    for index, step in enumerate(steps, 2):
        kind = "LLM" if step["name"] in ("model", "searcher") else "TOOL"
        content = {key: value for key, value in step.items() if value and key not in ("name", "time")}
        spans.append(
            build_span(index, step["name"] or "unnamed", step["time"], {span_type: kind, span_outputs: content})
        )
    return spans


def _store_trace(uri: str, experiment_id: str, run_id: str, spans: list[Span], failed: bool) -> None:
    """Write a whole trace, and raise on failure. MLflow's span API writes span by span, and discards errors."""
    client = TracingClient(uri)
    root = spans[0]
    info = TraceInfo(
        trace_id=root.trace_id,
        trace_location=TraceLocation.from_experiment_id(experiment_id),
        request_time=root.start_time_ns // 10**6,
        execution_duration=((root.end_time_ns or root.start_time_ns) - root.start_time_ns) // 10**6,
        state=TraceState.ERROR if failed else TraceState.OK,
        request_preview=json.dumps(root.inputs, ensure_ascii=False)[:MAX_PREVIEW],
        response_preview=json.dumps(root.outputs, ensure_ascii=False)[:MAX_PREVIEW],
        trace_metadata={TraceMetadataKey.SOURCE_RUN: run_id, TRACE_SCHEMA_VERSION_KEY: str(TRACE_SCHEMA_VERSION)},
        tags={TraceTagKey.TRACE_NAME: root.name},
    )
    stored_info = client.start_trace(info)
    try:
        client.log_spans(experiment_id, spans)
    except NotImplementedError, MlflowNotImplementedException:  # this store keeps spans as an artifact
        client._upload_trace_data(stored_info, TraceData(spans))


def pinned(uri: str) -> str:
    """The version that an alias names now, as `models:/NAME/VERSION`."""
    version = _version(uri)
    return f"models:/{version.name}/{version.version}"


def registered_folder(uri: str) -> Path:
    """The files of `models:/NAME/VERSION` or `models:/NAME@ALIAS`."""
    source = _version(uri).source
    if source.startswith("file:"):
        return Path(url2pathname(urlparse(source).path))
    folder = home() / "models" / hashlib.sha256(f"{tracking_uri()} {source}".encode()).hexdigest()[:16]
    with FileLock(home() / "models.lock"), _in_registry(uri):  # replicas ask at the same time
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=home()) as scratch, atomically(folder) as draft:
                fetched = mlflow.artifacts.download_artifacts(source, dst_path=scratch, tracking_uri=tracking_uri())
                shutil.move(fetched, draft)
    return folder


def _version(uri: str) -> Any:
    if not (parts := re.fullmatch(r"models:/([^/@]+)([/@])([\w-]+)", uri)):
        raise InputError(f"{uri} must read models:/NAME/VERSION or models:/NAME@ALIAS")
    name, mark, label = parts.groups()
    with _in_registry(uri):
        client = _client(tracking_uri())
        return (client.get_model_version if mark == "/" else client.get_model_version_by_alias)(name, label)


@contextmanager
def _in_registry(uri: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"{uri} is not in the MLflow registry: {error.message}") from error


def safe_name(name: str) -> str:
    """A name that MLflow takes. A changed one ends in a digest, so that distinct names stay distinct."""
    if re.fullmatch(r"\w[\w .-]*(/\w[\w .-]*)*", name, re.ASCII) and len(name) <= 250:
        return name
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:240] + "_" + hashlib.sha256(name.encode()).hexdigest()[:8]


@functools.cache
def code_version() -> dict[str, str]:
    tags = {"farseek.version": importlib.metadata.version("farseek")}
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        command = "git describe --always --dirty --abbrev=40 --exclude='*'"
        commit = subprocess.run(command, shell=True, cwd=checkout, capture_output=True, text=True)
        tags["mlflow.source.git.commit"] = commit.stdout.strip()
    return tags
