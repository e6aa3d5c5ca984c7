"""Values computed from files, cached in FARSEEK_HOME until a file's size, timestamps or inode change."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from farseek.files import home

DATABASE = "file-cache-1.db"  # a new format gets a new name: everything here can be recomputed
SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (
    kind TEXT, path BLOB, signature TEXT, value TEXT, PRIMARY KEY (kind, path)) WITHOUT ROWID;
"""
LOCK_TIMEOUT_SECONDS = 60
WRITE_BATCH_SIZE = 2000
# The longest interval in which two writes can get the same timestamp.
KERNEL_TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0  # on file systems that store whole seconds

log = logging.getLogger(__name__)


class FileState(NamedTuple):
    """`ctime_ns` reveals an edit that restores size and mtime, since no system call sets it."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @property
    def signature(self) -> str:
        return f"{self.size} {self.mtime_ns} {self.ctime_ns} {self.inode}"


def stat_file(path: str | Path) -> FileState:
    absolute_path = Path(path).absolute()
    status = absolute_path.stat()
    return FileState(str(absolute_path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def wait_for_next_tick(state: FileState) -> None:
    """Call before reading a file, so that any write after the read changes its ctime."""
    tick_seconds = KERNEL_TICK_SECONDS if state.ctime_ns % 10**9 else COARSE_TICK_SECONDS
    age_seconds = (time.time_ns() - state.ctime_ns) / 1e9
    if abs(age_seconds) < tick_seconds:
        time.sleep(tick_seconds - age_seconds)


class FileCache:
    """JSON values of one `kind`, by file. Use it as a context manager, from one thread.

    Processes share the database. If it is damaged or read-only, values are recomputed.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._pending: dict[bytes, tuple[str, str]] = {}
        self._connection: sqlite3.Connection | None = None
        try:
            home().mkdir(parents=True, exist_ok=True)
            # No write-ahead log: FARSEEK_HOME may be on NFS, where SQLite's shared memory does not work.
            self._connection = sqlite3.connect(home() / DATABASE, timeout=LOCK_TIMEOUT_SECONDS)
            self._connection.executescript(SCHEMA)
        except (sqlite3.Error, OSError) as error:
            self._disable(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()
        self._disconnect()

    def get_or_compute(self, path: str | Path, compute: Callable[[Path], Any]) -> Any:
        """Return `compute(path)`, which must not be None. A cached tuple is returned as a list."""
        state = stat_file(path)
        value = self.get(state)
        if value is None:
            wait_for_next_tick(state)
            value = compute(Path(path))
            self.put(state, value)
        return value

    def get(self, state: FileState) -> Any:
        """Return None unless a value was stored for exactly this state of the file."""
        key = os.fsencode(state.path)
        entry = self._pending.get(key)
        if entry is None and self._connection:
            query = "SELECT signature, value FROM entries WHERE kind = ? AND path = ?"
            try:
                entry = self._connection.execute(query, (self.kind, key)).fetchone()
            except sqlite3.Error as error:
                self._disable(error)
        return json.loads(entry[1]) if entry and entry[0] == state.signature else None

    def read_all(self) -> Iterator[tuple[str, Any]]:
        """Yield each stored path and value, also those of files that have since changed or been deleted."""
        self._flush()
        if not self._connection:
            return
        try:
            for path, value in self._connection.execute("SELECT path, value FROM entries WHERE kind = ?", (self.kind,)):
                yield os.fsdecode(path), json.loads(value)
        except sqlite3.Error as error:
            self._disable(error)

    def put(self, state: FileState, value: object) -> None:
        self._pending[os.fsencode(state.path)] = (state.signature, json.dumps(value))
        if len(self._pending) >= WRITE_BATCH_SIZE:
            self._flush()

    def _flush(self) -> None:
        rows = [(self.kind, key, *entry) for key, entry in self._pending.items()]
        self._pending.clear()
        if rows and self._connection:
            try:
                with self._connection:
                    self._connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
            except sqlite3.Error as error:
                self._disable(error)

    def _disable(self, error: Exception) -> None:
        log.warning("Files are read again, because %s is unusable (%s). It can be deleted.", home() / DATABASE, error)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
