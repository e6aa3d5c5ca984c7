"""Installing as a user does: in a clean environment, outside the checkout, with no pins."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from episodes import picture
from processes import background, free_port, succeed, wait_for
from served import data_url

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv") or ROOT / ".tools/bin/uv"

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def clean(tmp_path):
    """Options for a command in an empty folder that has a new environment."""
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    variables |= {"FARSEEK_HOME": str(tmp_path / "home"), "VIRTUAL_ENV": str(tmp_path / "venv")}
    succeed([UV, "venv", "--python", sys.executable, tmp_path / "venv"], cwd=tmp_path)
    yield {"cwd": tmp_path, "env": variables, "timeout": 900}
    shutil.rmtree(tmp_path)  # several GB


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_smoke_and_serve_work_from_an_installed_package(clean, tmp_path, source):
    if source == "wheel":
        succeed([UV, "build", "--out-dir", tmp_path / "dist", ROOT], **clean)
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    succeed([UV, "pip", "install", "--compile-bytecode", package], **clean)
    farseek = tmp_path / "venv/bin/farseek"
    succeed([farseek, "doctor"], **clean)
    assert "models:/farseek-smoke/1" in succeed([farseek, "run", "smoke"], **clean).stdout

    url, log = f"http://127.0.0.1:{(port := free_port())}", tmp_path / "serve.log"
    command = [farseek, "serve", "--port", port, "model=models:/farseek-smoke@champion", "sampling.max_new_tokens=8"]
    with background(command, log, cwd=tmp_path, env=clean["env"]):
        wait_for(lambda: "Serving at" in log.read_text())
        reply = httpx2.post(f"{url}/v1/locate", json={"image": data_url(picture(0)), "description": "it"}, timeout=120)
        assert reply.json()["model"] == "models:/farseek-smoke/1"
        assert "<html" in httpx2.get(url).text


def test_the_clusters_set_up_command_resolves_beside_the_images_ray(clean):
    """The image itself cannot run here, and its CUDA wheels are several GB."""
    cluster = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    arguments = shlex.split(cluster["setup_commands"][-1].rpartition("uv pip install --system")[2])
    planned = succeed([UV, "pip", "install", "--dry-run", *arguments], **clean | {"cwd": ROOT}).stderr
    version = cluster["docker"]["image"].partition(":")[2].partition("-")[0]
    assert all(f" + {name}" in planned for name in (f"ray=={version}", "vllm==", "deepspeed==", "s3fs==", "farseek"))
    assert " + opencv-python==" not in planned
