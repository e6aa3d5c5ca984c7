"""A pipeline's items, subsets and calls follow from the content of its inputs."""

import asyncio
import dataclasses
import json
import shutil
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from PIL import Image

from farseek import wiring
from farseek.assets.store import id_of_file
from farseek.config.loading import settings_from
from farseek.errors import EndpointError, FarseekError
from farseek.models.sampler import Sampling, derive_seed
from farseek.stages import making
from farseek.stages.job import Job
from farseek.stages.task_files import TaskFiles
from farseek.synthesis import calls, running
from farseek.synthesis.pipeline import Made
from farseek.synthesis.regions import Regions
from farseek.types import Box, Call, Message, Size, Sound, Stop, Turn, View
from making import about, index, run_stage, smooth_noise, write_site, write_world
from standins import chat_endpoint, completion, failure
from writer import writer

SMALL_COLLAGES = {"collage.min_pixels": 500_000, "collage.max_pixels": 600_000}
MESSAGE = Message("user", ("Où?", View("img_a", Size(4, 3)), Sound("aud_b", 0, 1.5)), (Call("1", "zoom_in", "{}"),))
SAMPLING = Sampling(0, None, tools=({"name": "zoom_in"},))


def write_image_tasks(directory, count):
    directory.mkdir(exist_ok=True)
    for number in range(count):
        (directory / f"{number}.png").write_bytes(smooth_noise(number, (120, 90)))
    rows = [{"image": f"{n}.png", "question": f"Which is {n}?", "answer": "1703"} for n in range(count)]
    (directory / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(directory / "tasks.jsonl")


def search_then_answer(_question, body):
    if "tools" not in body:
        return None
    return "1703" if body["messages"][-1]["role"] == "tool" else completion(calls=[("text_search", {"query": "mill"})])


def test_seeds_keep_their_values_and_refuse_objects_whose_text_holds_a_class_name():
    assert derive_seed(0, "regions", 7) == 1820393755121604647
    for part in Box(0, 0, 1, 1), Stop.ANSWERED, None:
        with pytest.raises(TypeError, match=f"not {type(part).__name__}"):
            derive_seed(0, part)


def test_a_call_key_keeps_its_value_and_covers_every_field_of_the_request():
    key = calls.get_call_key("m", [MESSAGE], SAMPLING)
    assert key == "4fc1f574fada4de11d0f6efb115b521b"
    for field in dataclasses.fields(Message):
        changed = dataclasses.replace(MESSAGE, **{field.name: ()})
        assert calls.get_call_key("m", [changed], SAMPLING) != key, field.name
    for field in dataclasses.fields(Sampling):
        changed = dataclasses.replace(SAMPLING, **{field.name: 99})
        # The prompt version is set below the cache, from the model's own files.
        assert (calls.get_call_key("m", [MESSAGE], changed) == key) == (field.name == "prompt_version"), field.name


def test_other_weights_at_a_local_models_path_do_not_get_its_stored_replies(tmp_path):
    class CountingSampler:
        lens = None
        call_count = 0

        async def sample(self, _messages, _sampling):
            self.call_count += 1
            return Turn(Message("assistant", (str(self.call_count),)))

    async def spend(_count):
        return True

    sampler, replies = CountingSampler(), []
    for digest in "first", "second", "first":
        calls.Calls(tmp_path).set_local_model("/models/writer", digest)
        metered = calls.Metered(calls.Calls(tmp_path), spend, sampler, "/models/writer")
        replies.append(asyncio.run(metered.sample([MESSAGE], SAMPLING)).message.text)
    assert replies == ["1", "2", "1"]


@pytest.mark.parametrize("name", ["collage", "trajectories", "multihop", "audio"])
def test_the_same_inputs_in_another_directory_give_the_same_subset_splits_and_ids(tmp_path, world, name):
    results = []
    for directory in tmp_path / "here", tmp_path / "there":
        shutil.copytree(world.site.parent, directory, ignore=shutil.ignore_patterns("library"))
        library = index(directory / "site", directory / "library") if name != "collage" else None
        settings = {
            "collage": {"tasks": write_image_tasks(directory, 12), "limit": 5, "holdout": 0.2, **SMALL_COLLAGES},
            "trajectories": {"tasks": write_image_tasks(directory, 12), "limit": 3},
            "multihop": {"limit": 5, "holdout": 0.2},
            "audio": {"audio.clips": str(directory / "clips.jsonl"), "audio.settings": ["single"], "limit": 1},
        }[name]
        model = writer(search_then_answer) if name == "trajectories" else writer()
        made = run_stage(name, directory / "out", model, library=library, **settings)
        results.append({split: {(task.id, task.question) for task in tasks} for split, tasks in made.splits.items()})
    assert results[0] == results[1]


def test_a_limit_selects_images_by_content_and_their_copies_share_a_split(tmp_path):
    def plan(directory, **values):
        settings = settings_from({"images": str(directory), "holdout": 0.2, **values})
        items = running.plan_items(wiring.build_pipeline(Regions, settings, tmp_path / "out"), {}, Made(""))
        return {Path(item.source).name: (item.key, item.side) for item in items}

    write_image_tasks(tmp_path / "here", 10)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert plan(tmp_path / "here", limit=4) == plan(tmp_path / "there", limit=4)
    for number in range(10):
        Image.open(tmp_path / f"here/{number}.png").save(tmp_path / f"here/{number}.tif")
    planned = plan(tmp_path / "here")
    assert all(planned[f"{n}.png"][1] == planned[f"{n}.tif"][1] for n in range(10))
    assert [split for _, split in planned.values()].count("test") == 4


def test_another_holdout_assigns_the_sources_again_and_an_earlier_one_gets_its_splits_back(tmp_path):
    def list_targets(image_count, holdout):
        tasks = write_image_tasks(tmp_path / "images", image_count)
        made = run_stage("collage", tmp_path / "out", tasks=tasks, holdout=holdout, **SMALL_COLLAGES)
        return {split: {task.about["image"] for task in tasks if task.answers} for split, tasks in made.splits.items()}

    assert len(list_targets(8, 0.05)) == 1
    raised = list_targets(8, 0.25)
    assert sorted(map(len, raised.values())) == [2, 2, 4]
    assert len(list_targets(8, 0)) == 1
    assert all(raised[split] <= targets for split, targets in list_targets(16, 0.25).items())


def test_a_copy_of_an_image_of_the_given_test_tasks_is_in_no_training_collage(tmp_path):
    tasks = write_image_tasks(tmp_path / "images", 8)
    rows = []
    for number in 0, 1:
        Image.open(tmp_path / f"images/{number}.png").save(tmp_path / f"copy-{number}.jpg", quality=80)
        rows.append(json.dumps({"image": f"copy-{number}.jpg", "question": "Which?", "answer": "1703"}))
    (tmp_path / "test.jsonl").write_text("\n".join(rows))
    made = run_stage(
        "collage", tmp_path / "out", tasks=tasks, test_tasks=str(tmp_path / "test.jsonl"), **SMALL_COLLAGES
    )
    reserved = {id_of_file(tmp_path / f"images/{number}.png", "image") for number in (0, 1)}
    shown = {asset for task in made.splits["tasks"] for asset in task.about["pictures"]}
    assert len(shown) == 6 and shown.isdisjoint(reserved)


def test_a_copy_of_an_earlier_pipelines_image_gets_its_split(tmp_path):
    write_image_tasks(tmp_path / "images", 10)
    (tmp_path / "copies").mkdir()
    for number in range(10):
        Image.open(tmp_path / f"images/{number}.png").save(tmp_path / f"copies/{number}.tif")
    known_splits, splits = {}, []
    for seed, name in enumerate(("images", "copies")):
        settings = settings_from({"images": str(tmp_path / name), "holdout": 0.2, "seed": seed})
        pipeline = wiring.build_pipeline(Regions, settings, tmp_path / f"out-{seed}")
        items = running.plan_items(pipeline, known_splits, Made(""))
        splits.append({Path(item.source).stem: item.side for item in items})
    assert splits[0] == splits[1]


def test_regions_keep_the_splits_that_a_data_stage_gave_their_images(tmp_path):
    def drop_items(_name, _job, items, _done):
        splits.update({Path(item.source).stem: item.side for item in items})
        return []

    write_image_tasks(tmp_path / "images", 10)
    expected = {str(number): "train" for number in range(8)} | {"8": "dev", "9": "test"}
    values = {"images": str(tmp_path / "images"), "holdout": 0.3}
    for key, split in ("tasks", "train"), ("dev_tasks", "dev"), ("test_tasks", "test"):
        rows = [{"image": f"images/{n}.png", "description": "the key"} for n in expected if expected[n] == split]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        values[key] = str(tmp_path / f"{split}.jsonl")
    (tmp_path / "out").mkdir()
    job = Job("regions", settings_from(values), tmp_path / "out", Mock(), TaskFiles(), {})
    splits = {}
    with patch.object(making, "_running", drop_items), pytest.raises(FarseekError, match="no task was made"):
        making.run("regions", job)
    assert splits == expected


def test_pages_that_show_copies_of_an_image_do_not_put_it_in_two_splits(tmp_path):
    site = write_site(tmp_path / "site")
    for number in range(1, 12):
        Image.open(site / "0.png").resize((160 + number, 120)).save(site / f"{number}.png")
    made = run_stage("multihop", tmp_path / "out", writer(), library=index(site, tmp_path / "library"), holdout=0.2)
    assert len(made.splits) == 1


@pytest.mark.parametrize("name", ["multihop", "audio"])
def test_items_are_redone_when_a_page_that_they_quote_changes(tmp_path, name):
    world = write_world(tmp_path)
    settings = {"library": world.library, "audio.clips": world.clips, "audio.settings": ["single"], "holdout": 0}
    before = run_stage(name, tmp_path / "out", writer(), **settings)
    first_path = about(before.tasks[0])["path"]
    edited, deleted = Path(first_path[1]["source"]), Path(first_path[-1]["target"])
    edited.write_text(edited.read_text().replace("was shared with", "was lent to"))
    deleted.unlink()
    index(world.site, tmp_path / "library")

    after = run_stage(name, tmp_path / "out", writer(), **settings)
    edges = [edge for task in after.tasks for edge in about(task)["path"]]
    assert all(("was lent to" in edge["quote"]) == (edge["source"] == str(edited)) for edge in edges)
    assert str(deleted) not in {edge[end] for edge in edges for end in ("source", "target")}
    assert after.requests and not [body for body in after.requests if body in before.requests]
    assert run_stage(name, tmp_path / "out", writer(), **settings).events == []


def test_a_trajectory_is_redone_when_its_image_changes_and_the_others_are_not(tmp_path, world):
    settings = {"tasks": write_image_tasks(tmp_path, 3), "library": world.library}
    run_stage("trajectories", tmp_path / "out", writer(search_then_answer), **settings)
    (tmp_path / "1.png").write_bytes(smooth_noise(99, (120, 90)))
    after = run_stage("trajectories", tmp_path / "out", writer(search_then_answer), **settings)
    assert len(after.tasks) == 3 and after.requests and all("Which is 1?" in str(body) for body in after.requests)


def test_a_collage_stays_when_images_are_added_and_is_redone_when_a_filler_is_removed(tmp_path):
    def run(count):
        return run_stage("collage", tmp_path / "out", tasks=write_image_tasks(tmp_path, count), **SMALL_COLLAGES).tasks

    first = run(3)
    assert run(4)[:3] == first
    assert len({asset for task in run(2) for asset in about(task)["pictures"]}) == 2


def test_a_question_on_several_sounds_is_redone_when_one_of_them_is_replaced(tmp_path):
    world = write_world(tmp_path)
    settings = {"library": world.library, "audio.clips": world.clips, "audio.settings": ["multi"], "holdout": 0}
    run_stage("audio", tmp_path / "out", writer(), **settings)
    for name in "dog", "piano":  # each is the partner of the other
        original = (tmp_path / f"{name}.wav").read_bytes()
        (tmp_path / f"{name}.wav").write_bytes(original[: len(original) // 2])
        made = run_stage("audio", tmp_path / "out", writer(), **settings)
        ends = [clip["end"] for task in made.tasks for clip in about(task)["clips"] if clip["label"] == name]
        assert ends and max(ends) < 1.5


def test_endpoints_are_probed_before_placement_and_only_when_a_call_is_left(tmp_path):
    def run(count, model, **options):
        tasks = write_image_tasks(tmp_path, count)
        return run_stage("collage", tmp_path / "out", model, tasks=tasks, **options, **SMALL_COLLAGES)

    first = run(3, writer())
    assert first.events == ["probe", "placement"]
    shutil.rmtree(tmp_path / "out/done")
    replayed = run(3, lambda _: failure(404, "this model is shut down"), replays_in_subprocess=True)
    assert (replayed.events, replayed.requests, replayed.tasks) == ([], [], first.tasks)
    assert run(4, writer()).events == ["probe", "placement"]


def test_an_endpoint_that_is_shut_down_stops_the_stage_before_placement(tmp_path):
    with chat_endpoint(lambda _: failure(404, "this model is shut down"), include_probes=True) as (url, received):
        endpoint = {"reasoner.model": "retired", "reasoner.base_url": url}
        with pytest.raises(EndpointError, match="shut down"):
            run_stage("collage", tmp_path / "out", tasks=write_image_tasks(tmp_path, 3), **endpoint, **SMALL_COLLAGES)
    assert len(received) == 1
