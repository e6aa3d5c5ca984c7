"""Reaching Ray: the cluster that is running, or else a private one on loopback."""

import gc
import logging
import os
import signal
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, services
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from farseek import ENVIRONMENT
from farseek.cluster.reaper import Reaper
from farseek.errors import ActorDied, FarseekError
from farseek.files import home

WATCH_SECONDS = 2

log = logging.getLogger(__name__)


@contextmanager
def connected() -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    shared = {name: os.environ[name] for name in (*ENVIRONMENT, "FARSEEK_ASSETS") if name in os.environ}
    options = {
        "runtime_env": {"env_vars": {**shared, "FARSEEK_HOME": str(home())}},
        "logging_level": logging.ERROR,
        "log_to_driver": False,  # standard output is for data; Ray keeps the actors' logs
    }
    os.environ.setdefault("RAY_OVERRIDE_JOB_RUNTIME_ENV", "1")  # a submitted job may set the same variables
    # Ray's own "auto" would also join another command's private Ray, which ends when that command does.
    address = os.environ.get("RAY_ADDRESS") or services.find_bootstrap_address(None) or "local"
    with ExitStack() as cleanup:
        if address == "local":
            reaper = _start_private_ray(options)
            cleanup.callback(reaper.kill_processes)
        else:
            _join_cluster(address, options)
        cleanup.callback(_shut_down_ray)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C; Ray's handler prints a stack dump
        yield


def _join_cluster(address: str, options: dict[str, Any]) -> None:
    try:
        ray.init(address, **options)
    except ConnectionError as error:
        raise FarseekError(f"no Ray cluster answers at {address}; RAY_ADDRESS=local runs without it") from error
    except Exception as error:  # Ray raises the base class for timeouts
        raise FarseekError(f"cannot join the Ray cluster at {address}: {_summarize_error(error)}") from error


def _start_private_ray(options: dict[str, Any]) -> Reaper:
    log.info("Starting Ray on this machine")
    # Unless Ray is told that it is no cluster, it swaps a loopback address for the machine's own.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        return _attempt_start(options)
    except Exception as error:  # Ray raises the base class for timeouts
        log.warning("Ray did not start; retrying. %s", _summarize_error(error))
    try:
        return _attempt_start(options)
    except Exception as error:
        raise FarseekError(
            "Ray did not start in 2 attempts. If the machine is busy, rerun the command when it has free CPU and "
            f"memory, or set RAY_ADDRESS to a running cluster. {_summarize_error(error)}"
        ) from error


def _attempt_start(options: dict[str, Any]) -> Reaper:
    """A failed `ray.init` leaves the processes that it has started, and `ray.shutdown` does not know of them."""
    with ExitStack() as on_failure:
        reaper = Reaper(Path(services.RAY_PATH))
        on_failure.callback(reaper.kill_processes)
        on_failure.callback(_shut_down_ray)
        ray.init("local", include_dashboard=False, **options)
        reaper.end_startup()
        on_failure.pop_all()
    return reaper


def _shut_down_ray() -> None:
    # If another thread, such as MLflow's, collects a Ray object halfway through this, Ray ends the process.
    gc.disable()
    try:
        ray.shutdown()
    finally:
        gc.enable()


def _summarize_error(error: Exception) -> str:
    """One line: Ray's messages can embed a traceback."""
    message = str(error).partition("Traceback")[0]
    return textwrap.shorten(message, 400) or type(error).__name__


@contextmanager
def plain_errors() -> Iterator[None]:
    """An actor's FarseekError or OSError arrives as itself, without Ray's traceback in its message."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, FarseekError | OSError):
            raise error.cause from None
        raise
    except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
        raise ActorDied(f"a Ray actor died; the same command resumes the run. {error}") from error


def first_of(refs: list[Any], meanwhile: Callable[[], object] = bool) -> tuple[Any, list[Any]]:
    """The result of the call that ends first, and the other calls."""
    while True:
        ready, waiting = ray.wait(refs, timeout=WATCH_SECONDS, fetch_local=False)
        if ready:
            with plain_errors():
                return ray.get(ready[0]), waiting
        meanwhile()


def results(refs: list[Any], meanwhile: Callable[[], object] = bool) -> list[Any]:
    """Fails as soon as any call does, since the other ranks would wait for the failed one forever."""
    waiting = refs
    while waiting:
        _, waiting = first_of(waiting, meanwhile)
    with plain_errors():
        return list(ray.get(refs))
