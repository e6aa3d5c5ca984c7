import os
import re

from farseek import ENVIRONMENT
from processes import background, family_of, kill, named, succeed, survivors, wait_for

LITTERING = """
import threading, time
import ray
from farseek.cluster.session import connected

def litter(refs):
    while refs:
        cycle = [refs.pop()]
        cycle.append(cycle)
        del cycle
        _ = [[] for _ in range(1000)]  # sets the collector off
        time.sleep(0.0002)

with connected():
    threading.Thread(target=litter, args=([ray.put(n) for n in range(3000)],), daemon=True).start()
print("survived")
"""


def test_another_thread_may_hold_rays_garbage_while_ray_shuts_down():
    assert "survived" in succeed(["python", "-c", LITTERING]).stdout


def test_no_library_reports_usage():
    asked = """
import farseek
from huggingface_hub import constants
from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY
from ray._common.usage.usage_lib import usage_stats_enabled
print(not constants.HF_HUB_DISABLE_TELEMETRY, not MLFLOW_DISABLE_TELEMETRY.get(), usage_stats_enabled())
"""
    bare = {name: value for name, value in os.environ.items() if name not in ENVIRONMENT}
    assert succeed(["python", "-c", asked], env=bare).stdout.split() == ["False"] * 3


# Ray allows its GCS no time to start, until farseek logs that it retries.
SLOW_STARTUP = """
import logging, os, sys, time
import psutil, ray
from farseek.cluster.session import connected
from farseek.errors import FarseekError

def list_running_children():
    time.sleep(0.5)
    return [child.name() for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]

class RestoreTimeout(logging.Handler):
    def emit(self, record):
        print(record.getMessage(), list_running_children(), flush=True)
        if sys.argv[1] == "recovers":
            del os.environ["RAY_gcs_server_port_wait_time_s"]

os.environ["RAY_gcs_server_port_wait_time_s"] = "0"
logging.getLogger("farseek").addHandler(RestoreTimeout(logging.WARNING))
try:
    with connected():
        print("result", ray.get(ray.remote(lambda: 6 * 7).remote()), flush=True)
except FarseekError as error:
    print(error)
print("remaining", list_running_children())
"""


def test_a_startup_timeout_is_retried_after_its_processes_are_killed():
    lines = succeed(["python", "-c", SLOW_STARTUP, "recovers"]).stdout.splitlines()
    assert lines[0].startswith("Ray did not start; retrying.") and lines[0].endswith("[]")
    assert lines[1:] == ["result 42", "remaining []"]


def test_a_second_startup_timeout_gives_one_message_and_leaves_no_process():
    done = succeed(["python", "-c", SLOW_STARTUP, "persists"])
    _, message, remaining = done.stdout.splitlines()
    assert message.startswith("Ray did not start in 2 attempts") and "Timed out" in message
    assert remaining == "remaining []" and "Traceback" not in done.stderr


WAITING = """
import subprocess, time
from farseek.cluster.session import connected

with connected():
    print("connected", subprocess.Popen(["sleep", "100"]).pid, flush=True)
    time.sleep(100)
"""


def test_sigkill_of_the_driver_ends_every_ray_process_and_no_other(tmp_path):
    log = tmp_path / "log"
    with background(["python", "-c", WAITING], log) as driver:
        unrelated_pid = int(wait_for(lambda: re.search(r"connected (\d+)", log.read_text()))[1])
        descendants = family_of(driver)
        try:
            agents = named(driver, "Agent") or named(driver, "agent")
            assert agents
            for agent in agents:
                agent.suspend()  # as one that blocks on the dead GCS, or gets no CPU time
            driver.kill()
            assert not survivors([process for process in descendants if process.pid != unrelated_pid], 10)
            assert [process.pid for process in survivors(descendants, 0)] == [unrelated_pid]
        finally:
            kill(descendants)
