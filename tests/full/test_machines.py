"""A Ray cluster whose nodes each see a disk of their own at the same path, and share only S3."""

import json
import os
import re
import secrets
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import fsspec
import pytest

from processes import background, can_mount, family_of, free_port, kill, named, run, succeed, survivors, wait_for
from runs import gated, tracked

ROOT = Path(__file__).parents[2]
# Ray's command refuses to join a cluster that keeps to loopback, though the node itself works.
RAY = """
from types import SimpleNamespace
from ray.scripts import scripts
scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
scripts.main()
"""

pytestmark = [pytest.mark.skipif(not can_mount(), reason="it needs mount namespaces"), pytest.mark.timeout(1200)]


class Cluster:
    def __init__(self, folder, s3, cleanup):
        self.folder, self.cleanup, self.nodes = folder, cleanup, {}
        self.work = folder / "work"  # what every node calls its disk
        self.work.mkdir()
        self.port, self.dashboard = free_port(), free_port()
        self.temporary = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.environment = {
            **os.environ,
            "FARSEEK_HOME": str(self.work / "home"),
            "FARSEEK_ASSETS": f"{s3}/assets",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_ADDRESS": f"127.0.0.1:{self.port}",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
        }

    def add(self, name):
        (disk := self.folder / name).mkdir()
        mounts = f"mount --bind {disk} {self.work}"
        if self.nodes:
            unpacked = f"{self.temporary}/session_latest/runtime_resources"  # a job's working directory
            mounts += f" && mkdir -p {unpacked} && mount -t tmpfs none {unpacked}"
            role = ["--address", f"127.0.0.1:{self.port}"]
        else:
            role = ["--head", "--port", self.port, "--dashboard-port", self.dashboard, "--temp-dir", self.temporary]
            role += ["--ray-client-server-port", free_port()]
        start = ["python", "-c", RAY, "start", "--block", *role, "--dashboard-agent-listen-port", free_port()]
        start += ["--min-worker-port", 0, "--max-worker-port", 0, "--object-store-memory", 2 * 10**9]
        mount = ["-rm", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
        log = self.folder / f"{name}.log"
        self.nodes[name] = self.cleanup.enter_context(
            background([shutil.which("unshare"), *mount, *start], log, env=self.environment)
        )
        wait_for(lambda: "Ray runtime started" in log.read_text() or self.nodes[name].poll())
        assert self.nodes[name].poll() is None

    def job(self, verb, *arguments):
        return ["ray", "job", verb, "--address", f"http://127.0.0.1:{self.dashboard}", *arguments]

    def submit(self, name, *arguments, **variables):
        runtime = json.dumps({"working_dir": str(ROOT / "jobs"), "env_vars": variables})
        return self.job("submit", "--submission-id", name, "--runtime-env-json", runtime, "--", "python", *arguments)

    def actors(self, title):
        return [actor for node in self.nodes.values() for actor in named(node, title)]


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), s3, cleanup)
        for name in "head", "worker":
            cluster.add(name)
        yield cluster
    shutil.rmtree(cluster.folder)  # several GB


def test_the_main_job_runs_on_two_machines(cluster, s3):
    submit = cluster.submit("smoke", "run.py", "smoke", "learners=2", f"out={s3}/smoke")
    printed = succeed(submit, timeout=1100, env=cluster.environment).stdout
    assert all(text in printed for text in ("served", "unmerged", "models:/farseek-smoke/1"))
    stored = {path.removeprefix("bucket/smoke/") for path in fsspec.filesystem("s3").find(f"{s3}/smoke")}
    assert {"run.json", "grpo/model/model-00001.safetensors", "eval/grpo/report.html"} <= stored
    assert not [name for name in stored if "checkpoints" in name or name.startswith(".models")]
    # The worker did a share of the work, with what it fetched; the run's own files never came to it.
    worker = cluster.folder / "worker/home"
    assert list(worker.glob("models/*/*.safetensors")) and list(worker.glob("assets-*/*/img_*"))
    assert not list(worker.glob("s3/bucket/smoke/data")) and not list(cluster.work.iterdir())


DEALT = """
import ray
from farseek.cluster.placement import placed
from farseek.config.loading import settings_from

@ray.remote
class Probe:
    def node(self):
        return ray.get_runtime_context().get_node_id()

ray.init()
with placed(settings_from({}), {"learner": 8}) as placement:
    nodes = ray.get([actor.node.remote() for actor in placement.start(Probe, "learner")])
assert nodes[0] != nodes[1] and nodes == nodes[:2] * 4, nodes
"""


def test_learners_on_cpus_are_dealt_out_to_the_machines_in_turn(cluster):
    succeed(["python", "-c", DEALT], env=cluster.environment)


def test_a_local_out_that_one_learner_cannot_see_is_refused(cluster, job):
    with gated() as gate:
        given = [*job.given, *gate.settings, "learners=2", f"out={cluster.work}/out"]
        done = run(cluster.submit("unshared", "train.py", "grpo", *given), env=cluster.environment)
    assert done.returncode and f"does not see {cluster.work}/out; put `out` on a shared file system" in done.stdout


def test_a_run_is_stopped_loses_a_machine_and_then_its_drivers_disk_and_ends_as_an_unbroken_one(
    cluster, job, s3, tmp_path
):
    out, store = cluster.folder / "head/home/s3/bucket/faults", f"sqlite:///{tmp_path}/mlflow.db"
    # The model and the tasks are on the driver's machine alone.
    shutil.copytree(job.given[0].removeprefix("model="), cluster.folder / "head/model")
    shutil.copytree(job.folder, cluster.folder / "head/tasks", ignore=shutil.ignore_patterns("out"))
    given = [*job.given, f"model={cluster.work}/model", f"tasks={cluster.work}/tasks/tasks.jsonl", f"out={s3}/faults"]
    with gated() as gate:

        def submit(name):
            arguments = ["train.py", "grpo", *given, *gate.settings, "learners=2"]
            return cluster.submit(name, *arguments, MLFLOW_TRACKING_URI=store)

        gate.close_after(out, 3)
        with background(submit("stopped"), tmp_path / "stopped", env=cluster.environment) as client:
            gate.wait()
            assert "another farseek is writing to s3://" in run(submit("second"), env=cluster.environment).stdout
            started = [*cluster.actors("train.py grpo"), *cluster.actors("ray::LearnerActor")]
            started += [*cluster.actors("ray::SamplerActor"), *cluster.actors("ray::RolloutActor")]
            succeed(cluster.job("stop", "stopped"), timeout=30, env=cluster.environment)
            assert len(started) >= 5 and not survivors(started, 30) and client.wait(30) is not None
        gate.open(lambda: gate.close_after(out, 5))

        with background(submit("lost"), log := tmp_path / "lost", env=cluster.environment) as client:
            gate.wait()
            assert named(cluster.nodes["worker"], "ray::LearnerActor")
            kill(family_of(cluster.nodes["worker"]))
            gate.open()
            assert client.wait(240)
        assert "Resuming after step 2" in log.read_text() and "the same command resumes" in log.read_text()
        assert "Traceback" not in log.read_text()

        shutil.rmtree(cluster.folder / "head/home")
        cluster.add("replacement")
        assert re.search("Resuming after step [45]", succeed(submit("last"), env=cluster.environment).stdout)
    fsspec.filesystem("s3").get(f"{s3}/faults/", str(tmp_path / "out"), recursive=True)
    assert job.is_unbroken(tmp_path / "out")
    assert tracked(store, tmp_path / "out")[1]["grpo"].info.status == "FINISHED"
