"""A run is identified by the content of its inputs and by the resolved settings that affect each stage."""

import json
import os
import shutil
from pathlib import Path

import pytest

from farseek.cli import recipes
from farseek.config.index import IndexSettings
from farseek.errors import EndpointError, InputError
from farseek.files import write_record
from farseek.sources.library.indexing import build
from farseek.tasks.reading import read_tasks
from farseek.tracking import Run
from scripted_stages import ScriptedStages, write_image, write_model, write_region_tasks
from standins import chat_endpoint, completion, failure

QUESTION = {"question": "Which line?", "answer": "12"}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("model")
    write_region_tasks("train.jsonl")
    write_region_tasks("test.jsonl")


def start_interrupted_sft(**settings):
    recipe = ScriptedStages({"sft": {}}, **{"model": "model", "tasks": "train.jsonl"} | settings)
    with pytest.raises(KeyboardInterrupt):
        recipe.run(interrupt_at="sft")
    return recipe


def index_document(text):
    Path("documents").mkdir(exist_ok=True)
    Path("documents/wall.txt").write_text(text)
    settings = IndexSettings(text_model=None, visual_model=None, ocr=False, speech=False)
    build([Path("documents")], Path("library"), settings, "unused", lambda *_: None)


def get_mlflow_run(stage=None):
    key = json.loads(Path("out/run.json").read_text())["id"]
    run = Run("unused", f"{key}/{stage}" if stage else key)
    return run.client.get_run(run.id)


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "preprocessor_config.json"])
def test_resuming_on_a_replaced_base_model_is_refused(file):
    (path := Path("model", file)).write_bytes(b"old")
    recipe = start_interrupted_sft()
    before = path.stat()
    path.write_bytes(b"new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    record = Path("out/run.json").read_bytes()
    with pytest.raises(InputError, match="sft used other content as model"):
        recipe.run()
    assert Path("out/run.json").read_bytes() == record
    path.write_bytes(b"old")
    recipe.run()
    assert recipe.executed == ["sft"]


def test_resuming_on_an_edited_image_of_the_same_size_is_refused():
    recipe = start_interrupted_sft()
    write_image("train-0.bmp", "another image")
    with pytest.raises(InputError, match="sft used other content as tasks"):
        recipe.run()


def test_resuming_on_an_edited_teacher_trajectory_is_refused():
    Path("episode.json").write_text("first")
    write_region_tasks("taught.jsonl", trajectory="episode.json", **QUESTION)
    recipe = start_interrupted_sft(tasks="taught.jsonl")
    Path("episode.json").write_text("other")
    with pytest.raises(InputError, match="sft used other content as tasks"):
        recipe.run()


def test_resuming_a_reasoner_on_a_reindexed_library_is_refused():
    index_document("Ada Quill built the wall.")
    write_region_tasks("questions.jsonl", **QUESTION)
    recipe = ScriptedStages({"grpo": {}}, model="model", agent="reasoner", tasks="questions.jsonl", library="library")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            recipe.run(interrupt_at="grpo")
        index_document("Ada Quill built the wall.")
    index_document("Bob Quill built the wall.")
    with pytest.raises(InputError, match="grpo used other content as library"):
        recipe.run()


def test_moved_inputs_resume():
    recipe = start_interrupted_sft()
    Path("moved").mkdir()
    for path in [Path("model"), *Path().glob("train*")]:
        shutil.move(path, "moved")
    recipe.run("model=moved/model", "tasks=moved/train.jsonl")
    assert recipe.executed == ["sft"]


def test_a_run_resumes_after_the_images_that_its_data_stage_split_have_moved():
    recipe = ScriptedStages({"data": {}, "sft": {}}, model="model", tasks="train.jsonl")
    with pytest.raises(KeyboardInterrupt):
        recipe.run(interrupt_at="sft")
    names = [Path(task.images[0]).name for task in read_tasks("out/data/train.parquet")]
    Path("moved").mkdir()
    for path in list(Path().glob("train*")):
        shutil.move(path, "moved")
    recipe.run("tasks=moved/train.jsonl")
    assert recipe.executed == ["sft"]
    assert [Path(task.images[0]).name for task in read_tasks("out/data/train.parquet")] == names


def test_a_typed_default_that_overrides_the_models_stored_value_is_a_change():
    write_model("model", tiles=400)
    recipe = ScriptedStages({"eval": {}}, model="model", test_tasks="test.jsonl")
    recipe.run()
    with pytest.raises(InputError, match=r"searcher\.tiles of eval at 400, not 0"):
        recipe.run("searcher.tiles=0")


def test_typing_the_value_that_a_setting_resolves_to_is_no_change():
    write_model("model", tiles=400)
    recipe = start_interrupted_sft(lora={"rank": 4})
    recipe.run("searcher.tiles=400", "lr=1e-4", "per_image=8", "lora.alpha=8", "agent=searcher")
    assert recipe.executed == ["sft"]


@pytest.mark.parametrize("override", ["serve.queue=8", "lr=0.5", "collage.copies=2", "tools.results=1", "kl=0"])
def test_a_setting_of_another_stage_does_not_block_an_evaluation(override):
    recipe = ScriptedStages({"eval": {}}, model="model", test_tasks="test.jsonl")
    recipe.run()
    recipe.run(override)
    assert recipe.executed == ["eval"]


def test_a_key_that_the_record_predates_blocks_only_if_it_is_not_at_its_default():
    recipe = start_interrupted_sft()
    record = json.loads(Path("out/run.json").read_text())
    del record["stages"]["sft"]["settings"]["warmup"]
    record["stages"]["sft"]["settings"]["removed_key"] = 1
    write_record(Path("out/run.json"), record.pop("version"), record)
    with pytest.raises(InputError, match="warmup of sft at 0, not 5"):
        recipe.run("warmup=5")
    recipe.run()
    assert recipe.executed == ["sft"]


def test_a_stage_may_change_until_it_has_work_to_resume():
    recipe = start_interrupted_sft()
    shutil.rmtree("out/checkpoints")
    write_model("model", b"other")
    recipe.run("lr=0.5")
    with pytest.raises(InputError, match=r"belongs to a run with lr of sft at 0\.5, not 1e-05"):
        recipe.run()


@pytest.mark.parametrize("change", ["image", "limit"])
def test_a_finished_evaluation_runs_again_when_its_tasks_change(change):
    stages = {"sft": {}, "eval": {}, "register": {}}
    recipe = ScriptedStages(stages, model="model", tasks="train.jsonl", test_tasks="test.jsonl")
    recipe.run()
    recipe.run()
    assert recipe.executed == []
    if change == "image":
        write_image("test-0.bmp", "corrected")
    recipe.run(*["limit=2"] if change == "limit" else [])
    assert recipe.executed == ["eval"]


def test_a_finished_pipeline_is_redone_for_changed_images_until_a_later_stage_has_work():
    Path("scans").mkdir()
    write_image("scans/a.bmp", "a")
    recipe = ScriptedStages({"regions": {}, "sft": {}}, model="model", images="scans")
    with pytest.raises(KeyboardInterrupt):
        recipe.run(interrupt_at="sft")
    write_image("scans/a.bmp", "b")
    with pytest.raises(InputError, match="regions used other content as images"):
        recipe.run()
    shutil.rmtree("out/sft/checkpoints")
    recipe.run()
    assert recipe.executed == ["regions", "sft"]


def test_a_finished_run_opens_marked_after_an_intermediate_model_is_deleted():
    recipe = ScriptedStages({"sft": {}, "grpo": {}}, model="model", tasks="train.jsonl", kl=0.5)
    recipe.run()
    shutil.rmtree("out/sft/model")
    sft, grpo = recipe.run()
    assert (recipe.executed, sft.notes) == ([], [])
    assert grpo.notes[0].startswith("Unverified: stage grpo")
    with pytest.raises(InputError, match=r"kl of grpo at 0\.5, not 0\.25"):
        recipe.run("kl=0.25")


def build_hybrid_recipe(url, tasks):
    stages = {"data": {}, "sft": {}, "grpo": {}, "eval": {}}
    return ScriptedStages(stages, model="model", tasks=tasks, reasoner={"model": "strong", "base_url": url})


def test_a_later_stages_endpoint_is_called_before_the_first_training_stage():
    write_region_tasks("hybrid.jsonl", **QUESTION)
    with chat_endpoint(lambda _: failure(404, "the model was shut down"), include_probes=True) as (url, _):
        recipe = build_hybrid_recipe(url, "hybrid.jsonl")
        with pytest.raises(EndpointError, match=r"reasoner.*shut down"):
            recipe.run()
    assert recipe.executed == []


def test_finished_stages_call_no_endpoint():
    write_region_tasks("hybrid.jsonl", **QUESTION)
    with chat_endpoint(lambda _: completion("ok"), include_probes=True) as (url, received):
        build_hybrid_recipe(url, "hybrid.jsonl").run()
        assert len(received) == 1
    with chat_endpoint(lambda _: failure(404, "the model was shut down"), include_probes=True) as (url, received):
        build_hybrid_recipe(url, "hybrid.jsonl").run()
        assert not received


def test_an_endpoint_that_the_tasks_do_not_need_is_not_called():
    with chat_endpoint(lambda _: completion("ok"), include_probes=True) as (url, received):
        build_hybrid_recipe(url, "train.jsonl").run()
    assert not received


def test_mlflow_gets_the_stages_own_settings_its_datasets_and_no_path_in_a_metric_name():
    ScriptedStages({"sft": {}}, model="model", tasks="train.jsonl", learners=2).run(use_mlflow=True)
    sft = get_mlflow_run("sft")
    assert {"lr": "1e-05", "learners": "2", "tasks": "train.jsonl"}.items() <= sft.data.params.items()
    assert not [key for key in sft.data.params if key.startswith(("serve.", "web.", "collage.", "gates.", "kl"))]
    (dataset_input,) = sft.inputs.dataset_inputs
    assert (dataset_input.tags[0].value, dataset_input.dataset.name) == ("training", "tasks")
    assert "train.jsonl" in dataset_input.dataset.source
    shutil.rmtree("out")
    ScriptedStages({"eval": {}}, model="model", test_tasks="test.jsonl").run(use_mlflow=True)
    assert get_mlflow_run().data.metrics.keys() == {"iou/eval", "seconds/eval"}


def test_a_stage_that_needs_held_out_tasks_is_refused_before_training_with_holdout_0():
    recipe = ScriptedStages({"data": {}, "sft": {}, "eval": {}}, model="model", tasks="train.jsonl", holdout=0)
    with pytest.raises(InputError, match=r"stage eval needs test_tasks, and none were made.*raise holdout"):
        recipe.run()
    assert recipe.executed == []
    recipe.run("holdout=0.1")


def test_a_finished_pipeline_is_identified_by_the_images_that_its_coco_file_names():
    image = {"id": 1, "file_name": "train-0.bmp", "width": 16, "height": 16}
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 8, 8]}
    coco = {"images": [image], "annotations": [annotation], "categories": [{"id": 1, "name": "key"}]}
    Path("coco.json").write_text(json.dumps(coco))
    recipe = ScriptedStages({"regions": {}, "sft": {}}, model="model", regions={"coco": "coco.json"})
    recipe.run()
    write_image("train-1.bmp", "not named")
    recipe.run()
    write_image("train-0.bmp", "named")
    with pytest.raises(InputError, match="regions used other content as images"):
        recipe.run()


def test_the_summary_has_a_column_for_a_metric_of_any_model_and_names_an_overlap_with_training():
    table = recipes.format_score_table({"start": {"iou": 0.25}, "sft": {"iou": 0.5, "training_overlap": 1.0}})
    heading, _, titles, start, sft = table.strip().splitlines()
    assert "training images" in heading and titles.endswith("IoU  training images")
    assert (start.split(), sft.split()) == (["start", "0.250"], ["sft", "0.500", "100%"])
    assert "On test tasks" in recipes.format_score_table({"sft": {"iou": 0.5, "training_overlap": 0.0}})
