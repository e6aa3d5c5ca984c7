import functools
import logging
import os
from pathlib import Path

import httpx2
import pytest
from hypothesis import settings

import farseek  # noqa: F401  (sets the environment before torch is imported)
from processes import background, free_port, wait_for

# `make test-gpu` asks for the GPU. Otherwise tests run on the CPU, whatever the machine has.
if os.environ.setdefault("TEST_DEVICE", "cpu") == "cpu":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # so that float32 means the same on both
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # tests run in parallel, and spinning threads would starve one another
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (at Ray's default of 15, a parallel test would starve actors)

# Without a key, a hosted service is refused before any request, so no test can reach one.
for service in ("OPENAI", "GEMINI", "OPENROUTER", "SERPER", "SERPAPI", "JINA"):
    os.environ.pop(f"{service}_API_KEY", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keeps the tests out of the user's own assets, MLflow store and Ray cluster."""
    folder = tmp_path_factory.mktemp("home")
    os.environ["FARSEEK_HOME"] = str(folder)
    os.environ["RAY_ADDRESS"] = "local"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    return folder


@pytest.fixture(autouse=True)
def reset_logger():
    """The CLI's `main` detaches farseek's logger from the root, which would leave later tests' `caplog` empty."""
    logger = logging.getLogger("farseek")
    logger.handlers.clear()
    logger.propagate = True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real test data is not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def store(home):
    from farseek.assets.store import Store

    return Store(home / "assets")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """`checkpoint(family, **options)` is the folder of a tiny random model, built once."""
    import tiny

    return functools.cache(lambda family, **options: tiny.build(family, tmp_path_factory.mktemp(family), **options))


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A library of linked, illustrated pages and one video, and two labelled sounds."""
    import making

    return making.write_world(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def s3():
    """The address of a bucket on a local S3 server, which commands that the tests start can reach too."""
    import boto3

    url = f"http://127.0.0.1:{(port := free_port())}"
    keys = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "EC2_METADATA_DISABLED": "true"}
    with background(["moto_server", "--port", port], Path(os.devnull)), pytest.MonkeyPatch.context() as patch:
        for name, value in keys.items():
            patch.setenv(f"AWS_{name}", value)
        wait_for(lambda: httpx2.get(url).is_success)
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="bucket")
        yield "s3://bucket"
