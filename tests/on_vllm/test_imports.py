"""What can be checked without starting an engine, and so also under the `gpu` extra's vLLM on a CPU."""

import importlib
import inspect
import pkgutil
from unittest.mock import Mock

from vllm.v1.worker.gpu_worker import Worker

import farseek
from farseek.models.vllm_sampler import WeightReader


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(farseek.__path__, "farseek.")]
    modules = [importlib.import_module(name) for name in names if name != "farseek.__main__"]
    assert len(modules) > 200


def test_weights_go_through_the_workers_reload_and_not_the_model_runners():
    worker, weights = Mock(), iter([])
    WeightReader.take_weights(worker, weights)
    worker.reload_weights.assert_called_once_with(weights_iterator=weights)
    worker.model_runner.reload_weights.assert_not_called()
    inspect.signature(Worker.reload_weights).bind(worker, weights_iterator=weights)


def test_the_worker_extension_hides_no_attribute_of_the_worker():
    assert [name for name in dir(WeightReader) if not name.startswith("__") and hasattr(Worker, name)] == []
