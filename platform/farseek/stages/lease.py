"""One writer for a folder on S3, where nothing locks: a holder keeps changing its file, and a dead one stops."""

import itertools
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from farseek import storage
from farseek.errors import FarseekError

BEAT_SECONDS = 3
DEAD_AFTER_BEATS = 10
FREE = b"free"

log = logging.getLogger(__name__)


@contextmanager
def leased(folder: Path) -> Iterator[threading.Event]:
    """Raises FileExistsError if another process holds it. The event is set if another takes it over."""
    earlier = sorted(storage.listing(folder))
    if earlier and _is_held(folder / earlier[-1]):
        raise FileExistsError
    own, ended, lost = folder / f"{len(earlier):06}", threading.Event(), threading.Event()
    storage.write(own, b"0", replace=False)  # of two that found it free, one comes first

    def beat() -> None:
        for count in itertools.count(1):
            if ended.wait(BEAT_SECONDS):
                return
            with suppress(FarseekError):  # S3 may come back before the run needs it
                if max(storage.listing(folder), default="") > own.name:
                    log.error("Another farseek has taken over this run, which could not be heard from")
                    lost.set()
                    return os.kill(os.getpid(), signal.SIGTERM)  # which ends a run as Ctrl-C does
                storage.write(own, str(count).encode())

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield lost
    finally:
        ended.set()
        heart.join()
        with suppress(FarseekError):
            storage.write(own, FREE)


def _is_held(path: Path) -> bool:
    """No two clocks are compared."""
    if (first := storage.read(path)) == FREE:
        return False
    log.info("Seeing whether the last farseek that wrote here is still running")
    for _ in range(DEAD_AFTER_BEATS):
        time.sleep(BEAT_SECONDS)
        if (now := storage.read(path)) != first:
            return now != FREE
    return False
