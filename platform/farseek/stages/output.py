"""A run's output folder: claimed by one recipe and one process, with a record of the stages finished."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from farseek import storage
from farseek.config.loading import Recipe
from farseek.errors import FarseekError, InputError
from farseek.files import make_folder, read_record, write_record
from farseek.models.hub import LENT
from farseek.stages import resuming
from farseek.stages.job import Outcome
from farseek.stages.lease import leased
from farseek.stages.migration import migrate_record

VERSION = 2
RECORD, LOCK = "run.json", ".lock"
PAID = ".episodes"  # marks an evaluation that has some, and not only errors


class Output:
    """The record in run.json: each stage's entry (see `stages.reuse`), and each finished stage's outcome."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.out = recipe.out
        new_entries = {stage.name: {"kind": stage.kind} for stage in recipe.stages}
        self.record = self._stored() or {"id": uuid.uuid4().hex, "stages": new_entries, "finished": {}}
        self.id = str(self.record["id"])
        if storage.url_of(self.out):
            self._pull()
        if list(self.record["stages"]) != list(new_entries):
            raise self.build_conflict_error(f"the stages {', '.join(self.record['stages'])}")
        if "folder" not in self.record:  # an existing record is not rewritten until a stage is accepted
            self._store()

    def outcome(self, stage: str) -> Outcome | None:
        found = self.record["finished"].get(stage)
        return None if found is None else Outcome(**found)

    def has_work(self, stage: str) -> bool:
        """Whether the stage has finished, or has left a model, a checkpoint or episodes that a rerun would use."""
        if stage in self.record["finished"]:
            return True
        directory = self.recipe.folder(stage)
        has_files = any(any(directory.glob(pattern)) for pattern in ("model", ".trials/weight-*", PAID))
        return has_files or resuming.latest(directory) is not None

    def has_paid_calls(self, stage: str) -> bool:
        """Whether a pipeline has stored model replies. They are keyed by request, so its settings may still change."""
        return (self.recipe.folder(stage) / "calls").is_dir()

    def get_entry(self, stage: str) -> dict[str, Any]:
        return dict(self.record["stages"][stage])

    def set_entry(self, stage: str, entry: dict[str, Any], reopen: bool = False) -> None:
        """With `reopen`, the same write marks the stage as unfinished, so a stale outcome never has a new entry."""
        self.record["stages"][stage] = entry
        if reopen:
            self.record["finished"].pop(stage, None)
        self._store()

    def finish(self, stage: str, outcome: Outcome) -> None:
        """The checkpoints go only when the model is safe, and known to be."""
        folder = self.recipe.folder(stage)
        # Flushing every small file of a local pipeline would take minutes.
        storage.push(folder if storage.url_of(folder) else folder / "model", _travels)
        self.record["finished"][stage] = asdict(outcome)
        self._store()
        storage.remove(folder / resuming.CHECKPOINTS)

    def build_conflict_error(self, difference: str, remedy: str = "") -> InputError:
        advice = f"{remedy}, or choose another `out`" if remedy else "choose another `out`"
        return InputError(f"{storage.name_of(self.out)} belongs to a run with {difference}; {advice}")

    def _stored(self) -> dict[str, Any] | None:
        """With the paths in it as they now are, if the folder has moved."""
        if not storage.exists(self.out / RECORD):
            return None
        record = _parse_record(self.out / RECORD, storage.read(self.out / RECORD))
        was, now = (json.dumps(str(folder))[1:-1] for folder in (record.get("folder", self.out), self.out))
        moved = re.sub(f'(?<=[" ]){re.escape(was)}(?=[/"])', lambda _: now, json.dumps(record["finished"]))
        return record | {"finished": json.loads(moved)}

    def _store(self) -> None:
        self.record["folder"] = str(self.out)
        write_record(self.out / RECORD, VERSION, self.record)
        if storage.url_of(self.out):
            storage.write(self.out / RECORD, (self.out / RECORD).read_bytes())

    def _pull(self) -> None:
        if self.out.exists() and not self._is_local_copy_current():
            shutil.rmtree(self.out)
        # A model is whole on S3 only once its stage has finished.
        unfinished = self.record["stages"].keys() - self.record["finished"].keys()
        partial = {self.recipe.folder(stage) / "model" for stage in unfinished}
        storage.pull(self.out, lambda name: _travels(name) and (self.out / name).parent not in partial)

    def _is_local_copy_current(self) -> bool:
        """False for the copy of another run that had this URL, or of a stage that has since started differently."""
        path = self.out / RECORD
        if not path.exists():
            return False
        local = _parse_record(path, path.read_bytes())
        started = {name: entry for name, entry in local["stages"].items() if entry.keys() != {"kind"}}
        return local["id"] == self.id and all(self.record["stages"].get(name) == started[name] for name in started)


def _parse_record(path: Path, content: bytes) -> dict[str, Any]:
    record = read_record(path, VERSION, lambda _: content)
    if not {"id", "stages", "finished"} <= record.keys():
        raise InputError(f"{path} is damaged, or farseek did not write it")
    return migrate_record(record) if json.loads(content)["version"] == 1 else record


def _travels(name: str) -> bool:
    """Between S3 and the local copy. The learners reach the checkpoints themselves, and hidden files are scratch."""
    return not any(part == resuming.CHECKPOINTS or (part[0] == "." and part != PAID) for part in name.split("/"))


@contextmanager
def claim(recipe: Recipe) -> Iterator[Output]:
    out = recipe.out
    url, name = storage.url_of(out), storage.name_of(out)
    if url and not os.environ.get("FARSEEK_ASSETS"):
        raise InputError("`out` is on S3, so the pictures that it names must be too: set FARSEEK_ASSETS")
    if not storage.exists(out / RECORD):
        held = storage.listing(out) if url else (path.name for path in out.glob("*"))
        if out.is_file() or any(not own.startswith((LOCK, f".{RECORD}")) for own in held):
            raise InputError(f"{name} already holds other files; choose another `out`")
    with ExitStack() as holding:
        try:
            if url:
                lost = holding.enter_context(leased(out / LOCK))
            else:
                make_folder(out)
                holding.enter_context(FileLock(out / LOCK).acquire(blocking=False))
        except Timeout, FileExistsError:
            raise InputError(f"another farseek is writing to {name}") from None
        output = Output(recipe)
        try:
            yield output
        except BaseException:
            if url and not lost.is_set():
                with suppress(FarseekError):  # the episodes and calls that were paid for
                    storage.push(out, _travels)
            raise
        storage.remove(out / LENT)
