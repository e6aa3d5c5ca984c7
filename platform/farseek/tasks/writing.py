"""Task files that `read_tasks` reads back unchanged."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farseek.assets.cleaning import pin
from farseek.assets.store import ID, open_store
from farseek.errors import InputError
from farseek.files import atomically
from farseek.tasks.formats import VERSION, VERSION_KEY
from farseek.types import Task


def as_record(task: Task) -> dict[str, Any]:
    """Every field of a task, ready for JSON."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in vars(task).items()
        if name != "secret"
    }


def write_tasks(tasks: Sequence[Task], path: Path) -> None:
    """Write Parquet or JSON Lines. Media under the file's folder get relative paths, so it can move.

    Media in the asset store are pinned, so that `farseek clean` keeps them.
    """
    write = {".parquet": _write_parquet, ".jsonl": _write_lines}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path}: tasks are written to a .parquet or a .jsonl file")
    folders = (f"{path.parent.resolve()}/", f"{path.parent.absolute()}/")  # they differ behind a link

    def relative(media: str) -> str:
        return next((media.removeprefix(folder) for folder in folders if media.startswith(folder)), media)

    records = [
        as_record(task)
        | {"images": [*map(relative, task.images)], "audio": [*map(relative, task.audio)]}
        | {"trajectory": task.trajectory and relative(task.trajectory)}
        for task in tasks
    ]
    try:
        with atomically(path) as draft:
            write(records, draft)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from error
    media_names = [Path(media).name for task in tasks for media in task.images + task.audio]
    asset_ids = list(filter(ID.fullmatch, media_names))
    if asset_ids:
        pin(open_store(), path, " ".join(asset_ids))


def _write_lines(records: list[dict[str, Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _write_parquet(records: list[dict[str, Any]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    text, texts = pa.string(), pa.list_(pa.string())
    columns = {
        "id": text,
        "question": text,
        "images": texts,
        "audio": texts,
        "options": texts,
        "answers": texts,
        "description": text,
        "box": pa.list_(pa.float64()),
        "category": text,
        "trajectory": text,
        "provenance": text,
        "checklist": texts,
    }
    pq.write_table(pa.Table.from_pylist(records, pa.schema(columns, {VERSION_KEY: str(VERSION)})), path)
