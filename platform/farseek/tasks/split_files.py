"""Which file of a `farseek data` output directory a task setting refers to."""

import os
from pathlib import Path

HELD_OUT_FILES = {"dev_tasks": "dev.parquet", "test_tasks": "test.parquet"}


def resolve_split_file(source: str, key: str) -> str:
    """Return the held-out file for the setting `key` if `source` is a directory that has one, otherwise `source`."""
    if key not in HELD_OUT_FILES:
        return source
    path = Path(os.path.expanduser(source), HELD_OUT_FILES[key])  # noqa: PTH111  (Path's raises on an unknown user)
    return str(path) if path.is_file() else source
