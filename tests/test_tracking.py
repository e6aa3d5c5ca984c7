import logging
import os
import threading
import time

import mlflow
import pytest
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from farseek.errors import InputError
from farseek.tracking import Run, registered_folder
from farseek.utils import outbox
from processes import background, free_port, wait_for

STEPS = [{"name": "model", "text": "Zooming in.", "time": (10.0, 11.0)}, {"name": "zoom_in", "time": (11.0, 12.5)}]


def search_traces(run):
    return run.client.search_traces(locations=[run.experiment_id], run_id=run.id)


def test_awkward_metric_names_all_arrive_and_stay_distinct():
    names = ["pass@1", "pass(1", "pass_1", "a//b", "../up", "/root", "é", "è", "x" * 300, "x" * 301, "reward/in_loop"]
    with Run("names", "names").active() as run:
        run.log_metrics({name: float(index) for index, name in enumerate(names)})
    stored = run.client.get_run(run.id).data.metrics
    assert sorted(stored.values()) == list(range(len(names))) and stored["reward/in_loop"] == 10


def test_the_same_key_continues_the_same_run_even_with_another_number_of_learners():
    with pytest.raises(RuntimeError), Run("recipe", "again").active() as parent, parent.child("sft").active() as first:
        first.log_settings({"learners": 1, "lora": {"rank": 4}})
        raise RuntimeError
    assert first.client.get_run(first.id).info.status == "FAILED"
    with Run("recipe", "again").active() as parent, parent.child("sft").active() as second:
        second.log_settings({"learners": 2, "lora": {"rank": 4}})
    stored = second.client.get_run(first.id)
    assert (second.id, stored.info.status, stored.data.params["lora.rank"]) == (first.id, "FINISHED", "4")
    assert stored.data.tags["mlflow.parentRunId"] == parent.id


def test_each_registered_version_keeps_its_files_and_the_last_is_champion(tmp_path):
    for number in 1, 2:
        (tmp_path / "config.json").write_text(str(number))
        with Run("register", f"register-{number}").active() as run:
            assert run.register(tmp_path, "twice", {}) == f"models:/twice/{number}"
    assert (registered_folder("models:/twice/1") / "config.json").read_text() == "1"
    assert (registered_folder("models:/twice@champion") / "config.json").read_text() == "2"
    for unknown in "models:/twice@nobody", "models:/never/1", "models:/twice":
        with pytest.raises(InputError, match=unknown):
            registered_folder(unknown)


def test_work_goes_on_while_the_server_is_down_and_its_metrics_arrive_later(tmp_path, monkeypatch):
    port = free_port()
    server = ["mlflow", "server", "--workers", "1", "--port", port, "--backend-store-uri", f"sqlite:///{tmp_path}/db"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url := f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.2)
    warnings = []
    monkeypatch.setattr(outbox.log, "warning", lambda message, *_: warnings.append(message))
    run = Run("outage", "outage")
    for step in 1, 2:  # down before the run begins, and down again in the middle
        run.log_episode(f"episode-{step}", {}, {}, STEPS, False)
        run.log_metrics({"loss": 1 / step}, step)
        wait_for(lambda step=step: sum("is unreachable" in warning for warning in warnings) == step, 30)
        with background(server, tmp_path / "server.log", cwd=tmp_path, env=environment):
            assert run.outbox.flush()
            (model := tmp_path / f"model-{step}").mkdir()
            (model / "config.json").write_text(str(step))
            uri = run.register(model, "remote", {})
            assert registered_folder(uri) == registered_folder(uri)
            assert (registered_folder(uri) / "config.json").read_text() == str(step)
            assert [len(trace.data.spans) for trace in search_traces(run)] == [3] * step
            history = mlflow.MlflowClient(url).get_metric_history(run.id, "loss")
    assert [(metric.step, metric.value) for metric in history] == [(1, 1), (2, 0.5)]


def test_a_permanent_error_is_reported_once_and_later_records_arrive(tmp_path, monkeypatch, caplog):
    def reject_artifact(*_):
        raise PermissionError("the artifact directory is read-only")

    monkeypatch.setattr(mlflow.MlflowClient, "log_artifact", reject_artifact)
    (tmp_path / "report.html").touch()
    run = Run("permanent", "permanent")
    run.log_file(tmp_path / "report.html")
    run.log_file(tmp_path / "report.html")
    run.log_metrics({"accuracy": 0.5})
    assert run.outbox.flush()
    assert run.client.get_run(run.id).data.metrics == {"accuracy": 0.5}
    (message,) = (record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
    assert "did not store a file" in message and "read-only" in message


def test_a_trace_logged_during_an_outage_arrives_once_and_complete(monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.01)
    log_spans = SqlAlchemyStore.log_spans
    start_trace = SqlAlchemyStore.start_trace

    def fail_at_first(method):
        failures = [MlflowException("down", TEMPORARILY_UNAVAILABLE)] * 5

        def call(*args, **kwargs):
            if failures:
                raise failures.pop()
            return method(*args, **kwargs)

        return call

    monkeypatch.setattr(SqlAlchemyStore, "log_spans", fail_at_first(log_spans))
    monkeypatch.setattr(SqlAlchemyStore, "start_trace", fail_at_first(start_trace))
    with Run("trace-outage", "trace-outage").active() as run:
        run.log_episode("task-1", {"question": "Where?"}, {"answer": "Zürich"}, STEPS, True)
    (trace,) = search_traces(run)
    root, reply, _ = trace.data.spans
    assert (root.name, root.inputs, root.outputs) == ("task-1", {"question": "Where?"}, {"answer": "Zürich"})
    assert (reply.span_type, reply.parent_id, reply.outputs) == ("LLM", root.span_id, {"text": "Zooming in."})
    assert (trace.info.state, trace.info.execution_duration) == ("ERROR", 2500)


def test_a_rejected_trace_is_not_confirmed(monkeypatch):
    delivered = []
    with Run("rejected", "rejected").active() as run:
        run.log_episode("accepted", {}, {}, STEPS, False, lambda: delivered.append("accepted"))
        run.outbox.flush()
        monkeypatch.setattr(SqlAlchemyStore, "log_spans", lambda *_, **__: 1 / 0)
        run.log_episode("rejected", {}, {}, STEPS, False, lambda: delivered.append("rejected"))
    assert delivered == ["accepted"]


def test_metrics_overtake_queued_traces_and_the_flush_shows_progress(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "farseek")
    monkeypatch.setattr(outbox, "PROGRESS_SECONDS", 0.01)
    start_trace = SqlAlchemyStore.start_trace
    all_queued = threading.Event()
    metrics_at_trace = []

    def record_metrics(store, *args, **kwargs):
        all_queued.wait(30)
        time.sleep(0.05)
        metrics_at_trace.append(store.get_run(run.id).data.metrics)
        return start_trace(store, *args, **kwargs)

    monkeypatch.setattr(SqlAlchemyStore, "start_trace", record_metrics)
    with Run("priority", "priority").active() as run:
        for index in range(3):
            run.log_episode(str(index), {}, {}, STEPS, False)
        run.log_metrics({"accuracy": 1.0})
        all_queued.set()
    assert metrics_at_trace[1:] == [{"accuracy": 1.0}] * 2  # the first trace may already be in flight
    assert "Sending records to MLflow: " in caplog.text


def test_a_dataset_is_recorded_once_with_its_source_and_context(tmp_path):
    for _ in range(2):
        with Run("datasets", "datasets").active() as run:
            run.log_dataset("test_tasks", str(tmp_path), "ab" * 32, "evaluation")
    (logged,) = run.client.get_run(run.id).inputs.dataset_inputs
    assert (logged.dataset.name, logged.dataset.digest, logged.tags[0].value) == ("test_tasks", "ab" * 18, "evaluation")
    assert mlflow.data.get_source(logged).uri == str(tmp_path)
