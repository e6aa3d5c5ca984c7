"""Running the project's commands, and ending exactly the processes that a test started."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import psutil


def _command(arguments):
    """A bare name is a program of this environment."""
    return [str(Path(sys.executable).parent / arguments[0]), *map(str, arguments[1:])]


def run(arguments, timeout=500, **options):
    return subprocess.run(_command(arguments), capture_output=True, text=True, timeout=timeout, **options)


def succeed(arguments, **options):
    done = run(arguments, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


@contextlib.contextmanager
def background(arguments, log, **options):
    with log.open("a") as output:
        process = psutil.Popen(_command(arguments), stdout=output, stderr=output, stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    except BaseException:
        print(log.read_text()[-6000:])
        raise
    finally:
        kill(family_of(process))
        process.wait(30)


def family_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def named(process, title):
    """Its descendants whose command line holds `title`, as that of a Ray actor holds its class."""
    found = []
    for member in family_of(process):
        with contextlib.suppress(psutil.Error):
            found += [member] * (title in " ".join(member.cmdline()))
    return found


def survivors(processes, seconds):
    """One that only waits for its parent to collect it has ended."""
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.2)


def can_mount():
    return subprocess.run("unshare -rm mount -t tmpfs none /tmp", shell=True, capture_output=True).returncode == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx2.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
