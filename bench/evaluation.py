"""`farseek eval` against an endpoint that takes a second for each call: one task for the start-up, then 200."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from standins import chat_endpoint, completion


def slow(_body: dict) -> tuple:
    time.sleep(1)
    return completion("\\boxed{1}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chat_endpoint(slow) as (url, _):
        os.environ["FARSEEK_HOME"], seconds = f"{folder}/home", []
        for run, count in enumerate((1, 1, 200)):  # the first makes the MLflow store
            rows = (json.dumps({"question": f"What is {n}?", "answer": n}) for n in range(count))
            (tasks := Path(folder, f"{run}.jsonl")).write_text("\n".join(rows))
            command = [sys.executable, "-m", "farseek", "eval", tasks, f"out={folder}/{run}", "reasoner.model=m"]
            started = time.perf_counter()
            subprocess.run([*command, f"reasoner.base_url={url}"], check=True, stdout=sys.stderr)
            seconds.append(time.perf_counter() - started)
    print(f"1 task     {seconds[1]:5.1f} s\n200 tasks  {seconds[2]:5.1f} s")
    print(f"beyond start-up  {seconds[2] - (seconds[1] - 1):.1f} s")


if __name__ == "__main__":
    main()
