"""What an evaluation leaves: its summary, report and picture, and the same in MLflow with a trace for each episode."""

import functools
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from farseek.assets.media import add_media
from farseek.assets.store import open_store
from farseek.config.loading import dotted
from farseek.config.settings import Settings, listed
from farseek.errors import InputError
from farseek.evaluation.pictures import Finding, contact_sheet, spread
from farseek.evaluation.report import write_report
from farseek.evaluation.results import Result, Results
from farseek.files import atomically, write_record
from farseek.stages.job import Job
from farseek.tasks.split_files import resolve_split_file
from farseek.tracking import Run
from farseek.types import Box, Task

VERSION = 1

log = logging.getLogger(__name__)


def subject_of(settings: Settings) -> str:
    return (settings.reasoner.model if settings.eval.scores == "answers" else settings.model) or "searcher"


def publish(
    job: Job,
    settings: Settings,
    tasks: Sequence[Task],
    results: Sequence[Result],
    summary: dict[str, Any],
    folder: Path,
    label: str | None,
) -> None:
    """`label` tells the model from the others of a recipe."""
    scoring = settings.eval.scores
    assert scoring
    _log_metrics(job, summary, results, f"/{label}" if label else "")  # first, since the report takes a while
    Results(folder).finish(scoring, results)
    write_record(folder / "summary.json", VERSION, summary)
    with atomically(folder / "results.jsonl") as draft:
        draft.write_text("".join(json.dumps(_line(result)) + "\n" for result in results))
    sources = [Path(resolve_split_file(source, "test_tasks")).name for source in listed(settings.test_tasks)]
    title = f"{label or subject_of(settings)} on {', '.join(sources)}"
    write_report(folder / "report.html", title, summary, results, folder / "pictures")
    if scoring == "boxes" and (searches := [result for result in results if result.episode]):
        _write_contact_sheet(folder / "boxes.png", spread(searches), tasks)
    for name in "summary.json", "results.jsonl", "report.html", "boxes.png":
        job.run.log_file(folder / name, label)


def _log_metrics(job: Job, summary: dict[str, Any], results: Sequence[Result], suffix: str) -> None:
    metrics = {"seconds": fmean(result.seconds for result in results)}
    for name, value in dotted(summary).items():
        if name.endswith("_interval") and value:
            metrics |= {f"{name}.low": value[0], f"{name}.high": value[1]}
        elif isinstance(value, int | float):
            metrics[name] = float(value) if isinstance(value, bool) else value
    job.record({name + suffix: value for name, value in metrics.items()})
    job.run.log_series(f"accuracy_within_turns{suffix}", summary["accuracy_within_turns"])


def trace(run: Run, label: str, kept: Results, result: Result) -> None:
    episode = result.episode or {"steps": []}
    inputs = {"id": result.id, "model": label}
    inputs |= {key: episode[key] for key in ("question", "accepted") if key in episode}
    mark_traced = functools.partial(kept.mark_traced, result)
    run.log_episode(result.id, inputs, _line(result), episode["steps"], bool(result.error), mark_traced)


def _line(result: Result) -> dict[str, Any]:
    hidden = ("episode", "cluster", "ungraded", "task_hash")
    fields = {name: value for name, value in vars(result).items() if name not in hidden}
    return {"correct": result.correct, "answer": (result.episode or {}).get("answer"), **fields}


def _write_contact_sheet(path: Path, results: Sequence[Result], tasks: Sequence[Task]) -> None:
    store = open_store()
    images = {task.id: task.images[0] for task in tasks}
    findings = []
    for result in results:
        finding = _finding(result)
        if not store.has(finding.image):  # `farseek clean` removed it, or another machine ran the episode
            with suppress(InputError):
                add_media(store, images[result.id])
        if store.has(finding.image):
            findings.append(finding)
        else:
            log.warning("%s omits task %s, whose image is no longer available", path.name, result.id)
    if findings:
        contact_sheet(store, findings).save(path)


def _finding(result: Result) -> Finding:
    episode = result.episode
    assert episode
    picture = episode["pictures"][0]
    boxes = {
        kind: [Box(*own["box"]) for own in picture["boxes"] if own["kind"] == kind]
        for kind in ("answer", "truth", "zoom")
    }
    answer, truth = (next(iter(boxes[kind]), None) for kind in ("answer", "truth"))
    caption = f"[no valid answer: {result.stop}] {episode['question']}" if result.failure else episode["question"]
    return Finding(picture["id"], caption, answer, truth, boxes["zoom"])
