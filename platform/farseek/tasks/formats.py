"""From a file or a dataset to numbered rows of raw values."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from farseek.errors import InputError
from farseek.files import check_version
from farseek.tasks.notices import Notices
from farseek.tasks.tables import describes_rows, table_rows
from farseek.tasks.text_files import read_text

Rows = Iterator[tuple[int, Any]]

VERSION = 1
VERSION_KEY = b"farseek.tasks.version"  # in a Parquet file's schema metadata
BATCH = 64  # few, since rows may hold whole images
BATCH_BYTES = 2**24
READ_BUFFER_BYTES = 2**20
NOT_SPACE = re.compile(r"\S")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def json_rows(path: Path, *, notices: Notices | None = None) -> Rows:
    """Objects one after another, numbered by line; or a list of them, numbered by position."""
    text = read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=_build_object)
    line, counted, end = 1, 0, 0
    while found := NOT_SPACE.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except RecursionError:
            raise InputError(f"{path}, row {line}: the JSON is nested too deeply") from None
        except ValueError as error:
            raise InputError(f"{path}, row {line}: what starts here is not valid JSON: {error}") from None
        except InputError as error:
            raise InputError(f"{path}, row {line}, {error}") from None
        whole_file = not NOT_SPACE.search(text, end) and not text[:counted].strip()
        if whole_file and isinstance(items := _unwrap_rows(value, notices or Notices()), list):
            yield from enumerate(items, 1)
        else:
            yield line, value


def parquet_rows(path: Path, *, notices: Notices | None = None) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=READ_BUFFER_BYTES) as file:
            check_version(path, int((file.schema_arrow.metadata or {}).get(VERSION_KEY, VERSION)), VERSION)
            yield from enumerate(_iterate_parquet(file), 1)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def arrow_rows(path: Path, *, notices: Notices | None = None) -> Rows:
    """What `datasets` saves to disk."""
    import pyarrow as pa

    try:
        with pa.ipc.open_stream(pa.memory_map(str(path))) as batches:
            rows = (row for batch in batches for row in _iterate_batch(batch))
            yield from enumerate(rows, 1)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Arrow: {error}") from error


def dataset_rows(name: str, split: str | None) -> Rows:
    """A split of a hub dataset or of a folder laid out as one, with its images left undecoded."""
    import datasets

    try:
        splits = datasets.load_dataset(name)
    except Exception as error:  # its errors share no base class
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(f"{name} is not a task file, and did not load as a dataset: {reason}") from error
    if split is None and len(splits) == 1:
        (split,) = splits
    if split not in splits:
        raise InputError(f"{name} has the splits {', '.join(splits)}: choose one, as in {name}:{min(splits)}")
    dataset = splits[split]
    labels = {key: kind.names for key, kind in dataset.features.items() if hasattr(kind, "names")}
    rows = (row for batch in dataset.with_format("arrow").iter(BATCH) for row in _iterate_batch(batch))
    for number, row in enumerate(rows, 1):
        # A class label is stored as its index, and a hidden one as -1.
        named = {key: None if row[key] in (None, -1) else names[row[key]] for key, names in labels.items()}
        yield number, row | named


READERS: dict[str, Callable[..., Rows]] = {
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": table_rows,
    ".tsv": table_rows,
    ".parquet": parquet_rows,
    ".arrow": arrow_rows,
}


def _count_batch_rows(row_count: int, byte_count: int) -> int:
    """How many rows of average size fit in BATCH_BYTES, from 1 to BATCH."""
    return min(max(BATCH_BYTES * row_count // max(byte_count, 1), 1), BATCH)


def _iterate_parquet(file: Any) -> Iterator[dict[str, Any]]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        batch_size = _count_batch_rows(group.num_rows, group.total_byte_size)
        for batch in file.iter_batches(batch_size, row_groups=[index], use_threads=False):
            yield from _iterate_batch(batch)


def _iterate_batch(batch: Any) -> Iterator[dict[str, Any]]:
    """The rows of an Arrow batch or table, copied to Python a few at a time."""
    step = _count_batch_rows(len(batch), batch.nbytes)
    for start in range(0, len(batch), step):
        yield from batch.slice(start, step).to_pylist()


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"{key}: is given twice")
    return result


def _unwrap_rows(document: object, notices: Notices) -> object:
    """The list in a document such as `{"version": 1, "data": [...]}`."""
    if not isinstance(document, dict) or "question" in document or {"images", "annotations"} <= document.keys():
        return document
    keys = [
        key
        for key, items in document.items()
        if isinstance(items, list) and items and isinstance(items[0], dict) and describes_rows(items[0])
    ]
    if len(keys) != 1 or keys == ["form"]:  # FUNSD's entities have a label and a box, but are no tasks
        return document
    for key in document:
        if key != keys[0]:
            notices.add("ignored keys beside the list of tasks", repr(key))
    return document[keys[0]]
