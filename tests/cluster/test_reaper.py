import sys

import psutil

from farseek.cluster.reaper import Reaper
from processes import kill, survivors


def test_a_process_that_another_thread_starts_during_startup_is_not_killed(tmp_path):
    script = tmp_path / "package/agent.py"
    script.parent.mkdir()
    script.write_text("import time; time.sleep(100)")
    reaper = Reaper(script.parent)
    processes = [psutil.Popen([sys.executable, script]), psutil.Popen(["sleep", "100"])]
    try:
        reaper.end_startup()
        reaper.kill_processes()
        processes[0].wait(10)
        assert survivors(processes, 0.2) == processes[1:]
    finally:
        kill(processes)
        psutil.wait_procs(processes)
