"""Settles what settings leave open: which files a model's name means, where it runs, and with which habits."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farseek.agents.habits import as_trained
from farseek.config.loading import EARLIER
from farseek.config.settings import SearcherSettings, Settings, listed
from farseek.errors import InputError
from farseek.models.hub import model_config
from farseek.models.lens import family_name

if TYPE_CHECKING:
    import torch


PUBLISHED_SEARCHER = "m-Just/InSight-o3-vS"
PUBLISHED_PIXELS = 12_845_056  # what its paper evaluates it at
GPU_SHARE_WITH_HEADROOM = 0.85  # vLLM's default takes the whole GPU, leaving none for weight updates or helper models


def resolve_model(name: str) -> str:
    """A name that any process can load: an absolute folder or a hub name."""
    if name.startswith("models:/"):
        from farseek.tracking import registered_folder

        return str(registered_folder(name))
    folder = Path(name).expanduser()
    return str(folder.absolute()) if folder.is_dir() else name


def with_absolute_libraries(settings: Settings) -> Settings:
    """For another process, whose working directory may be another."""
    folders = [str(Path(folder).expanduser().absolute()) for folder in listed(settings.library)]
    return settings.model_copy(update={"library": folders}) if folders else settings


def check_model(name: str, settings: Settings) -> str:
    """Resolve a name and see that it is of a known family, without loading or downloading its weights."""
    family_name(model_config(model := resolve_model(name)), name, settings.families)
    return model


def hardware(settings: Settings) -> tuple[torch.device, torch.dtype]:
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise InputError("device=cuda, but torch sees no GPU here")
    on_gpu = settings.device != "cpu" and torch.cuda.is_available()
    dtype = ("bfloat16" if on_gpu else "float32") if settings.dtype == "auto" else settings.dtype
    return torch.device("cuda" if on_gpu else "cpu"), getattr(torch, dtype)


def uses_vllm(settings: Settings, on_gpu: bool) -> bool:
    if settings.sampling.engine == "auto":
        return on_gpu and importlib.util.find_spec("vllm") is not None
    return settings.sampling.engine == "vllm"


def with_gpu_share(settings: Settings, share: float) -> Settings:
    return with_vllm(settings, gpu_memory_utilization=share)


def with_vllm(settings: Settings, **defaults: Any) -> Settings:
    """With these engine arguments, unless the user has chosen others."""
    options = defaults | settings.sampling.vllm
    return settings.model_copy(update={"sampling": settings.sampling.model_copy(update={"vllm": options})})


def side_by_side(settings: Settings) -> Settings:
    """Leave GPU memory for what else this process may load: a local reasoner, a library's encoders, Whisper."""
    if reasoner_is_local(settings):
        return with_gpu_share(settings, 0.45)
    if settings.reasoner.model or settings.library:
        return with_gpu_share(settings, GPU_SHARE_WITH_HEADROOM)
    return settings


def reasoner_is_local(settings: Settings) -> bool:
    model = settings.reasoner.model
    if model is None or settings.reasoner.base_url:
        return False
    return "/" in model or model.startswith(EARLIER) or Path(model).is_dir()


def as_policy(settings: Settings) -> Settings:
    """With `agent=reasoner`, `model` is the reasoner. No searcher runs beside it, so it zooms by boxes."""
    own = as_trained(settings.reasoner, model := resolve_model(settings.model or ""))
    update: dict[str, Any] = {"model": model, "base_url": None, "uses_searcher": False, "hears": False}
    if "max_new_tokens" in settings.sampling.model_fields_set - settings.reasoner.model_fields_set:
        update["max_new_tokens"] = settings.sampling.max_new_tokens
    return settings.model_copy(update={"reasoner": own.model_copy(update=update)})


def as_hosted(settings: Settings) -> Settings:
    """The searcher's model and habits, settled before another process loads it."""
    name = settings.model or PUBLISHED_SEARCHER
    model = check_model(name, settings)
    searcher = as_trained(_with_published_defaults(settings.searcher, name), model)
    return settings.model_copy(update={"model": model, "searcher": searcher})


def resolve_endpoint_searcher(settings: Settings) -> SearcherSettings:
    """Return the settings of a searcher behind an endpoint. Its served name may be a model's directory here."""
    name = settings.model or PUBLISHED_SEARCHER
    searcher = _with_published_defaults(settings.searcher, name)
    return as_trained(searcher, name) if Path(name, "config.json").is_file() else searcher


def _with_published_defaults(searcher: SearcherSettings, model: str) -> SearcherSettings:
    if model == PUBLISHED_SEARCHER and "max_pixels" not in searcher.model_fields_set:
        return searcher.model_copy(update={"max_pixels": PUBLISHED_PIXELS})
    return searcher


def has_models(settings: Settings) -> bool:
    return bool(settings.reasoner.model or settings.writer.model or settings.solvers)
