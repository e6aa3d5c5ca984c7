"""The docs' commands, word for word. Each model's name is a folder with a tiny one, and each run is short."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tiny_text
from making import signs, write_site
from processes import background, free_port, succeed, wait_for
from runs import four_tasks, metrics
from standins import chat_endpoint, completion
from writer import writer

ROOT = Path(__file__).parents[2]
SMALL = "sampling.max_new_tokens=6 searcher.max_pixels=16384 reasoner.max_pixels=16384 reasoner.max_turns=3"
SHELL = """
set -e -o pipefail
farseek() {
    more=()
    case "$1" in
        train) more+=(steps=1 batch=2 group=2 reward=random $SMALL) ;;
        eval | ask | serve) more+=($SMALL) ;;
        locate)  # random weights write no box
            command farseek "$@" $SMALL 2> locate.log && return 1
            grep --only-matching "no valid answer" locate.log
            return ;;
    esac
    case "$*" in *reasoner.model=gpt*) more+=(reasoner.base_url=$STRONG) ;; esac
    command farseek "$@" "${more[@]}"
}
"""

pytestmark = pytest.mark.timeout(900)


def solve(_question, body):
    if "tools" in body:
        searched = any(message["role"] == "tool" for message in body["messages"])
        return "ochre" if searched else completion(calls=[("text_search", {"query": "harbour"})])


def block(page, number=0):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[number]


@pytest.fixture
def user(checkpoint, world, tmp_path):
    """Options for a shell in a folder that has all that the docs take for granted."""
    (tmp_path / "maps").mkdir()
    for n in range(10):
        (tmp_path / f"maps/{n}.png").write_bytes(signs([(f"Pier {n}", (30 * n, 40))], (480, 320))[0])
    shutil.copy(tmp_path / "maps/0.png", tmp_path / "map.png")
    write_site(tmp_path / "archive")
    for name in "regions.jsonl", "dev.jsonl":
        four_tasks(tmp_path).rename(tmp_path / name)
    model = checkpoint("qwen3_vl", max_position_embeddings=8192)
    for name in "Qwen/Qwen3-VL-2B-Instruct", "Qwen/Qwen3-VL-8B-Thinking", "HuggingFaceTB/SmolVLM-256M-Instruct":
        shutil.copytree(model, tmp_path / name)
    tiny_text.build("qwen3_vl", tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct")
    with chat_endpoint(writer(solve)) as (url, _):
        variables = {"HOME": str(tmp_path), "HF_HOME": os.environ.get("HF_HOME", f"{Path.home()}/.cache/huggingface")}
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "STRONG": url, "SMALL": SMALL}
        yield {"cwd": tmp_path, "env": os.environ | variables}


def typed(user, commands):
    return succeed([shutil.which("bash"), "-c", SHELL + commands], timeout=800, **user).stdout


def test_the_readme_and_what_builds_on_it(user, tmp_path):
    assert [shlex.split(line, comments=True) for line in block("README.md").splitlines()] == [
        ["make", "demo"],  # test_installs.py runs its stages at the size of `smoke`
        ["make", "test"],
    ]
    printed = typed(user, block("README.md", 1))
    assert printed.endswith("ochre\n") and json.loads((tmp_path / "runs/score/summary.json").read_text())["total"]
    assert "harbour" in typed(user, block("docs/search.md")) and "img_" in typed(user, block("docs/tools.md"))
    typed(user, block("docs/data.md"))
    assert metrics(tmp_path / "runs/sft")[0]["grad_norm"] > 0

    command = [shutil.which("bash"), "-c", f"{SHELL}{block('docs/serving.md').strip()} --port {(port := free_port())}"]
    with background(command, log := tmp_path / "serve.log", **user):
        wait_for(lambda: "Serving at" in log.read_text())
        upload, search = block("docs/serving.md", 1).replace("8000", str(port)).splitlines()
        (image,) = re.findall(r"img_\w+", typed(user, upload))
        assert json.loads(typed(user, re.sub(r"img_\w+", image, search)))["image_id"] == image


def test_training_scoring_and_merging_a_searcher(user, tmp_path):
    typed(user, block("docs/training.md"))
    (tmp_path / "runs/sft").symlink_to("warm")
    assert "iou on 4 tasks" in typed(user, block("docs/evaluation.md").partition("\n\n")[0])
    assert typed(user, block("docs/agents.md") + block("docs/agents.md", 1)) == "no valid answer\nochre\n"
    assert "Merged" in typed(user, block("docs/merging.md").partition("\n")[2])


def test_training_a_reasoner(user, world, tmp_path):
    (tmp_path / "library").symlink_to(world.library)
    *training, asking = block("docs/reasoner-training.md").splitlines()
    user["env"]["SMALL"] += " reasoner.max_new_tokens=6"
    typed(user, "\n".join(training))
    assert metrics(tmp_path / "runs/sft")[0]["grad_norm"] > 0 and metrics(tmp_path / "runs/rl")[0]["turns"] >= 1
    # After one step, random weights have nothing to say.
    assert "the reasoner gave no answer (truncated)" in typed(user, f"! {asking} 2>&1")
