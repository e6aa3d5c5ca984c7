"""What came of one trial of one task, and the folder that keeps an evaluation's results."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from farseek import storage
from farseek.errors import InputError
from farseek.files import read_record, write_record
from farseek.types import Stop

VERSION = 2
Scoring = Literal["answers", "boxes"]


@dataclass
class Result:
    id: str
    trial: int
    cluster: str  # its first picture or clip, or else the task itself
    category: str | None = None
    absent: bool = False  # the region is not there
    score: float = 0.0  # 1 for a correct answer or a correct "not found"; else the IoU
    thorough: bool | None = None  # correct, and its reasoning meets the task's checklist
    error: str | None = None  # of the infrastructure, so the episode is retried
    ungraded: bool = False  # the episode ended, and only a judge failed
    stop: str | None = None
    turns: int = 0
    calls: dict[str, int] = field(default_factory=dict)
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0
    episode: dict[str, Any] | None = None  # see views.py; None for an encrypted task
    task_hash: str | None = None  # of the task's content; None in format version 1
    failure: str | None = None  # why the scored search gave no valid answer: the model's fault, so never retried
    searches: int = 0  # 1 for a scored searcher; for a reasoner, its calls of the searcher
    failed_searches: int = 0
    judge_verdict: bool | None = None  # None if no judge was asked
    unverified: list[str] = field(default_factory=list)  # the inputs that may have changed since the episode ran
    has_training_image: bool | None = None  # None if the model's training images are unknown

    @property
    def correct(self) -> bool:
        return self.score >= 0.5


_RESULT = TypeAdapter(Result)


class Results:
    """An episode is stored under its task's id and content hash, so an edited task never reuses or overwrites it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._index_path = folder / "results/index.json"

    def get(self, task_id: str, trial: int, task_hash: str | None) -> Result | None:
        path = self._get_path(task_id, trial, task_hash)
        return _read_result(path) if path.exists() else None

    def put(self, result: Result) -> None:
        write_record(self._get_result_path(result), VERSION, _RESULT.dump_python(result))

    def update(self, stored: Result, updated: Result) -> None:
        """Store `updated` in place of `stored`. Its trace is sent again only if its score has changed."""
        keeps_trace = self.is_traced(stored) and stored.score == updated.score
        self.put(updated)
        if keeps_trace:
            self.mark_traced(updated)
        if stored.task_hash != updated.task_hash:
            storage.unlink(self._get_result_path(stored))
            storage.unlink(self._get_trace_marker(stored))

    def read_all(self) -> Iterator[Result]:
        return map(_read_result, self.folder.glob("results/*-*.json"))

    def is_traced(self, result: Result) -> bool:
        marker = self._get_trace_marker(result)
        return marker.exists() and marker.stat().st_mtime_ns >= self._get_result_path(result).stat().st_mtime_ns

    def mark_traced(self, result: Result) -> None:
        self._get_trace_marker(result).touch()

    def finish(self, scoring: Scoring, results: Sequence[Result]) -> None:
        """Record which of the stored results make up the evaluation."""
        trials = 1 + max(result.trial for result in results)
        task_hashes = {result.id: result.task_hash for result in results}
        write_record(self._index_path, VERSION, {"scoring": scoring, "trials": trials, "task_hashes": task_hashes})

    def read_task_hashes(self) -> dict[str, str]:
        """The content hash of each task of the last finished evaluation, by id. Format version 1 has none."""
        index = read_record(self._index_path, VERSION) if self._index_path.exists() else {}
        return dict(index.get("task_hashes", {}))

    def finished(self) -> tuple[Scoring, dict[str, str], list[Result]]:
        """The scoring, each task's digest by id, and the results. A version 1 digest covers media by name and size."""
        unfinished = InputError(f"{self.folder} holds no finished evaluation")
        if not self._index_path.exists():
            raise unfinished
        index = read_record(self._index_path, VERSION)
        task_hashes = index.get("task_hashes", {})
        digests = task_hashes or index["tasks"]
        results = []
        for task_id, trial in itertools.product(digests, range(index["trials"])):
            result = self.get(task_id, trial, task_hashes.get(task_id))
            if not result:  # its migration was interrupted
                raise unfinished
            results.append(add_search_failure(result) if index["scoring"] == "boxes" else result)
        return index["scoring"], digests, results

    def _get_trace_marker(self, result: Result) -> Path:
        return self._get_result_path(result).with_suffix(".traced")

    def _get_result_path(self, result: Result) -> Path:
        return self._get_path(result.id, result.trial, result.task_hash)

    def _get_path(self, task_id: str, trial: int, task_hash: str | None) -> Path:
        key = hashlib.sha256(f"{task_hash or ''}{task_id}".encode()).hexdigest()[:20]
        return self.folder / "results" / f"{key}-{trial}.json"


def _read_result(path: Path) -> Result:
    return _RESULT.validate_python(read_record(path, VERSION))


def add_search_failure(result: Result) -> Result:
    """Migrate a searcher's version 1 result, which showed a search without a valid answer as "not found"."""
    if result.task_hash or result.error:
        return result
    if result.stop in (None, Stop.ANSWERED):
        return replace(result, searches=1)
    failure = f"the searcher gave no valid answer ({result.stop})"
    episode = result.episode and result.episode | {"answer": None}
    return replace(result, searches=1, failed_searches=1, failure=failure, episode=episode)
