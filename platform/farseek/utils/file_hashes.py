"""SHA-256 digests of files. An unchanged file is read once, over all processes that share FARSEEK_HOME."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farseek.errors import InputError
from farseek.utils.file_cache import FileCache, FileState, stat_file, wait_for_next_tick

CACHE_KIND = "sha256"
READER_THREADS = 8
PROGRESS_INTERVAL_SECONDS = 10

log = logging.getLogger(__name__)


def hash_files(paths: Iterable[str | Path]) -> list[str]:
    """Return the hex digest of each file's bytes. The first unreadable file raises InputError."""
    digests = []
    for result in try_hash_files(paths):
        if isinstance(result, InputError):
            raise result
        digests.append(result)
    return digests


def try_hash_files(paths: Iterable[str | Path]) -> list[str | InputError]:
    """Like `hash_files`, but return the error in place of each unreadable file's digest."""
    names = [str(path) for path in paths]
    results: dict[str, str | InputError] = {}
    uncached: dict[str, FileState] = {}
    with FileCache(CACHE_KIND) as cache:
        for name in dict.fromkeys(names):
            try:
                state = stat_file(name)
            except (OSError, ValueError) as error:
                results[name] = _describe_error(name, error)
                continue
            if digest := cache.get(state):
                results[name] = digest
            else:
                uncached[name] = state
        results |= _read_digests(uncached, cache)
    return [results[name] for name in names]


def find_hashed_files(matches_digest: Callable[[str], bool]) -> list[str]:
    """Return the paths that had a matching digest when they were last hashed. The files may have changed since."""
    with FileCache(CACHE_KIND) as cache:
        return [path for path, digest in cache.read_all() if matches_digest(digest)]


def _read_digests(states: dict[str, FileState], cache: FileCache) -> dict[str, str | InputError]:
    results: dict[str, str | InputError] = {}
    last_log_time = time.monotonic()
    with ThreadPoolExecutor(READER_THREADS) as pool:
        digests = pool.map(_read_digest, states.values(), buffersize=4 * READER_THREADS)
        for (name, state), digest in zip(states.items(), digests, strict=True):
            results[name] = digest
            if isinstance(digest, str):
                cache.put(state, digest)
            if time.monotonic() - last_log_time > PROGRESS_INTERVAL_SECONDS:
                log.info("Hashed %d of %d new or changed files", len(results), len(states))
                last_log_time = time.monotonic()
    return results


def _read_digest(state: FileState) -> str | InputError:
    wait_for_next_tick(state)
    try:
        with Path(state.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return _describe_error(state.path, error)


def _describe_error(path: str, error: Exception) -> InputError:
    return InputError(f"{path}: {getattr(error, 'strerror', None) or error}")
