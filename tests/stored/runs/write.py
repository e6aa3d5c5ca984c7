"""Writes an interrupted recipe of four stages to tests/stored/runs/VERSION.zip: python tests/stored/runs/write.py

Its data stage is real and finished, its SFT stage is finished, and its GRPO stage has a checkpoint.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

from scripted_stages import ScriptedStages, write_model, write_region_tasks
from standins import chat_endpoint, completion
from stored.samples import get_new_archive_path

if __name__ == "__main__":
    archive = get_new_archive_path(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as home:
        os.chdir(directory)
        os.environ["FARSEEK_HOME"] = home
        write_model("model")
        write_region_tasks("tasks.jsonl", question="Which line?", answer="12")
        grpo = {"reasoner": {"model": "gpt-5-mini"}, "tools": {"budgets": {"zoom_in": 2}}}
        stages = {"data": {}, "sft": {}, "grpo": grpo, "eval": {}}
        # The splits name their images by absolute paths, which do not survive unpacking.
        recipe = ScriptedStages(stages, model="model", tasks="tasks.jsonl", check_media=False)
        with chat_endpoint(lambda _: completion("12")) as (url, _), suppress(KeyboardInterrupt):
            recipe.run(f"stages.grpo.reasoner.base_url={url}", interrupt_at="grpo")
        shutil.make_archive(str(archive), "zip")
