"""A one-node Ray cluster on loopback that takes submitted jobs."""

import os
import secrets
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from processes import background, free_port, succeed, wait_for

ROOT = Path(__file__).parents[1]


@dataclass
class Cluster:
    dashboard_url: str
    environment: dict

    def submit_recipe(self, arguments, timeout):
        """Run jobs/run.py through `ray job submit`, and return the job's output."""
        submit = ["ray", "job", "submit", "--address", self.dashboard_url, "--working-dir", "jobs"]
        command = [*submit, "--", "python", "run.py", *arguments]
        return succeed(command, timeout=timeout, cwd=ROOT, env=self.environment).stdout


@contextmanager
def start_cluster(directory):
    port, dashboard_port = free_port(), free_port()
    environment = {
        **os.environ,
        "FARSEEK_HOME": str(directory / "home"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback
    }
    log_path = directory / "ray.log"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short_path:  # a socket's path has 107 bytes
        command = ["ray", "start", "--head", "--block", "--port", port, "--temp-dir", short_path]
        command += ["--dashboard-port", dashboard_port, "--dashboard-agent-listen-port", free_port()]
        command += ["--ray-client-server-port", free_port()]
        with background(command, log_path, env=environment):
            wait_for(lambda: "Ray runtime started" in log_path.read_text())
            yield Cluster(f"http://127.0.0.1:{dashboard_port}", environment)
