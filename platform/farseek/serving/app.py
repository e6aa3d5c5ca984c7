"""The Ray Serve application: how its deployments are placed and scaled, and how it starts and stops."""

import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import serve
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray.serve.context import _disconnect, _get_global_client

from farseek import ENVIRONMENT, settling, wiring
from farseek.cluster.placement import cluster_gpus, most_gpus
from farseek.config.loading import settings_from
from farseek.config.settings import Settings
from farseek.errors import FarseekError, InputError
from farseek.serving import deployments
from farseek.serving.door import check_address, key_digest

LOOPBACK = "127.0.0.1"
SEARCHES = 128  # at once in a replica: enough to keep its batches full
SPARE_SECONDS = 30  # Serve's own limits on time come after ours, which can say why


def build(arguments: dict[str, Any]) -> Any:
    """For `serve run` and `serve deploy`, whose arguments are settings: nested, or with dotted keys."""
    return application(settings_from(arguments))


def application(settings: Settings) -> Any:
    gpus, own = _gpus(), settings.serve
    on_gpu = settings.device == "cuda" or (settings.device == "auto" and gpus > 0)
    settings = _checked(settings).model_copy(update={"device": "cuda" if on_gpu else "cpu"})
    has_reasoner_host = bool(settings.reasoner.model or settings.library)
    roles = ["searcher", "reasoner", "summariser", "listener"] if has_reasoner_host else ["searcher"]
    wiring.probe_endpoints(settings, roles)
    local = {"searcher": not settings.searcher.base_url, "reasoner": settling.reasoner_is_local(settings)}
    each = settings.sampling.gpus if on_gpu else 0
    needed = each * sum(local.values())
    if needed == 2 and each == gpus == 1:
        settings, each = settling.side_by_side(settings), 0.5  # type: ignore[assignment]
    elif ray.is_initialized() and (limit := most_gpus()) is not None and needed * own.min_replicas > limit:
        raise InputError(f"{own.min_replicas} replica(s) of {needed} GPU(s) do not fit a cluster that can have {limit}")
    machines = sum(node["Alive"] for node in ray.nodes()) if ray.is_initialized() else 1
    most = max(own.max_replicas or (gpus // needed if needed else machines), own.min_replicas)

    # Ray reads some of these before a replica imports farseek, and `serve run` connects without passing them on.
    environment = {name: os.environ[name] for name in ENVIRONMENT}

    def host(deployment: Any, at_once: int) -> Any:
        reserved = each * local[deployment.name]
        # A replacement that needs a GPU of its own could wait for it for ever.
        options = _options(settings, own.min_replicas, most, at_once // 4, surge=not reserved)
        actor = {"num_cpus": 0, "num_gpus": reserved, "runtime_env": {"env_vars": environment}}
        return deployment.options(ray_actor_options=actor, max_ongoing_requests=at_once, **options)

    hosts = [host(deployments.SearcherHost, SEARCHES).bind(settings)]
    if has_reasoner_host:
        # A library's encoders and Whisper load on a local reasoner's GPU.
        reasoner_settings = settling.with_gpu_share(settings, settling.GPU_SHARE_WITH_HEADROOM)
        hosts.append(host(deployments.ReasonerHost, own.queue).bind(reasoner_settings, *hosts))
    # The front refuses what is past its queue, with a reason. Serve does only while no front is running.
    front = deployments.Front.options(  # type: ignore[attr-defined]
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=2 * own.queue + 16,
        max_queued_requests=own.queue + 16,
        backpressure_config={"status_code": 429, "retry_after_s": 1},
        **_options(settings, 1, own.max_fronts, max(own.queue // 2, 1), surge=True),
    )
    return front.bind(settings, key_digest(own), *hosts)


@contextmanager
def serving(
    settings: Settings, port: int, host: str = LOOPBACK, name: str = "farseek", route: str = "/"
) -> Iterator[str]:
    """Host the application for a while, and yield its URL. Serve keeps its address if it is running already."""
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    app = application(settings)
    status = serve.status()
    if name in status.applications:
        raise InputError(f"this Ray cluster already serves an application named {name}")
    if not status.proxies:
        seconds = settings.serve.timeout + SPARE_SECONDS
        serve.start(http_options={"host": host, "port": _free(host, port), "request_timeout_s": seconds})
    address = _get_global_client().http_config
    try:
        check_address(address.host, key_digest(settings.serve), settings.serve)
        _run(app, name, route)
        reached = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address.host, address.host)
        yield f"http://{f'[{reached}]' if ':' in reached else reached}:{address.port}{route.rstrip('/')}"
    finally:
        serve.delete(name)
        if not status.proxies:
            _stop_serve()


def _checked(settings: Settings) -> Settings:
    """With names that hold in any process, whatever its working folder. An alias stays one, to be followed."""

    def named(model: str) -> str:
        resolved = settling.check_model(model, settings)
        return model if model.startswith("models:/") else resolved

    update: dict[str, Any] = {}
    if settings.model and not settings.searcher.base_url:
        update["model"] = named(settings.model)
    if settings.reasoner.model and settling.reasoner_is_local(settings):
        update["reasoner"] = settings.reasoner.model_copy(update={"model": named(settings.reasoner.model)})
    return settling.with_absolute_libraries(settings.model_copy(update=update))


def _options(settings: Settings, fewest: int, most: int, target: int, surge: bool) -> dict[str, Any]:
    return {
        "autoscaling_config": {"min_replicas": fewest, "max_replicas": most, "target_ongoing_requests": target or 1},
        "max_surge_percent": 25 * surge,
        "max_constructor_retry_count": 2,
        "graceful_shutdown_timeout_s": settings.serve.timeout + SPARE_SECONDS,  # what has begun may end
        "graceful_shutdown_wait_loop_s": 0.5,
        "logging_config": {"enable_access_log": False},
    }


def _run(app: Any, name: str, route: str) -> None:
    try:
        serve.run(app, name=name, route_prefix=route)
    except RuntimeError as error:  # it holds the replica's traceback
        causes = re.findall(r"^farseek\.errors\.\w+: (.+)", str(error), re.MULTILINE)
        raise FarseekError(f"the server did not start: {causes[-1] if causes else error}") from error


def _stop_serve() -> None:
    """`serve.shutdown` retries its call to the controller that it has just ended, and prints that as a failure."""
    with suppress(ray.exceptions.RayActorError):
        ray.get(_get_global_client()._controller.graceful_shutdown.options(max_task_retries=0).remote())
    _disconnect()


def _gpus() -> int:
    """`serve run` builds the application before it connects to Ray; then this machine decides."""
    return cluster_gpus() if ray.is_initialized() else NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()


def _free(host: str, port: int) -> int:
    """`port`, or any free one for 0. Serve would retry a taken port for minutes without saying why."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(f"cannot listen on port {port} of {host}: {error.strerror}") from error
