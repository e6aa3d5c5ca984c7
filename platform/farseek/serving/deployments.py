"""The three Ray Serve deployments, and the calls between them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, cast

import ray
from fastapi import FastAPI
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayActorError, RayError
from ray.serve._private import replica
from ray.serve.context import _get_global_client
from ray.serve.exceptions import RayServeException

from farseek import settling, wiring
from farseek.agents.lazy import Lazy
from farseek.cluster.cpu import use_cores
from farseek.config.settings import Settings
from farseek.errors import FarseekError
from farseek.serving.door import check_address
from farseek.serving.reasoning import Reasoning
from farseek.serving.versions import Versions
from farseek.serving.watching import watched
from farseek.tools.tool import Result
from farseek.types import Inquiry, Said, Search, Step, Watch, unwatched

ATTEMPTS = 3  # for a call whose replica dies
REPORT_SECONDS = 5

log = logging.getLogger(__name__)


def _listen_as_ray_does() -> None:
    """Serve opens a gRPC port for each replica on every interface, even when Ray keeps to loopback."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _everywhere: add_port_to_grpc_server(server, address)


class Remote:
    """Stands for the agent of another deployment."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle.options(stream=True)

    async def locate(self, image: str, description: str, watch: Watch = unwatched) -> Search:
        return cast(Search, await self._run("locate", (image, description), watch))

    async def ask(self, conversation: Sequence[Said], seed: int, max_turns: int | None, watch: Watch) -> Inquiry:
        return cast(Inquiry, await self._run("ask", (conversation, seed, max_turns), watch))

    async def schemas(self) -> list[dict[str, Any]]:
        return list(await self._run("schemas", ()))

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        return cast(Result, await self._run("call", (name, arguments)))

    async def _run(self, method: str, arguments: tuple[Any, ...], watch: Watch = unwatched) -> Any:
        for _ in range(ATTEMPTS):
            replies, last = self.handle.run.remote(method, arguments, watch is not unwatched), None
            try:
                async for last in replies:
                    if isinstance(last, Step):
                        watch(last)
            except RayActorError:
                log.warning("A replica of the %s died; its work starts again", self.handle.deployment_name)
                continue
            except RayServeException as error:
                raise FarseekError(f"the {self.handle.deployment_name} is unavailable: {error}") from error
            except asyncio.CancelledError:
                replies.cancel()
                raise
            if isinstance(last, FarseekError):
                raise last
            return last
        raise FarseekError(f"{ATTEMPTS} replicas of the {self.handle.deployment_name} died on this request")


class Host:
    """Runs an agent's methods. A model that was named is loaded before the replica takes requests."""

    async def open(self, settings: Settings, model: str | None, make: Callable[[str | None], Lazy[Any]]) -> None:
        _listen_as_ray_does()
        self.versions = await asyncio.to_thread(Versions, model, make, settings.device == "cpu")
        if model:
            await self.versions.current.load()
        self._following = asyncio.create_task(self.versions.follow(settings.serve.poll_seconds))

    async def run(self, method: str, arguments: tuple[Any, ...], with_steps: bool) -> AsyncIterator[Any]:
        """Each step, then the result. An expected error is a result too, or Ray would log it as a crash."""

        async def work(watch: Watch) -> Any:
            try:
                async with self.versions.use() as agent:
                    return await getattr(agent, method)(*arguments, *[watch] * with_steps)
            except FarseekError as error:
                return error

        async with aclosing(watched(work)) as news:
            async for item in news:
                yield item

    async def report(self) -> str:
        return self.versions.current.model

    async def check_health(self) -> None:
        """Serve replaces a replica that fails this, or whose event loop is too stuck to answer."""
        if not self.versions.current.is_healthy():
            raise FarseekError("the sampler has died, or is stuck")


@serve.deployment(name="searcher")
class SearcherHost(Host):
    async def __init__(self, settings: Settings) -> None:  # type: ignore[misc]
        def make(model: str | None) -> Lazy[Any]:
            if not settings.searcher.base_url:
                use_cores(settings, 1)
            return wiring.lazy_searcher(settings.model_copy(update={"model": model}))

        await self.open(settings, settings.model, make)


@serve.deployment(name="reasoner")
class ReasonerHost(Host):
    async def __init__(self, settings: Settings, searcher: Any) -> None:  # type: ignore[misc]
        def make(model: str | None) -> Lazy[Any]:
            if settings.library or settling.reasoner_is_local(settings):
                use_cores(settings, 1)
            own = settings.reasoner.model_copy(update={"model": model})
            return Reasoning(settings.model_copy(update={"reasoner": own}), Remote(searcher))

        await self.open(settings, settings.reasoner.model, make)


@serve.deployment(name="front")
@serve.ingress()
class Front:
    """Without a `reasoner`, the tools run here."""

    def __init__(self, settings: Settings, digest: str | None, searcher: Any, reasoner: Any = None) -> None:
        from farseek.serving.service import Service

        _listen_as_ray_does()
        # Whoever started Serve chose the address, so it is checked here.
        check_address(_get_global_client().http_config.host, digest, settings.serve)
        self.digest, self.handles = digest, {"searcher": searcher, "reasoner": reasoner or searcher}
        reasoning = cast(Reasoning, Remote(reasoner)) if reasoner else Reasoning(settings, Remote(searcher))
        self.service = Service(settings, Remote(searcher), reasoning)

    def __serve_build_asgi_app__(self) -> FastAPI:
        from farseek.serving.api import build_api

        return build_api(self.service, self._reports, self.digest)

    async def report(self) -> list[Any]:
        return self.service.monitor.families()

    async def check_health(self) -> None:
        """Defining it makes Serve check that the event loop still answers."""

    async def _reports(self, name: str) -> list[Any]:
        if name not in self.handles:
            self.handles[name] = serve.get_deployment_handle(name, _check_exists=False)
        with suppress(TimeoutError, RayError, RayServeException):
            async with asyncio.timeout(2 * REPORT_SECONDS):
                calls = self.handles[name].broadcast("report")  # it passes the queue, however long that is
                reports = await calls.results_async(timeout_s=REPORT_SECONDS, return_exceptions=True)
                return [report for report in reports if not isinstance(report, BaseException)]
        return []
