import json
import os
import re
import subprocess
import sys

import pytest

from episodes import picture
from farseek.cli.main import main
from processes import succeed
from standins import chat_endpoint, completion, failure


@pytest.fixture
def folder(tmp_path, monkeypatch, checkpoint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(picture(0))
    (tmp_path / "model").symlink_to(checkpoint("smolvlm"))
    (tmp_path / "text").mkdir()
    (tmp_path / "text/config.json").write_text('{"model_type": "qwen2", "hidden_size": 8}')
    rows = {
        "good": '"description": "it", "box": [1, 2, 30, 40]',
        "inverted": '"description": "it", "box": [30, 2, 1, 40]',
        "unboxed": '"description": "it"',
        "questions": '"question": "Why?", "answers": ["so"]',
    }
    for name, fields in rows.items():
        (tmp_path / f"{name}.jsonl").write_text(f'{{"images": ["a.png"], {fields}}}\n')
    return tmp_path


def exit_of(command):
    with pytest.raises(SystemExit) as raised:
        main(command.split())
    return raised.value.code


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run nothing", "built-in recipes are demo, insight-o3, .*smoke"),
        ("run smoke stages.sfft.steps=1", "no stage sfft"),
        ("run smoke model=model text_model=text", "stage merge: "),
        ("run smoke model=model reasoner.model=stage:merge", "stage:merge names no earlier stage"),
        ("train sft absent.yaml", "absent.yaml: No such file"),
        ("train sft tasks=good.jsonl", "set model"),
        ("train sft model=model", "set tasks"),
        ("train sft model=model tasks=absent.jsonl", "absent.jsonl"),
        ("train sft model=model tasks=inverted.jsonl", r"inverted.jsonl, \w+ 1"),
        ("train sft model=model tasks=unboxed.jsonl", "no task with both a description and a box"),
        ("train sft model=model tasks=good.jsonl dev_tasks=absent.csv", "absent.csv"),
        ("train sft model=text tasks=good.jsonl", "text is a qwen2 model"),
        ("train sft model=./absent tasks=good.jsonl", "absent is not a folder"),
        ("train sft model=models:/nobody/1 tasks=good.jsonl", "not in the MLflow registry"),
        ("train sft model=model tasks=good.jsonl out=text", "already holds other files"),
        ("train grpo model=model tasks=questions.jsonl", "needs reasoner.model"),
        ("train grpo model=model tasks=good.jsonl in_loop_share=0.5 reasoner.model=./model", "good.jsonl has none"),
        ("train sft model=model tasks=questions.jsonl agent=reasoner", "data trajectories"),
        ("train grpo model=model tasks=good.jsonl reward=absent:reward", "absent:reward cannot be imported"),
        ("train grpo model=model tasks=stage:data", "no earlier stage that makes tasks"),
        ("data collage", "set tasks"),
        ("data collage tasks=absent.jsonl", "absent.jsonl: no such file"),
        ("data regions", "set images"),
        ("data regions images=absent", "absent: no such file"),
        ("data questions images=.", "needs a strong model"),
        ("data multihop library=text reasoner.model=m reasoner.base_url=http://127.0.0.1:1", "text"),
        ("locate a.png", "an image and a description"),
        ("locate tasks=questions.jsonl", "with descriptions"),
        ("locate absent.png it", "absent.png: No such file"),
        ("locate good.jsonl it", "good.jsonl is not an image"),
        ("locate a.png it searcher.base_url=http://127.0.0.1/v1", "needs searcher.family"),
        ("ask Why?", "set reasoner.model"),
        ("merge model text --out merged", "text"),
    ],
)
def test_bad_input_is_named_before_anything_starts(folder, command, message):
    before = set(folder.rglob("*"))
    assert re.search(message, exit_of(command))
    assert set(folder.rglob("*")) == before


def test_data_check_prints_tasks_whose_media_open(folder, capsys):
    assert exit_of("data check good.jsonl --json") == 0
    task = json.loads(capsys.readouterr().out)
    assert (task["images"], task["box"]) == ([str(folder / "a.png")], [1, 2, 30, 40])
    (folder / "a.png").unlink()
    assert "a.png" in exit_of("data check good.jsonl")
    assert exit_of("data check good.jsonl check_media=false") == 0


def test_a_searcher_can_be_any_endpoint(folder, capsys):
    with chat_endpoint(lambda _: completion("<think></think><answer>[100, 500, 1000, 1000]</answer>")) as (url, _):
        assert exit_of(f"locate a.png it model=served searcher.base_url={url} searcher.family=qwen3_vl") == 0
    assert capsys.readouterr().out == "[30, 100, 300, 200]\n"


def test_a_batch_gives_a_line_for_each_task_in_order_and_a_bad_image_costs_one(folder, capsys):
    (folder / "batch.csv").write_text("image,description\na.png,one\ngone.png,two\na.png,three\n")
    with chat_endpoint(lambda _: completion("<think></think><answer>[100, 500, 1000, 1000]</answer>")) as (url, _):
        code = exit_of(f"locate tasks=batch.csv model=served searcher.base_url={url} searcher.family=qwen3_vl")
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line.get("box") for line in lines] == [[30, 100, 300, 200], None, [30, 100, 300, 200]]
    assert "gone.png" in lines[1]["error"] and "1 of 3 tasks failed" in code


def test_a_reasoner_that_zooms_by_box_needs_no_searcher(folder, capsys):
    replies = [completion(calls=[("zoom_in", {"region": [0, 0, 500, 500]})]), completion(r"It is \boxed{blue}.")]
    with chat_endpoint(lambda _: replies.pop(0)) as (url, _):
        assert exit_of(f"ask Colour? --image a.png model=./absent reasoner.model=m reasoner.base_url={url}") == 0
    assert capsys.readouterr().out == "blue\n"


def test_doctor_goes_through_every_check_and_says_how_to_mend_each_failure(folder, capsys, monkeypatch):
    def answer(body):
        return completion("OK") if body["model"] == "good" else failure(401, "Wrong key sk-secret")

    monkeypatch.setenv("MY_KEY", "sk-secret")
    with chat_endpoint(answer, include_probes=True) as (url, _):
        assert exit_of(f"doctor device=cpu reasoner.model=good reasoner.base_url={url}") == 0
        assert "ok      reasoner: good answers" in capsys.readouterr().out
        judge = f"judge.model=bad judge.base_url={url} judge.api_key_env=MY_KEY"
        assert "3 check(s) failed" in exit_of(f"doctor device=cpu {judge} model={folder} library=absent")
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("no config.json", "Wrong key", "judge.api_key_env", "is not a library"))
    assert "sk-secret" not in printed


def test_help_and_configs_need_no_heavy_library():
    code = "import sys, farseek.cli.main, farseek.config.loading; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pydantic" in loaded and not {"torch", "ray", "mlflow", "transformers"} & set(loaded)


def test_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"question": "Où?", "answers": ["東京"]}', "utf-8")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert "東京" in succeed(["farseek", "data", "check", tmp_path / "t.jsonl", "--json"], env=environment).stdout
