"""Writing files so that a reader, or a run that resumes, never meets half of one."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from farseek.errors import InputError


def home() -> Path:
    """Where all commands keep assets, vision features and the MLflow store."""
    return Path(os.environ.get("FARSEEK_HOME") or "~/.farseek").expanduser().absolute()


@contextmanager
def atomically(path: Path, replace: bool = True) -> Iterator[Path]:
    """Yield a spare path for a file or folder, and rename it to `path` if the block succeeds.

    Without `replace`, a file that is already there stays, and FileExistsError is raised.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        draft.replace(path) if replace else path.hardlink_to(draft)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def is_vacant(path: Path) -> bool:
    """Whether a folder can be made at `path` without overwriting anything."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def refuse_url(path: Path) -> None:
    """As a path, `s3://bucket` would quietly become a local folder named `s3:`."""
    if path.parts and path.parts[0].endswith(":"):
        raise InputError(f"this command writes to a local folder, and not to {path.parts[0]}//…")


def make_folder(path: Path) -> None:
    """For a folder that the user names, so that a bad name fails before any work is done."""
    refuse_url(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be made: {error.strerror}") from error


def record_bytes(version: int, record: dict[str, Any]) -> bytes:
    return (json.dumps({"version": version, **record}, indent=2) + "\n").encode()


def write_record(path: Path, version: int, record: dict[str, Any]) -> None:
    with atomically(path) as draft:
        draft.write_bytes(record_bytes(version, record))


def read_record(path: Path, version: int, read: Callable[[Path], bytes] = Path.read_bytes) -> dict[str, Any]:
    """Read what `write_record` wrote, refusing a format newer than `version`."""
    try:
        record: dict[str, Any] = json.loads(read(path))
        check_version(path, record.pop("version"), version)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or farseek did not write it") from error
    return record


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format version {found}; this farseek reads up to {known}. Upgrade it.")
