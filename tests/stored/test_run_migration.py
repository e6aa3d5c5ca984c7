"""A run that farseek 0.1.0 started resumes, keeps its finished work, and is marked as unverified."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from farseek.config.fingerprint import get_defaults, get_values
from farseek.config.loading import RECIPES, load_recipe
from farseek.errors import EndpointError, InputError
from farseek.files import write_record
from farseek.stages import migration, reuse
from farseek.stages.fingerprint import Fingerprint
from farseek.stages.output import claim
from farseek.stages.task_files import TaskFiles
from scripted_stages import ScriptedStages, write_image, write_model
from standins import chat_endpoint, completion, failure

RELEASE_RECIPES = migration.load_release_settings()["recipes"]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """The interrupted run that runs/write.py stored."""
    shutil.unpack_archive(Path(__file__).parent / "runs/0.1.0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return ScriptedStages(**yaml.safe_load(Path("recipe.yaml").read_text()))


@pytest.fixture
def endpoint():
    """The override for an endpoint that has shut gpt-5-mini down."""

    def answer(body):
        return failure(404, "model_not_found") if body["model"] == "gpt-5-mini" else completion("12")

    with chat_endpoint(answer, include_probes=True) as (url, _):
        yield f"stages.grpo.reasoner.base_url={url}"


def read_splits():
    return {path.name: path.read_bytes() for path in Path("out/data").glob("*.parquet")}


def finish_in_version_1(stage):
    record = json.loads(Path("out/run.json").read_text())
    model = f"{record['folder']}/{stage}/model"
    shutil.copytree("model", f"out/{stage}/model")
    record["finished"][stage] = record["finished"]["sft"] | {"settings": {"model": model}, "model": model}
    Path("out/run.json").write_text(json.dumps(record))


def test_a_run_resumes_with_another_reasoner_in_place_of_a_retired_one(recipe, endpoint):
    splits = read_splits()
    with pytest.raises(EndpointError, match="model_not_found"):
        recipe.run(endpoint)
    data, sft, grpo, evaluation = recipe.run(endpoint, "stages.grpo.reasoner.model=successor")
    assert recipe.executed == ["grpo", "eval"]
    assert len(splits) == 3 and read_splits() == splits
    assert all(outcome.notes[0].startswith("Unverified") for outcome in (data, sft, grpo))
    assert "reasoner.model=gpt-5-mini" in grpo.notes[1]
    assert evaluation.notes == []
    assert json.loads(Path("out/run.json").read_text())["version"] == 2
    assert recipe.run(endpoint, "stages.grpo.reasoner.model=successor")[2].notes == grpo.notes


@pytest.mark.parametrize("model", ["gpt-5-mini", "successor"])
def test_a_finished_stage_opens_although_its_reasoner_is_retired(recipe, endpoint, model):
    finish_in_version_1("grpo")
    recipe.run(endpoint, f"stages.grpo.reasoner.model={model}")
    assert recipe.executed == ["eval"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.sft.batch=2", "batch of sft at 24, not 2"),
        ("holdout=0.2", "holdout of data at 0.05, not 0.2"),
        ("stages.grpo.tools.budgets.zoom_in=3", "tools.budgets of grpo"),
        ("model=other", "model of sft at 'model', not 'other'"),
    ],
)
def test_other_settings_are_still_refused(recipe, endpoint, override, message):
    write_model("other")
    with pytest.raises(InputError, match=message):
        recipe.run(endpoint, override)


def test_edited_tasks_are_still_refused(recipe, endpoint):
    Path("tasks.jsonl").write_text(Path("tasks.jsonl").read_text().replace("the key", "the lock"))
    with pytest.raises(InputError, match="the tasks of stage data have been edited"):
        recipe.run(endpoint)


def test_inputs_are_verified_from_the_first_start_after_the_upgrade(recipe, endpoint):
    finish_in_version_1("grpo")
    recipe.run(endpoint)
    write_image("tasks-0.bmp", "edited")
    with pytest.raises(InputError, match="data used other content as tasks"):
        recipe.run(endpoint)


def test_only_a_stage_with_work_keeps_the_releases_prompt_version(recipe, endpoint):
    recipe.run(endpoint, "stages.grpo.reasoner.model=successor")
    # The stand-in's models have no farseek.json, from which the evaluation would take the version.
    assert [job.settings.searcher.prompt_version for job in recipe.jobs] == [1, 2]


def test_a_finished_evaluation_is_rescored_once(recipe):
    shutil.rmtree("out")
    recipe = ScriptedStages({"eval": {}, "register": {}}, model="model", test_tasks="tasks.jsonl")
    stages = {name: {"kind": name, "model": "model", "test_tasks": "tasks.jsonl"} for name in ("eval", "register")}
    write_record(Path("out/run.json"), 1, {"id": "1", "stages": stages, "finished": {"eval": {}, "register": {}}})
    for expected in ["eval"], []:
        recipe.run()
        assert recipe.executed == expected


def test_an_interrupted_rescoring_keeps_the_retired_models_of_a_built_in_recipe(tmp_path):
    current = load_recipe(str(RECIPES / "omni-deepsearch.yaml"), [f"out={tmp_path}"])
    stages = {stage.name: {"kind": stage.kind, **RELEASE_RECIPES[current.name][stage.name]} for stage in current.stages}
    write_record(tmp_path / "run.json", 1, {"id": "1", "stages": stages, "finished": {name: {} for name in stages}})
    for _ in range(2):
        with claim(current) as output:
            stage = reuse.restore_release_values(current.stages[-1], output)
            assert stage.settings.judge.model == "gpt-5-mini"
            reuse.accept_stage(stage, Fingerprint(), output, TaskFiles())


def test_removing_an_input_of_a_finished_evaluation_is_refused(recipe, endpoint):
    shutil.rmtree("out")
    Path("questions.jsonl").write_text('{"question": "Which line?", "answer": "12"}')
    settings = {"test_tasks": "questions.jsonl", "reasoner.model": "m", "reasoner.base_url": endpoint.partition("=")[2]}
    recipe = ScriptedStages({"eval": {}}, **settings)
    stages = {"eval": {"kind": "eval", "test_tasks": "questions.jsonl", "reasoner.model": "m", "library": "archive"}}
    write_record(Path("out/run.json"), 1, {"id": "1", "stages": stages, "finished": {"eval": {}}})
    with pytest.raises(InputError, match="library of eval at 'archive', not unset"):
        recipe.run()


def test_a_pipeline_with_paid_calls_keeps_the_releases_values_while_it_is_unfinished(recipe):
    shutil.rmtree("out")
    Path("out/calls").mkdir(parents=True)
    recipe = ScriptedStages({"regions": {}}, images="tasks-0.bmp")
    stages = {"regions": {"kind": "regions", "images": "tasks-0.bmp"}}
    write_record(Path("out/run.json"), 1, {"id": "1", "stages": stages, "finished": {}})
    for _ in range(2):
        recipe.run()
        assert recipe.jobs[0].settings.reasoner.prompt_version == 1


@pytest.mark.parametrize("name", RELEASE_RECIPES)
def test_a_finished_built_in_recipe_keeps_the_values_that_it_ran_with(name, tmp_path):
    current = load_recipe(str(RECIPES / f"{name}.yaml"), [f"out={tmp_path}"])
    stages = {stage.name: {"kind": stage.kind, **RELEASE_RECIPES[name][stage.name]} for stage in current.stages}
    assert list(stages) == list(RELEASE_RECIPES[name])
    write_record(tmp_path / "run.json", 1, {"id": "1", "stages": stages, "finished": {name: {} for name in stages}})
    with claim(current) as output:
        for stage in current.stages:
            settings = reuse.restore_release_values(stage, output).settings
            stored = output.get_entry(stage.name)[migration.LEGACY]["settings"]
            keys = stored.keys() & get_defaults().keys()
            assert get_values(settings, keys) == {key: stored[key] for key in keys}
