"""What a second `farseek eval` into the same `out` reuses, redoes, marks or refuses.

Episodes run in this process, on the real examiner and HTTP stand-ins. test_eval.py runs them in Ray actors.
"""

import asyncio
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from farseek import wiring
from farseek.assets.store import Store
from farseek.cli.main import main
from farseek.stages import reporting, score
from farseek.tasks.reading import read_tasks
from farseek.tasks.writing import write_tasks
from farseek.tracking import Run
from farseek.types import Task
from standins import chat_endpoint, completion, failure, web_server
from stored.write_evaluations import BM25, QUESTIONS, build_command, reply_to, write_inputs, write_rows

SAMPLE = Path(__file__).parents[1] / "stored/evaluations/5cb3427.zip"
EXAMINE_IN_RAY = score.Hosts.examine
LOCAL_MODEL = ["eval", "regions.jsonl", "model=model", "out=local"]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs commands in an empty directory. `cli.reply_to` answers for every model, and `cli.requests` lists calls."""
    monkeypatch.chdir(tmp_path)
    cli = SimpleNamespace(reply_to=reply_to)

    def run(*arguments, fails=False):
        cli.requests.clear()
        with pytest.raises(SystemExit) as exited:
            main(list(arguments))
        output = "".join(capsys.readouterr()) + str(exited.value.code)
        assert bool(exited.value.code) == fails, output
        return output

    def examine(_hosts, settings, trials, pictures):
        if settings.eval.scores == "boxes":  # the endpoint also stands in for a local model's sampler
            searcher = settings.searcher.model_copy(update={"base_url": url, "family": "qwen3_vl"})
            settings = settings.model_copy(update={"model": "s", "searcher": searcher})

        async def examine_all():
            examiner = wiring.build_examiner(settings, pictures)
            return [await examiner.examine(*trial) for trial in trials]

        return asyncio.run(examine_all())

    monkeypatch.setattr(score.Hosts, "examine", examine)
    with chat_endpoint(lambda body: cli.reply_to(body)) as (url, cli.requests):
        cli.run = run
        cli.evaluate = lambda name, *overrides, fails=False: run(*build_command(name, url), *overrides, fails=fails)
        yield cli


def read_summary(out):
    return json.loads(Path(out, "summary.json").read_text())


def read_rows(out):
    return {row["id"]: row for row in map(json.loads, Path(out, "results.jsonl").read_text().splitlines())}


def recolour_image():
    """The file keeps its name and its size."""
    Image.new("RGB", (64, 64), "blue").save("scan.bmp")


def write_model(directory="model", **files):
    Path(directory).mkdir(exist_ok=True)
    Path(directory, "config.json").write_text('{"model_type": "qwen3_vl"}')
    Path(directory, "model.safetensors").write_bytes(b"weights")
    for name, content in files.items():
        Path(directory, f"{name}.json").write_text(json.dumps(content))


def test_a_changed_image_is_evaluated_again_and_restoring_it_costs_nothing(cli):
    write_inputs()
    original = Path("scan.bmp").read_bytes()
    cli.evaluate("answers")
    cli.evaluate("answers")
    assert not cli.requests and read_summary("answers")["unverified"] == 0
    recolour_image()
    cli.reply_to = lambda body: completion("no")
    output = cli.evaluate("answers")
    assert [body["model"] for body in cli.requests] == ["m", "j"] and "such as: exact" in output
    assert not read_rows("answers")["exact"]["correct"]
    Path("scan.bmp").write_bytes(original)
    cli.evaluate("answers")
    assert not cli.requests and read_rows("answers")["exact"]["correct"]


def test_a_reindexed_library_is_refused_by_name(cli):
    write_inputs()
    cli.run("index", "docs", "--out", "library", *BM25)
    cli.evaluate("limited")
    Path("docs/harbour.txt").write_text("The harbour wall was built by Bob Smith in 1901.")
    cli.run("index", "docs", "--out", "library", *BM25)
    assert "`library` had other content" in cli.evaluate("limited", fails=True)


def test_an_edited_farseek_json_is_refused_by_name(cli):
    write_inputs()
    write_model(farseek={"version": 1, "searcher": {"max_turns": 3}})
    cli.run(*LOCAL_MODEL)
    Path("model/farseek.json").write_text(json.dumps({"version": 1, "searcher": {"max_turns": 5}}))
    output = cli.run(*LOCAL_MODEL, fails=True)
    assert "`model` had other content" in output or "searcher.max_turns" in output


def test_weights_are_identified_by_content_and_not_by_modification_time(cli):
    write_inputs()
    write_model()
    cli.run(*LOCAL_MODEL)
    weights = Path("model/model.safetensors")
    os.utime(weights, (0, 0))
    cli.run(*LOCAL_MODEL)
    assert not cli.requests
    weights.write_bytes(b"WEIGHTS")
    os.utime(weights, (0, 0))
    assert "`model` had other content" in cli.run(*LOCAL_MODEL, fails=True)


def test_an_episode_that_awaits_its_judge_is_not_reused_with_another_library(cli):
    write_inputs()
    write_rows("questions.jsonl", [{"question": "Where?", "answer": "Paris"}])
    cli.run("index", "docs", "--out", "library", *BM25)
    cli.reply_to = lambda body: failure(400, "down") if body["model"] == "j" else completion("Lyon")
    cli.evaluate("answers", "library=library", fails=True)
    Path("docs/harbour.txt").write_text("The wall is in Paris.")
    cli.run("index", "docs", "--out", "library", *BM25)
    assert "`library` had other content" in cli.evaluate("answers", "library=library", fails=True)


def test_compare_refuses_a_task_whose_image_changed_and_accepts_a_renamed_one(cli):
    write_inputs()
    cli.evaluate("boxes")
    Path("scan.bmp").rename("renamed.bmp")
    regions = Path("regions.jsonl").read_text()
    Path("regions.jsonl").write_text(regions.replace("scan.bmp", "renamed.bmp"))
    cli.evaluate("boxes", "out=renamed")
    Path("regions.jsonl").write_text(regions)
    recolour_image()
    cli.evaluate("boxes", "out=recoloured")
    assert "is not the same task" in cli.run("compare", "boxes", "recoloured", fails=True)
    assert "without a valid answer: 1 in the first, and 1 in" in cli.run("compare", "boxes", "renamed")


@pytest.mark.parametrize("reply", [completion("I cannot tell."), completion("<think>Looking", finish="length")])
def test_a_failed_search_is_counted_and_never_shown_as_not_found(cli, reply):
    write_inputs()
    cli.reply_to = lambda body: reply if "malformed mark" in str(body) else reply_to(body)
    output = cli.evaluate("boxes")
    rows = read_rows("boxes")
    assert [rows["malformed"][key] for key in ("answer", "score", "error")] == [None, 0, None]
    assert "no valid answer" in rows["malformed"]["failure"]
    assert [rows["absent"][key] for key in ("answer", "score", "failure")] == ["not found", 1, None]
    summary = read_summary("boxes")
    assert [summary[key] for key in ("failed_searches", "failed_search_share", "errors")] == [1, 1 / 3, 0]
    report = Path("boxes/report.html").read_text()
    assert "1 of 3 searches (33.3%)" in output and "1 of 3 searches (33.3%)" in report
    assert report.count('"answer": "not found"') == report.count('"verdict": "failed"') == 1
    cli.evaluate("boxes")
    assert not cli.requests


def test_a_tiled_search_counts_all_its_looks(cli):
    Image.effect_noise((512, 512), 64).save("map.png")
    write_rows("regions.jsonl", [{"id": "a", "description": "a mark", "box": [0, 0, 9, 9], "image": "map.png"}])
    status, body = completion("<think>Nothing.</think><answer>[0, 0, 0, 0]</answer>")
    cli.reply_to = lambda _: (status, body | {"usage": {"prompt_tokens": 10, "completion_tokens": 2}})
    cli.evaluate("boxes", "searcher.tiles=16", "searcher.max_pixels=65536")
    look_count = len(cli.requests)
    row = read_rows("boxes")["a"]
    assert look_count > 1
    assert (row["turns"], row["prompt_tokens"], row["reply_tokens"]) == (look_count, 10 * look_count, 2 * look_count)


def test_overlap_with_training_images_is_reported_by_content(cli):
    from farseek.evaluation.overlap import record_training_images

    write_inputs()
    write_model()
    shutil.copy("scan.bmp", "trained-on.bmp")
    record_training_images(Path("model"), [Task("1", images=("trained-on.bmp",))])
    Image.new("RGB", (64, 64), "green").save("new.bmp")
    region = {"description": "the found mark", "box": [0, 0, 32, 32]}
    write_rows("regions.jsonl", [{"id": name, "image": f"{name}.bmp", **region} for name in ("scan", "new")])
    output = cli.run(*LOCAL_MODEL)
    assert "50.0% of the tasks show one of the model's training images" in output and "On test tasks" not in output
    assert {name: row["has_training_image"] for name, row in read_rows("local").items()} == {"scan": True, "new": False}
    summary = read_summary("local")
    assert (summary["training_overlap"], summary["without_training_images"]["total"]) == (0.5, 1)
    assert "Without training images" in Path("local/report.html").read_text()


def test_a_model_without_a_record_of_its_training_images_is_not_reported_as_clean(cli):
    write_inputs()
    write_model(farseek={"version": 1})
    assert "cannot be ruled out" in cli.run(*LOCAL_MODEL)
    assert "training_overlap" not in read_summary("local")


def test_a_data_directory_is_evaluated_on_its_test_split(cli):
    write_inputs()
    found, absent, _ = read_tasks("regions.jsonl")
    Path("made").mkdir()
    write_tasks([found, absent], Path("made/tasks.parquet"))
    write_tasks([replace(found, id="held-out")], Path("made/test.parquet"))
    cli.evaluate("boxes", "test_tasks=made")
    assert list(read_rows("boxes")) == ["held-out"]


def test_metric_names_hold_no_model_path(cli):
    write_inputs()
    write_model("checkpoint-x")
    cli.run(*LOCAL_MODEL, "model=checkpoint-x")
    run = Run("", json.loads(Path("local/run.json").read_text())["id"])
    names = [name for own in (run, run.child("eval")) for name in run.client.get_run(own.id).data.metrics]
    assert "iou" in names and not any("checkpoint" in name for name in names)


def test_stored_answers_are_rescored_without_calls_and_keep_their_verdicts(cli):
    shutil.unpack_archive(SAMPLE)
    before = {name for name, row in read_rows("answers").items() if row["correct"]}
    assert before == {"exact", "false-accept", "alternatives", "judged-correct"}
    for _ in range(2):
        output = cli.evaluate("answers")
        rows = read_rows("answers")
        assert not cli.requests and rows.keys() == QUESTIONS.keys()
        assert {name for name, row in rows.items() if row["correct"]} == {"exact", "false-reject", "judged-correct"}
        assert {name for name, row in rows.items() if row["unverified"]} == {"false-accept", "alternatives"}
        assert "2 of 6 results" in output


def test_a_stored_subset_keeps_its_episodes_and_is_marked_as_unverified(cli):
    shutil.unpack_archive(SAMPLE)
    paid_ids = read_rows("limited").keys()
    output = cli.evaluate("limited")
    assert not cli.requests and read_rows("limited").keys() == paid_ids
    assert read_summary("limited")["unverified_inputs"] == {"library": 4}
    for text in output, Path("limited/report.html").read_text():
        assert "4 of 4 results" in text and "the library may have changed" in text
    cli.evaluate("limited", "limit=6")
    assert len(cli.requests) == 2
    assert {name for name, row in read_rows("limited").items() if row["unverified"] == ["library"]} == paid_ids


def test_a_stored_malformed_search_becomes_a_failure(cli):
    shutil.unpack_archive(SAMPLE)
    assert read_rows("boxes")["malformed"]["answer"] == "not found"
    cli.evaluate("boxes")
    rows = read_rows("boxes")
    assert not cli.requests and [row["answer"] for row in rows.values()] == ["[0, 0, 32, 32]", "not found", None]
    assert read_summary("boxes")["failed_searches"] == 1


def test_a_stored_episode_of_a_changed_image_is_evaluated_again(cli):
    shutil.unpack_archive(SAMPLE)
    recolour_image()
    assert "such as: exact" in cli.evaluate("answers")
    assert len(cli.requests) == 1


def test_a_stored_evaluation_is_compared_with_a_new_one_by_content(cli):
    shutil.unpack_archive(SAMPLE)
    cli.evaluate("boxes", "out=same")
    assert "Unverified results of an earlier release: 3 in the first" in cli.run("compare", "boxes", "same")
    recolour_image()
    cli.evaluate("boxes", "out=recoloured")
    assert "is not the same task" in cli.run("compare", "boxes", "recoloured", fails=True)


def test_a_broken_endpoint_is_found_before_ray_starts_and_a_finished_evaluation_calls_none(cli, monkeypatch):
    shutil.unpack_archive(SAMPLE)
    monkeypatch.setattr(score.Hosts, "examine", EXAMINE_IN_RAY)
    monkeypatch.setattr(score, "connected", lambda: pytest.fail("Ray was started"))
    with web_server(lambda _: failure(404, "the model is retired")) as (url, requests):
        cli.evaluate("limited", f"reasoner.base_url={url}/v1")
        assert not requests
        assert "retired" in cli.evaluate("limited", f"reasoner.base_url={url}/v1", "limit=5", fails=True)


def test_an_evaluation_is_published_again_after_its_assets_were_cleaned(cli, monkeypatch):
    write_inputs()
    cli.evaluate("boxes")
    Path("boxes/boxes.png").unlink()
    monkeypatch.setattr(reporting, "open_store", lambda: Store(Path("empty-store").absolute()))
    cli.evaluate("boxes")
    assert not cli.requests and Path("boxes/boxes.png").exists()
