"""Running native code, such as an image decoder, where a crash does not end the caller's process."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import loky

MAX_WORKERS = 8  # each may hold a decoded image
BATCH_SIZE = 512  # the calls that are repeated one by one after a crash
CHUNK_SIZE = 8
PARENT_POLL_SECONDS = 0.5


def map_in_subprocesses[T, R](function: Callable[[T], R], arguments: Sequence[T]) -> Iterator[R | None]:
    """Yield `function(argument)` for each argument in order, or None where the call killed its process.

    Workers are reused, so `function` must not depend on the environment or the working directory.
    """
    for batch in itertools.batched(arguments, BATCH_SIZE, strict=False):
        try:
            results: list[R | None] = list(_get_executor().map(function, batch, chunksize=CHUNK_SIZE))
        except loky.BrokenProcessPool:
            results = [_call_alone(function, argument) for argument in batch]
        yield from results


def call_in_new_process[R](function: Callable[[], R]) -> R | None:
    """Return `function()`, or None if the call killed its process. The process has the caller's environment."""
    try:
        with loky.ProcessPoolExecutor(1, initializer=_exit_with_parent, initargs=(os.getpid(),)) as executor:
            result: R = executor.submit(function).result()
    except loky.BrokenProcessPool:
        return None
    return result


def _call_alone[T, R](function: Callable[[T], R], argument: T) -> R | None:
    try:
        result: R = _get_executor().submit(function, argument).result()
    except loky.BrokenProcessPool:
        return None
    return result


def _get_executor() -> loky.ProcessPoolExecutor:
    """Unlike multiprocessing, loky does not import the caller's script again. It replaces a broken executor."""
    worker_count = min(loky.cpu_count(), MAX_WORKERS)
    return loky.get_reusable_executor(worker_count, initializer=_exit_with_parent, initargs=(os.getpid(),))


def _exit_with_parent(parent_pid: int) -> None:
    """After the parent gets SIGKILL, a loky worker would finish its call and then wait forever for the next."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
