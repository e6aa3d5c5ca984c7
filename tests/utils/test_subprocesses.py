from processes import background, family_of, kill, survivors, wait_for

BUSY_WORKERS = """
import time
from farseek.utils.subprocesses import call_in_new_process, map_in_subprocesses

def work():
    print("working", flush=True)
    time.sleep(100)

list(map_in_subprocesses(abs, [1, -2]))
call_in_new_process(work)
"""


def test_no_worker_outlives_a_caller_that_gets_sigkill(tmp_path):
    log = tmp_path / "log"
    with background(["python", "-c", BUSY_WORKERS], log) as caller:
        wait_for(lambda: "working" in log.read_text())
        descendants = family_of(caller)
        try:
            caller.kill()
            assert not survivors(descendants, 10)
        finally:
            kill(descendants)
