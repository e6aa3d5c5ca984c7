"""The time and memory of a command."""

import contextlib
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

FARSEEK = [sys.executable, "-m", "farseek"]


class Cost(NamedTuple):
    seconds: float
    bytes: int

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s {self.bytes / 1e9:5.2f} GB"


def memory_of(process: psutil.Process) -> int:
    """With all its descendants, and shared pages counted once."""
    with contextlib.suppress(psutil.Error):
        return sum(own.memory_full_info().pss for own in [process, *process.children(recursive=True)])
    return 0


def measure(command: list, **options) -> Cost:
    """Reading the memory takes time too, so it is read less often as the command goes on."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), **{"stdout": sys.stderr, **options})
    while process.poll() is None:
        peak = max(peak, memory_of(process))
        with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.wait(min(max((time.perf_counter() - started) / 20, 0.1), 2))
    if process.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - started, peak)
