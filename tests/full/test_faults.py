"""Real faults, in the middle of real runs."""

import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import httpx2
import pytest
import safetensors.torch

from episodes import picture
from processes import background, can_mount, family_of, free_port, kill, named, run, succeed, survivors, wait_for
from runs import SMALL, gated, reasoner, tracked
from served import data_url, farseek_serve, replicas
from standins import failure


def train(job, gate, out, *more):
    return ["farseek", "train", "grpo", *job.given, *gate.settings, f"out={out}", *more]


def checkpoints(out):
    return sorted(path.parent.name for path in out.glob("checkpoints/*/checkpoint.json"))


@pytest.mark.parametrize("broadcast", [False, True])
def test_rollout_actors_and_samplers_that_die_restart_with_the_current_weights(job, tmp_path, broadcast):
    """The reasoner is rate-limited as well."""
    requests, out = itertools.count(), tmp_path / "out"
    with gated(lambda body: failure(429, "slow down") if next(requests) % 7 == 6 else reasoner(body)) as gate:
        gate.close_after(out, 1)
        command = train(job, gate, out, f"broadcast={broadcast}", f"samplers={1 + broadcast}")
        with background(command, tmp_path / "log") as process:
            for after, victims in (3, ["Rollout"]), (5, ["Sampler"]), (99, ["Sampler", "Rollout"]):
                gate.wait()
                kill([named(process, f"ray::{victim}Actor")[0] for victim in victims])
                gate.open(lambda after=after: gate.close_after(out, after))
            assert process.wait(200) == 0
    assert (tmp_path / "log").read_text().count("1 sampler(s) died") == 2 and job.is_unbroken(out)


def test_an_evaluation_outlives_its_sampler_and_its_examiner(job, checkpoint, tmp_path):
    command = ["farseek", "eval", job.folder / "tasks.jsonl", f"model={checkpoint('smolvlm')}", f"out={tmp_path}/out"]
    with gated() as gate:
        gate.close_when(lambda: True)
        with background([*command, *SMALL, "sampling.max_new_tokens=6", *gate.settings], tmp_path / "log") as process:
            gate.wait()
            (sampler,), (examiner,) = named(process, "ray::SamplerActor"), named(process, "ray::ExaminerActor")
            kill([sampler, examiner])
            gate.open()
            assert process.wait(200) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["total"], summary["correct"], summary["errors"]) == (4, 4, 0)


def test_a_learner_and_then_the_driver_die_in_the_middle_of_a_checkpoint(job, home, tmp_path):
    out, log = tmp_path / "out", tmp_path / "log"
    with gated() as gate:
        for whole, learners, victim in (2, 2, "ray::LearnerActor"), (4, 1, "train grpo"):
            gate.close_after(out, whole + 1)
            with background(train(job, gate, out, f"learners={learners}"), log) as process:
                gate.wait()
                # Through a pipe, the learner writes only as much of the file as the test reads.
                (half := out / f"checkpoints/step-{whole + 2:07}/state-00000.safetensors").parent.mkdir()
                os.mkfifo(half)
                gate.open()
                with half.open("rb") as pipe:
                    # Two of Ray's agents try for a minute to report that their node has gone.
                    start, family = pipe.read(10_000), {*family_of(process)} - {*named(process, "Agent")}
                    kill(named(process, victim))
                    assert process.wait(60) and not survivors(family, 30)
            half.unlink(missing_ok=True)
            half.parent.mkdir(exist_ok=True)
            half.write_bytes(start)
            assert checkpoints(out) == [f"step-{whole:07}"]
        assert "a Ray actor died; the same command resumes" in log.read_text() and "Traceback" not in log.read_text()
        assert "Resuming after step 2" in log.read_text()
        assert "Resuming after step 4" in succeed(train(job, gate, out)).stderr
    assert job.is_unbroken(out) and not (out / "checkpoints").exists()
    client, runs = tracked(f"sqlite:///{home}/mlflow.db", out)
    assert {metric.step for metric in client.get_metric_history(runs["grpo"].info.run_id, "loss")} == {*range(1, 9)}


@pytest.mark.skipif(not can_mount(), reason="a small disk needs a mount namespace")
def test_a_full_disk_leaves_the_last_checkpoint_intact(job, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=24m none {disk} && touch {disk}/mounted && exec sleep 600"
    with background([shutil.which("unshare"), "-rm", "sh", "-c", mount], tmp_path / "mount") as holder, gated() as gate:
        out = Path(f"/proc/{holder.pid}/root{disk}/out")
        wait_for(out.with_name("mounted").exists)
        gate.close_after(out, 3)
        with background(train(job, gate, out), log := tmp_path / "log") as process:
            gate.wait()
            out.with_name("ballast").write_bytes(bytes(shutil.disk_usage(out).free - 100_000))
            gate.open()
            assert process.wait(100) == 1
        assert f"farseek: No space left on device at {out}" in log.read_text() and "Traceback" not in log.read_text()
        assert [path.name for path in out.glob("checkpoints/*")] == ["step-0000002"]
        out.with_name("ballast").unlink()
        assert "Resuming after step 2" in succeed(train(job, gate, out)).stderr
        assert job.is_unbroken(out)


def test_a_run_that_diverges_keeps_a_checkpoint_of_finite_weights(job, tmp_path):
    done = run(["farseek", "train", "sft", *job.given, "lr=1e30", "checkpoint_every=1", f"out={tmp_path}/out"])
    assert done.returncode == 1 and "is not finite" in done.stderr and "Traceback" not in done.stderr
    (state,) = tmp_path.glob("out/checkpoints/*/state-*")
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load_file(state).values())
    assert not (tmp_path / "out/model").exists()


@pytest.mark.parametrize("tracking", ["up", "down"])
def test_ctrl_c_ends_a_run_promptly_and_a_second_run_at_its_out_is_refused(job, home, tmp_path, tracking):
    out, log = tmp_path / "out", tmp_path / "log"
    store = {"up": f"sqlite:///{home}/mlflow.db", "down": f"http://127.0.0.1:{free_port()}"}[tracking]
    options = {"start_new_session": True, "env": {**os.environ, "MLFLOW_TRACKING_URI": store}}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with gated() as gate:
        gate.close_after(out, 3)
        with background(train(job, gate, out), log, **options) as process:
            gate.wait()
            assert "another farseek is writing" in run(train(job, gate, out)).stderr
            family = family_of(process)
            sockets = [own for member in family for own in member.net_connections("tcp")]
            hosts = {end.ip.removeprefix("::ffff:") for own in sockets for end in (own.laddr, own.raddr) if end}
            assert hosts <= {"127.0.0.1", "::1"} and len(sockets) > 20  # nothing is open to others, or sent to them
            os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
            assert process.wait(30) == 130 and not survivors(family, 10)
    assert "Traceback" not in log.read_text() and checkpoints(out) == ["step-0000002"]
    if tracking == "up":
        assert tracked(store, out)[1]["grpo"].info.status == "KILLED"
        assert "belongs to a run with kl of grpo" in run(train(job, gate, out, "kl=0.5")).stderr


def test_a_replica_that_hangs_times_its_callers_out_and_is_replaced(checkpoint, tmp_path):
    values = {"model": checkpoint("smolvlm"), "sampling.max_new_tokens": 6, "serve.timeout": 4}
    values |= {"searcher.max_pixels": 4096, "searcher.system_prompt": ""}
    with farseek_serve(values, tmp_path / "log") as (url, process):

        def status():
            request = {"image": data_url(picture(0)), "description": "it"}
            return httpx2.post(f"{url}/v1/locate", json=request, timeout=60).status_code

        wait_for(lambda: status() == 200)
        (replica,) = replicas(process, "searcher")
        replica.suspend()
        assert status() == 408
        wait_for(lambda: status() == 200, 300)
        assert [own for own in replicas(process, "searcher") if own != replica]
