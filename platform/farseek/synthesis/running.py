"""Planning a pipeline and running its items, and the records from which a later run takes their results."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from farseek.files import read_record, write_record
from farseek.synthesis.pipeline import FAULT, MARK, MODEL_FAILED, RETRIED, Dropped, Item, Made, Pipeline
from farseek.tasks.splits import Split, Splitter

VERSION = 2  # version 1 has no fingerprint or dependencies
# Directories in `done` of empty files, by item key.
RUNNING = "running"
FAILED = "failed"
MIGRATED = "migrated"
_MADE = TypeAdapter(Made)


def plan_items(pipeline: Pipeline[Any], known_splits: dict[str, Split], unusable: Made) -> list[Item[Any]]:
    """Return the pipeline's distinct items, and store what its workers read: the key scheme and the splits."""
    pipeline.save_key_scheme()
    splitter = Splitter(pipeline.settings.holdout, pipeline.settings.seed, known_splits)
    items: dict[str, Item[Any]] = {}
    for item in pipeline.plan(splitter, unusable):
        if item.key in items:
            unusable.drop("duplicate", f"it repeats {items[item.key].source}", item.source)
        else:
            items[item.key] = item
    splitter.save(pipeline.shop.folder)
    return list(items.values())


async def run_item(pipeline: Pipeline[Any], item: Item[Any], done: Path) -> Made:
    made = await make_item(pipeline, item, done)
    save_result(made, done)
    return made


async def make_item(pipeline: Pipeline[Any], item: Item[Any], done: Path) -> Made:
    made = Made(item.source, item.key, fingerprint=item.fingerprint, dependencies=list(item.dependencies))
    flag = done / RUNNING / item.key
    MARK.set(functools.partial(_flagged, flag))
    with made.row():
        if flag.exists():
            raise Dropped(FAULT, "it crashed its worker, or used up its memory")
        # The files that an outdated record names are about to be overwritten.
        get_record_path(done, item.key).unlink(missing_ok=True)
        await pipeline.make(item, made)
    return made


def save_result(made: Made, done: Path) -> None:
    """Store nothing but a verdict, so that the next run tries any other row again."""
    if any(drop.filter == MODEL_FAILED for drop in made.drops):
        _touch(done / FAILED / made.key)
    elif not any(drop.filter in RETRIED for drop in made.drops):
        write_record(get_record_path(done, made.key), VERSION, _MADE.dump_python(made))


def load_result(pipeline: Pipeline[Any], item: Item[Any], done: Path) -> Made | None:
    """Return the item's stored result, unless one of its inputs has changed since."""
    made = _read_result(get_record_path(done, item.key))
    if made and made.fingerprint == item.fingerprint and pipeline.available_dependencies.issuperset(made.dependencies):
        return made
    return None


def migrate_result(pipeline: Pipeline[Any], item: Item[Any], release_done: Path, done: Path) -> Made | None:
    """Return the result that farseek 0.1.0 stored, unless today's inputs contradict it."""
    made = _read_result(get_record_path(release_done, item.key))
    # Without the marker, a later change of the inputs would bring the old result back.
    marker = done / MIGRATED / item.key
    if not made or marker.exists():
        return None
    migrated = None
    if pipeline.check_release_result(item, made):
        migrated = replace(made, fingerprint=item.fingerprint, is_verified=pipeline.release_key_covers_inputs)
        save_result(migrated, done)
    _touch(marker)
    return migrated


def get_record_path(done: Path, key: str) -> Path:
    return done / f"{key}.json"


def _read_result(path: Path) -> Made | None:
    if not path.exists():
        return None
    made = _MADE.validate_python(read_record(path, VERSION))
    files = (file for task in made.tasks for file in (*task.images, *task.audio, task.trajectory) if file)
    return made if all("://" in file or Path(file).exists() for file in files) else None  # `out` may have moved


def _touch(flag: Path) -> None:
    flag.parent.mkdir(parents=True, exist_ok=True)
    flag.touch()


@contextmanager
def _flagged(flag: Path) -> Iterator[None]:
    _touch(flag)
    try:
        yield
    finally:
        flag.unlink(missing_ok=True)
