"""Builds stores, samplers and agents from settings. Each heavy library is imported only when it is needed."""

import asyncio
import functools
import importlib.util
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from farseek.agents import helpers
from farseek.agents.habits import as_trained
from farseek.agents.lazy import LazySearcher
from farseek.agents.reasoner import Reasoner
from farseek.agents.searcher import Searcher
from farseek.assets.store import open_store
from farseek.config.endpoint import Endpoint, Helper, key_in
from farseek.config.settings import Settings, listed
from farseek.config.web import WebSettings
from farseek.errors import EndpointError, InputError
from farseek.files import home
from farseek.models.lens import UNITS, Lens
from farseek.models.sampler import Sampler
from farseek.models.speech import Transcriber
from farseek.models.text_tools import AnyTools, TextTools
from farseek.settling import (
    PUBLISHED_SEARCHER,
    as_hosted,
    check_model,
    hardware,
    reasoner_is_local,
    resolve_endpoint_searcher,
    uses_vllm,
)
from farseek.sources.source import Source
from farseek.tools.clips import Ears
from farseek.tools.kit import Kit
from farseek.tools.seen import Seen
from farseek.types import Sound, Speech

if TYPE_CHECKING:
    from farseek.evaluation.examiner import Examiner
    from farseek.learning.rollouts import Roller
    from farseek.models.endpoint import EndpointSampler
    from farseek.models.local import LocalSampler
    from farseek.synthesis.pipeline import Pipeline


Meter = Callable[[Sampler, str], Sampler]  # wraps the sampler of a named model

ENDPOINT_ROLES = ("searcher", "reasoner", "judge", "writer", "solvers", "summariser", "listener")


class RemoteModel(NamedTuple):
    section: str  # the settings key that configures it, such as `judges`
    model: str
    endpoint: Endpoint
    max_new_tokens: int = 0  # of its requests; 0 leaves the limit to the endpoint
    uses_tools: bool = False


_probed_endpoints: set[tuple[object, ...]] = set()  # those that have answered this process


def _unmetered(sampler: Sampler, _model: str) -> Sampler:
    return sampler


def features_folder() -> Path:
    return home() / "features"


def local_sampler(settings: Settings, model: str, max_pixels: int) -> LocalSampler:
    from farseek.models.family import open_family

    device, dtype = hardware(settings)
    family, pixels, context = open_family(model, settings.families), open_store().pixels, settings.sampling.context
    if not uses_vllm(settings, device.type == "cuda"):
        from farseek.models.embedded import EmbeddedSampler

        return EmbeddedSampler(
            family,
            pixels,
            max_pixels=max_pixels,
            context=context,
            dtype=dtype,
            device=device,
            features=features_folder(),
        )
    if not importlib.util.find_spec("vllm"):
        raise InputError("sampling.engine=vllm needs vLLM: install farseek with its `gpu` extra")
    from farseek.models.vllm_sampler import VllmSampler

    options = {"tensor_parallel_size": settings.sampling.gpus, **settings.sampling.vllm}
    return VllmSampler(family, pixels, max_pixels=max_pixels, context=context, dtype=dtype, options=options)


def endpoint_sampler(endpoint: Endpoint, model: str, lens: Lens) -> EndpointSampler:
    from farseek.models.endpoint import KEY_VARIABLES, OPENAI, EndpointSampler

    base_url = endpoint.base_url or OPENAI
    variable = endpoint.api_key_env or KEY_VARIABLES.get(base_url.rstrip("/"))  # never one service's for another
    if variable and not os.environ.get(variable):
        raise InputError(f"{model} at {base_url} needs a key, but the variable {variable} is not set")
    return EndpointSampler(model, endpoint, variable and key_in(variable), lens, open_store())


def build_searcher(settings: Settings, sampler: Sampler | None = None) -> Searcher:
    own, model = settings.searcher, settings.model or PUBLISHED_SEARCHER
    if sampler is None and own.base_url:
        own = resolve_endpoint_searcher(settings)
        if not own.family:
            raise InputError(f"searcher.base_url needs searcher.family, one of {', '.join(UNITS)}")
        sampler = endpoint_sampler(own, model, Lens(own.max_pixels, own.family, UNITS[own.family]))
    elif sampler is None:
        own = (settings := as_hosted(settings)).searcher
        sampler = local_sampler(settings, settings.model or model, own.max_pixels)
    return Searcher(sampler, open_store(), own, settings.sampling)


def lazy_searcher(settings: Settings) -> LazySearcher:
    return LazySearcher(settings.model or PUBLISHED_SEARCHER, lambda: build_searcher(settings))


def build_reasoner(
    settings: Settings, local: Sampler | None = None, kit: Kit | None = None, meter: Meter = _unmetered
) -> Reasoner:
    """`local` is the sampler of a local reasoner, if one is running already. Without a `kit`, it only zooms."""
    own = settings.reasoner
    if not (model := own.model):
        raise InputError("set reasoner.model, and reasoner.base_url if it is served anywhere but at OpenAI")
    if own.hears and reasoner_is_local(settings):
        raise InputError("reasoner.hears needs an endpoint: no model that runs here takes audio")
    if local:
        sampler: Sampler = TextTools(local, tools_prompt=own.tools_prompt, prompt_version=own.prompt_version)
    elif reasoner_is_local(settings):
        own = as_trained(own, model := check_model(model, settings))
        loaded = local_sampler(settings, model, own.max_pixels)
        sampler = TextTools(loaded, tools_prompt=own.tools_prompt, prompt_version=own.prompt_version)
    else:
        sampler = AnyTools(endpoint_sampler(own, model, Lens(own.max_pixels)), own.tools_as_text, own.tools_prompt)
    sampler, kit = meter(sampler, _named(model, own)), kit or Kit(settings.tools)
    summarise = kit.summarise or functools.partial(helpers.summarise, sampler)
    return Reasoner(sampler, open_store(), own, kit, summarise if own.memory == "summary" else None)


def build_kit(settings: Settings, by_user: bool = False, meter: Meter = _unmetered) -> Kit:
    summariser, listener = helper(settings.summariser, meter), helper(settings.listener, meter)
    transcriber, store = Transcriber(settings.tools.speech_model, settings.device), open_store()

    async def transcribe(sound: Sound) -> list[Speech]:
        return await asyncio.to_thread(transcriber.transcribe, store.path(sound.asset), sound.start, sound.end)

    ears = Ears(transcribe, functools.partial(helpers.describe, listener) if listener else None)
    summarise = functools.partial(helpers.summarise, summariser) if summariser else None
    sources = build_sources(settings, by_user)
    kit = Kit(settings.tools, sources, summarise, None if settings.reasoner.hears and not by_user else ears)
    kit.every_tool(Seen(store, sources))  # a bad `tools.extra` or tool name fails now, and not in the first episode
    return kit


def build_sources(settings: Settings, by_user: bool) -> list[Source]:
    """With a library, nothing goes out unless `web.is_enabled`."""
    sources: list[Source] = []
    web = settings.web
    for folder in listed(settings.library):
        from farseek.sources.library.source import Library

        sources.append(Library(Path(folder), open_store(), settings.tools.reranker, settings.device))
    if web.search_url and not web.search:  # or a search key would be sent there
        raise InputError("web.search_url needs web.search, which says what answers there")
    if not (sources or web.search):
        keyed = (name for name in ("serper", "serpapi") if os.environ.get(f"{name.upper()}_API_KEY"))
        web = web.model_copy(update={"search": name}) if (name := next(keyed, None)) else web
    if web.is_enabled or (by_user and not sources):
        from farseek.sources.web.source import Web

        sources.append(Web(web, open_store(), home() / "web"))
    return sources


def _named(model: str, endpoint: Endpoint) -> str:
    """A model that thinks harder gives other replies."""
    return f"{model} {endpoint.effort}" if endpoint.effort else model


def helper(own: Helper, meter: Meter = _unmetered, max_pixels: int = 0) -> Sampler | None:
    return meter(endpoint_sampler(own, own.model, Lens(max_pixels)), _named(own.model, own)) if own.model else None


def build_judges(settings: Settings, meter: Meter = _unmetered) -> list[Sampler]:
    if not all(judge.model for judge in settings.judges):
        raise InputError("each of `judges` needs a `model`")
    return [sampler for judge in settings.judges or [settings.judge] if (sampler := helper(judge, meter))]


def build_roller(settings: Settings, policy: Sampler, reasoning: Sampler | None) -> Roller:
    from farseek.learning.rollouts import Roller

    if settings.agent == "reasoner":
        drawn = settings.reasoner.model_copy(update={"temperature": settings.sampling.temperature})
        settings = settings.model_copy(update={"reasoner": drawn})
        return Roller(settings, None, build_reasoner(settings, policy, build_kit(settings)), build_judges(settings))
    in_loop = (build_reasoner(settings, reasoning), build_judges(settings)) if settings.in_loop_share else ()
    return Roller(settings, build_searcher(settings, policy), *in_loop)


def build_examiner(
    settings: Settings, pictures: Path | None, searching: Sampler | None = None, reasoning: Sampler | None = None
) -> Examiner:
    """The samplers are those of the models that farseek hosts."""
    from farseek.evaluation.examiner import Examiner

    answers = settings.eval.scores == "answers"
    searcher = build_searcher(settings, searching) if searching or settings.searcher.base_url else None
    reasoner = build_reasoner(settings, reasoning, build_kit(settings)) if answers else None
    locate = searcher.locate if searcher else lazy_searcher(settings).locate
    return Examiner(settings, open_store(), searcher, reasoner, locate, build_judges(settings), pictures)


def build_pipeline(
    kind: type[Pipeline[Any]], settings: Settings, out: Path, meter: Meter | None = None, local: Sampler | None = None
) -> Pipeline[Any]:
    """Without a `meter` it is only for planning, and loads no model."""
    from farseek.synthesis.pipeline import Workshop, unaided

    store, pixels, own = open_store(), settings.reasoner.max_pixels, settings.reasoner
    counted = meter or _unmetered
    kit = build_kit(settings, meter=counted) if kind.searches else Kit(settings.tools)
    reasoner = None
    if own.model and (meter or not reasoner_is_local(settings)):
        boxes_only = settings.model_copy(update={"reasoner": own.model_copy(update={"uses_searcher": False})})
        reasoner = build_reasoner(boxes_only, local, kit, counted)
    writer = helper(settings.writer, counted, pixels) or (reasoner.sampler if reasoner else None)
    named = [(helper(solver, counted, pixels), solver.model) for solver in settings.solvers]
    solvers = named or [(reasoner.sampler, own.model) if reasoner else (writer, settings.writer.model)]
    news = None
    if (source := settings.audio.news) and kind.searches:
        where = {"library": None} if source == "web" else {"library": source, "web": WebSettings()}
        if not (found := [own for own in build_sources(settings.model_copy(update=where), False) if own.indexes]):
            raise InputError("audio.news=web needs web.search")
        news = found[0]
    names = {"writer": settings.writer.model or own.model, "reasoner": own.model}
    unaided_solvers = [unaided(sampler, model, settings, store) for sampler, model in solvers if sampler]
    judges, listener = build_judges(settings, counted), helper(settings.listener, counted)
    return kind(Workshop(settings, out, store, kit, writer, reasoner, unaided_solvers, judges, listener, news, names))


def check_endpoints(settings: Settings) -> None:
    """See that this process has the keys that the reasoner and the judge need."""
    build_judges(settings)
    if not reasoner_is_local(settings):
        build_reasoner(settings)


def list_remote_models(settings: Settings, roles: Iterable[str]) -> list[RemoteModel]:
    """The endpoints behind `roles`, which are among ENDPOINT_ROLES. A role that is unset or local has none."""
    return [remote for role in roles for remote in _list_role_models(settings, role)]


def _list_role_models(settings: Settings, role: str) -> list[RemoteModel]:
    if role not in ENDPOINT_ROLES:
        raise ValueError(f"role={role!r} is not one of {ENDPOINT_ROLES}")
    if role == "searcher":
        if not settings.searcher.base_url:
            return []
        model = settings.model or PUBLISHED_SEARCHER
        return [RemoteModel(role, model, settings.searcher, settings.sampling.max_new_tokens)]
    if role == "reasoner":
        reasoner = settings.reasoner
        if not reasoner.model or reasoner_is_local(settings):
            return []
        return [RemoteModel(role, reasoner.model, reasoner, reasoner.max_new_tokens or 0, not reasoner.tools_as_text)]
    if role == "writer" and not settings.writer.model:
        return _list_role_models(settings, "reasoner")
    if role == "solvers" and not settings.solvers:
        return _list_role_models(settings, "reasoner" if settings.reasoner.model else "writer")
    section = "judges" if role == "judge" and settings.judges else role
    configured = getattr(settings, section)
    endpoints = configured if isinstance(configured, list) else [configured]
    return [RemoteModel(section, endpoint.model, endpoint) for endpoint in endpoints if endpoint.model]


def probe_endpoint(remote: RemoteModel) -> None:
    """Make one small call to `remote`. Raises InputError for a missing key, and EndpointError if the call fails."""
    from farseek.models.probe import send_probe

    sampler = endpoint_sampler(remote.endpoint, remote.model, Lens(0))
    asyncio.run(send_probe(sampler, remote.max_new_tokens, remote.uses_tools))


def probe_endpoints(settings: Settings, roles: Iterable[str]) -> None:
    """Call each endpoint of `roles` that has not yet answered this process. Do so before any GPU is requested.

    An unset `writer` or `solvers` stands for the model that takes its place in a pipeline.
    """
    for remote in list_remote_models(settings, roles):
        identity = (remote.model, *(getattr(remote.endpoint, name) for name in Endpoint.model_fields))
        if identity in _probed_endpoints:
            continue
        try:
            probe_endpoint(remote)
        except EndpointError as error:
            raise EndpointError(f"the endpoint of `{remote.section}` does not work: {error}") from None
        _probed_endpoints.add(identity)
