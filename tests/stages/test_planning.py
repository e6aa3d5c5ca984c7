"""What stages decide, apart from the actors that carry it out."""

from collections import Counter
from types import SimpleNamespace

import pytest

from farseek.config.loading import Recipe, Stage, settings_from
from farseek.errors import EndpointError, InputError
from farseek.learning.rollouts import Group
from farseek.stages.grpo import Practice, Streams, reasoner_metrics
from farseek.stages.job import Outcome
from farseek.stages.output import claim
from farseek.stages.runner import in_context
from farseek.stages.task_files import TaskFiles
from farseek.types import Task


def recipe(out, **values):
    return Recipe("r", out, [Stage("sft", "sft", settings_from(values))])


def test_an_output_belongs_to_one_recipe_and_one_process(tmp_path):
    with claim(recipe(tmp_path, lr=1e-4)) as output:
        output.finish("sft", Outcome(notes=["done"]))
        with pytest.raises(InputError, match="another farseek"), claim(recipe(tmp_path, lr=1e-4)):
            pass
    with claim(recipe(tmp_path, lr=1e-4, learners=4, sampling={"vllm": {"seed": 1}})) as again:
        assert (again.id, again.outcome("sft").notes) == (output.id, ["done"])
    other_recipe = Recipe("r", tmp_path, [Stage("grpo", "grpo", settings_from({}))])
    with pytest.raises(InputError, match="belongs to a run with the stages sft"), claim(other_recipe):
        pass


def test_a_stage_takes_what_earlier_ones_made_unless_it_names_its_own(checkpoint):
    made = {"tasks": ("all.csv", "train.parquet"), "test_tasks": (None, "test.parquet")}
    given = in_context(settings_from({"tasks": "all.csv", "test_tasks": "mine.csv"}), made, {})
    assert (given.tasks, given.test_tasks) == ("train.parquet", "mine.csv")
    models = {"sft": str(checkpoint("smolvlm")), "grpo": str(checkpoint("qwen3_vl"))}
    for named, stage in ("base", "grpo"), ("stage:sft", "sft"):
        assert (
            in_context(settings_from({"model": named}), {"model": ("base", models["grpo"])}, models).model
            == models[stage]
        )


def test_other_files_and_newer_records_are_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds other files"), claim(recipe(tmp_path)):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    (tmp_path / "run.json").write_text('{"version": 3}')
    with pytest.raises(InputError, match="format version 3"), claim(recipe(tmp_path)):
        pass


def test_tasks_from_several_files_get_distinct_ids(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text('{"question": "Why?"}')
    settings = settings_from({"tasks": [f"{tmp_path}/a.jsonl", f"{tmp_path}/b.jsonl"]})
    assert len({task.id for task in TaskFiles().read(settings, "tasks")}) == 2


def practice(launch, share, **values):
    tasks = Streams([Task(f"r{n}") for n in range(7)], [Task(f"q{n}") for n in range(5)], share)
    return Practice(SimpleNamespace(settings=settings_from(values)), tasks, launch)


@pytest.mark.parametrize(("share", "batch", "questions"), [(0.5, 4, 20), (0.1, 2, 2), (1, 3, 30), (0, 3, 0)])
def test_the_streams_get_their_shares(share, batch, questions):
    prompts = [prompt for step in range(10) for prompt in practice(None, share, batch=batch).prompts(step)]
    assert len(prompts) == len({prompt.seed for prompt in prompts}) == 10 * batch
    assert sum(prompt.in_loop for prompt in prompts) == questions
    assert all(prompt.task.id.startswith("q") == prompt.in_loop for prompt in prompts)


@pytest.mark.parametrize("resume_at", range(7))
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_resume_with_rollouts_in_flight_trains_each_prompt_once_an_epoch(resume_at, share):
    trained = []

    def launch(prompts):
        return lambda: trained.extend(prompt.task.id for prompt in prompts) or []

    for steps in range(resume_at), range(resume_at, 7):
        course = practice(launch, share, batch=4 if share else 2, steps=7, max_lag=2)
        for step in steps:
            course.batch(step)
    regions, questions = ([name for name in trained if name[0] == kind] for kind in "rq")
    assert sorted(regions[:7]) == sorted(regions[7:]) == [f"r{n}" for n in range(7)]
    assert sorted(questions[:5]) == sorted(questions[5:10]) == [f"q{n}" for n in range(5) if share]


def test_questions_start_up_to_max_lag_steps_early_and_regions_beside_them_one():
    ages = {True: [], False: []}

    def launch(prompts):
        started = step
        return lambda: ages[prompts[0].in_loop].append(step - started) or []

    course = practice(launch, 0.5, batch=2, steps=6, max_lag=3)
    for step in range(6):
        course.batch(step)
    assert ages == {True: [0, 1, 2, 3, 3, 3], False: [0, 1, 1, 1, 1, 1]}


def test_training_stops_when_over_a_fifth_of_the_reasoners_episodes_fail():
    def groups(failures):
        return [Group(counts=Counter(episodes=10, correct=4), failures=["quota"] * failures)]

    assert reasoner_metrics(groups(2), 0.2)["reasoner/failures"] == 2
    with pytest.raises(EndpointError, match=r"3 of 10 .* quota"):
        reasoner_metrics(groups(3), 0.2)
