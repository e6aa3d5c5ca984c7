"""`farseek doctor`: whether this machine can do what the settings ask, and how to mend what it cannot."""

import functools
import importlib.metadata
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

from farseek import settling, wiring
from farseek.assets.store import open_store
from farseek.config.settings import Settings
from farseek.errors import FarseekError, without_passwords
from farseek.files import home, make_folder

LIBRARIES = ("torch", "torchvision", "transformers", "ray", "deepspeed", "mlflow", "pyvips", "av")
FREE_BYTES = 5 * 10**9


class Check(NamedTuple):
    name: str
    run: Callable[[], str]  # says what it found, or raises
    remedy: str


def examine(settings: Settings) -> None:
    failed = 0
    for name, run, remedy in _checks(settings):
        try:
            print(f"ok      {name}: {run()}", flush=True)
        except Exception as error:  # a broken library can raise anything
            cause = without_passwords(" ".join(str(error).split()))[:300]
            print(f"FAILED  {name}: {cause}\n        {remedy}", flush=True)
            failed += 1
    if failed:
        raise FarseekError(f"{failed} check(s) failed")


def _checks(settings: Settings) -> Iterator[Check]:
    yield Check("libraries", _libraries, "Install farseek again in a new environment, with uv.")
    yield Check(
        "device", lambda: _device(settings), "Check `nvidia-smi`, and install the `gpu` extra; or set device=cpu."
    )
    yield Check("home", _home, "Free some space (`farseek clean`), or set FARSEEK_HOME to another folder.")
    yield Check("assets", lambda: str(open_store().root), "Check FARSEEK_ASSETS and its credentials.")
    yield Check("MLflow", _mlflow, "Start the server, or unset MLFLOW_TRACKING_URI for a local store.")
    local = {"model": None if settings.searcher.base_url else settings.model}
    local["reasoner"] = settings.reasoner.model if settling.reasoner_is_local(settings) else None
    for name, model in local.items():
        if model:
            remedy = "Check the name, and set HF_TOKEN for a gated model."
            yield Check(name, functools.partial(settling.check_model, model, settings), remedy)
    remote_models = wiring.list_remote_models(settings, wiring.ENDPOINT_ROLES)
    for index, remote in enumerate(remote_models):
        if remote in remote_models[:index]:  # the reasoner is also the default writer and solver
            continue
        name = remote.section
        remedy = f"Check {name}.base_url, the model's name, and the key in the variable that {name}.api_key_env names."
        yield Check(name, functools.partial(_probe_endpoint, remote), remedy)
    if settings.library or settings.web.is_enabled:
        yield Check("sources", lambda: _sources(settings), "See `farseek index`, and the `web` settings.")


def _libraries() -> str:
    for name in set(LIBRARIES) - {"deepspeed"}:  # whose import probes for a compiler, and prints
        importlib.import_module(name)
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in LIBRARIES)


def _device(settings: Settings) -> str:
    import torch

    device, dtype = settling.hardware(settings)
    if device.type == "cpu" and settings.device == "auto" and shutil.which("nvidia-smi"):
        raise FarseekError("this machine has NVIDIA's driver, but torch sees no GPU")
    if vllm := settling.uses_vllm(settings, device.type == "cuda"):
        importlib.import_module("vllm")
    what = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if device.type == "cuda" else "CPU"
    return f"{what}, {str(dtype).removeprefix('torch.')}, sampling with {'vLLM' if vllm else 'transformers'}"


def _home() -> str:
    make_folder(home())
    with tempfile.TemporaryFile(dir=home()):
        found = f"{home()}, with {(free := shutil.disk_usage(home()).free) / 1e9:.0f} GB free"
    if free < FREE_BYTES:
        raise FarseekError(found)
    return found


def _mlflow() -> str:
    from farseek import tracking

    tracking.check_store()
    return tracking.dashboard_hint()


def _probe_endpoint(remote: wiring.RemoteModel) -> str:
    wiring.probe_endpoint(remote)
    return f"{remote.model} answers"


def _sources(settings: Settings) -> str:
    indexes = sorted({index for source in wiring.build_sources(settings, False) for index in source.indexes})
    return f"{', '.join(indexes) or 'no'} search"
