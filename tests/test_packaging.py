"""What farseek declares, pins and sets for the libraries and machines that it runs on."""

import ast
import importlib.metadata
import os
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from processes import succeed

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())


def parse_requirements(extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, lines)}


def read_pins(file_name):
    return dict(line.split("==") for line in (ROOT / file_name).read_text().splitlines())


def find_imported_packages():
    modules = set()
    for path in (ROOT / "platform").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"farseek"}


def test_every_imported_package_is_declared():
    declared = parse_requirements(PROJECT["optional-dependencies"]).keys()
    providers = importlib.metadata.packages_distributions()
    undeclared = [
        package
        for package in find_imported_packages()
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [package])))
    ]
    assert undeclared == []


@pytest.mark.parametrize(("file_name", "extra"), [("constraints.txt", "layout"), ("constraints-gpu.txt", "gpu")])
def test_every_requirement_has_a_pin_in_its_range(file_name, extra):
    pins = read_pins(file_name)
    for name, requirement in parse_requirements([extra, "s3"]).items():
        assert pins[name] in requirement.specifier, name


def test_ray_is_held_to_one_minor_release():
    major, minor, _ = read_pins("constraints.txt")["ray"].split(".")
    assert f"{major}.{int(minor) + 1}.0" not in parse_requirements([])["ray"].specifier


def test_importing_farseek_makes_vllm_spawn_its_engine():
    variable = "VLLM_WORKER_MULTIPROC_METHOD"
    environment = {name: value for name, value in os.environ.items() if name != variable}
    script = f"import os, farseek; print(os.environ.get('{variable}'))"
    assert succeed(["python", "-c", script], env=environment).stdout == "spawn\n"


def test_the_clusters_container_has_the_pinned_ray_python_and_cuda():
    pins = read_pins("constraints-gpu.txt")
    python = (ROOT / ".python-version").read_text().strip().replace(".", "")
    cuda = "".join(pins["nvidia-cuda-runtime"].split(".")[:2])
    assert CLUSTER["docker"]["image"] == f"rayproject/ray:{pins['ray']}-py{python}-cu{cuda}"
    assert "--constraint constraints-gpu.txt" in CLUSTER["setup_commands"][-1]


def test_no_node_boots_rays_default_machine_image():
    assert all(node["node_config"].get("ImageId") for node in CLUSTER["available_node_types"].values())


def test_the_cluster_starts_one_gpu_node_since_it_has_no_efa():
    nodes = CLUSTER["available_node_types"].values()
    assert sum(node["max_workers"] for node in nodes if node["resources"].get("GPU")) == 1
