"""From a file or a hub dataset to checked tasks."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from farseek.errors import InputError
from farseek.tasks.annotations.conversion import convert_to_tasks
from farseek.tasks.annotations.discovery import EXPORT_SUFFIXES, read_export
from farseek.tasks.formats import READERS, Rows, dataset_rows
from farseek.tasks.media import SIZE_CACHE, Media
from farseek.tasks.named import BENCHMARKS, benchmark_rows
from farseek.tasks.notices import Notices
from farseek.tasks.rows import RowConverter
from farseek.types import Task
from farseek.utils.file_cache import FileCache

HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*(:[\w.]+)?")
FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")  # unlike the end of "owner/maps-v1.5"

log = logging.getLogger(__name__)


class LoadedTasks(NamedTuple):
    tasks: list[Task]
    notices: list[str]  # the columns and rows that were ignored or changed


def read_tasks(source: str, check_media: bool = True) -> list[Task]:
    """Read a task file, an annotation export, a benchmark by name, a dataset's directory or `owner/name`.

    A source with splits may end in `:split`. Whatever is ignored or changed is logged as a warning. The first fault
    raises an InputError that names the file, the row and the column.
    """
    tasks, notices = load_tasks(source, check_media)
    for notice in notices:
        log.warning("%s: %s", source, notice)
    return tasks


def load_tasks(source: str, check_media: bool = True) -> LoadedTasks:
    """As `read_tasks`, but the notices are returned and not logged."""
    notices = Notices()
    try:
        with FileCache(SIZE_CACHE) as size_cache:
            tasks = _read_source(str(source), check_media, notices, size_cache)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from error
    if not tasks:
        raise InputError("; ".join([f"{source} holds no tasks", *notices.format_lines()]))
    return LoadedTasks(tasks, notices.format_lines())


def _read_source(source: str, check_media: bool, notices: Notices, size_cache: FileCache) -> list[Task]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (Path's own raises on an unknown user)
    split = None
    if not path.exists():
        name, _, split = str(path).partition(":")
        path = Path(name)
    if source and not split and (path / "tasks.parquet").is_file():  # what `farseek data` writes
        path /= "tasks.parquet"
    images = read_export(path, split, notices, size_cache) if source and path.exists() else None
    if images is not None:
        try:
            return convert_to_tasks(images, Media(None, check_media, size_cache), notices)  # its paths are absolute
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    is_benchmark = source.lower() in BENCHMARKS and not path.exists()
    rows, directory = (
        benchmark_rows(source.lower(), notices) if is_benchmark else _open_rows(source, path, split, notices)
    )
    return RowConverter(source, Media(directory, check_media, size_cache), notices, is_benchmark).convert(rows)


def _open_rows(source: str, path: Path, split: str | None, notices: Notices) -> tuple[Rows, Path | None]:
    """A source's rows, and the directory that its media paths start from."""
    if path.is_file() and not split:
        if path.suffix.lower() not in READERS:
            raise InputError(
                f"{source}: a task file's name must end in one of {', '.join([*READERS, *EXPORT_SUFFIXES])}"
            )
        return READERS[path.suffix.lower()](path, notices=notices), path.parent
    if source and path.is_dir():
        return dataset_rows(str(path.resolve()), split or None), path
    # A mistyped path must not become a download.
    if not HUB_NAME.fullmatch(source) or FILE_SUFFIX.search(str(path)) or path.parent.is_dir():
        raise InputError(f"{source}: no such file")
    return dataset_rows(str(path), split or None), None
