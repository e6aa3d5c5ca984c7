"""A process that kills what the driver started for a private Ray, also after the driver gets SIGKILL.

The kernel kills Ray's GCS and raylet with the driver, but not the raylet's children. Its agents then block while they
report to the dead GCS. They are orphans by that time, so the reaper records them while they are still descendants.
"""

import os
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

STARTUP_POLL_SECONDS = 0.05
RUNNING_POLL_SECONDS = 2.0
READY = b"r"
STARTED = b"s"
STOP = b"x"


class Reaper:
    """Tracks the processes that the caller starts between `__init__` and `end_startup`, and all their descendants.

    Only a program in `package_directory` counts, since the caller's other threads may start processes meanwhile.
    """

    def __init__(self, package_directory: Path) -> None:
        # In its own session, a signal to the driver's process group does not end it before it has done its work.
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(os.getpid()), f"{package_directory}{os.sep}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._wait_until_ready()

    def end_startup(self) -> None:
        """Children that the caller starts after this call are not tracked."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(STARTED)
        self._wait_until_ready()

    def kill_processes(self) -> None:
        """Kill the tracked processes that are still running, and end the reaper."""
        self._process.communicate(STOP)

    def _wait_until_ready(self) -> None:
        assert self._process.stdout
        self._process.stdout.read(len(READY))


def _list_children(process: psutil.Process) -> set[psutil.Process]:
    try:
        return set(process.children())
    except psutil.NoSuchProcess:
        return set()


def _has_argument_prefix(process: psutil.Process, prefix: str) -> bool:
    try:
        return any(argument.startswith(prefix) for argument in process.cmdline())
    except psutil.Error:
        return False


def _add_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """The running processes and their descendants. psutil compares creation times, so a reused pid never matches."""
    found: set[psutil.Process] = set()
    for process in sorted(processes, key=lambda process: process.pid):
        if process not in found and process.is_running():
            found.add(process)
            with suppress(psutil.NoSuchProcess):
                found.update(process.children(recursive=True))
    return found


def _read_command(timeout: float) -> bytes | None:
    """One byte from the driver: empty if it has died, None after `timeout` seconds."""
    readable, _, _ = select.select([sys.stdin], [], [], timeout)
    return os.read(sys.stdin.fileno(), 1) if readable else None


def _report_ready() -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), READY)


def watch_driver(driver: psutil.Process, path_prefix: str) -> None:
    unrelated = _list_children(driver)  # includes this process
    tracked: set[psutil.Process] = set()
    is_starting = True
    _report_ready()
    while True:
        command = _read_command(STARTUP_POLL_SECONDS if is_starting else RUNNING_POLL_SECONDS)
        if is_starting:
            new_children = _list_children(driver) - unrelated - tracked
            tracked |= {child for child in new_children if _has_argument_prefix(child, path_prefix)}
        tracked = _add_descendants(tracked)
        if command == STARTED:
            is_starting = False
            _report_ready()
        elif command is not None or os.getppid() != driver.pid:  # a fork of the driver can hold the pipe open
            break
    for process in tracked:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        watch_driver(psutil.Process(int(sys.argv[1])), sys.argv[2])
