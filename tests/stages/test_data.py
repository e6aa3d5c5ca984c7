"""The data stage's splits of a user's own tasks."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from farseek.config.loading import settings_from
from farseek.errors import InputError
from farseek.stages import data
from farseek.stages.job import Job
from farseek.stages.task_files import TaskFiles
from farseek.tasks.reading import read_tasks
from making import smooth_noise


def write_copies(directory, count):
    """Write each of `count` images under four names. A file's name starts with its original's number."""
    names = []
    for number in range(count):
        for name in f"{number}_a.png", f"{number}_b.png":
            (directory / name).write_bytes(smooth_noise(number))
        image = Image.open(directory / f"{number}_a.png")
        image.save(directory / f"{number}_c.tif")
        image.resize((180, 120)).save(directory / f"{number}_d.jpg", quality=60)
        names += [f"{number}_{suffix}" for suffix in ("a.png", "b.png", "c.tif", "d.jpg")]
    return names


def write_task_file(path, names, extra_rows=()):
    rows = [{"image": name, "description": "the mark", "box": [4, 4, 20, 30]} for name in names]
    path.write_text("\n".join(map(json.dumps, [*rows, *extra_rows])))
    return str(path)


def run_data_stage(directory, **values):
    """Return the originals' numbers by task key, the count of tasks, and the notes."""
    (directory / "out").mkdir(exist_ok=True)
    outcome = data.run(Job("data", settings_from(values), directory / "out", Mock(), TaskFiles(), {}))
    tasks = {key: read_tasks(path) for key, path in outcome.settings.items()}
    originals = {
        key: {int(Path(image).name.partition("_")[0]) for task in members for image in task.images}
        for key, members in tasks.items()
    }
    return originals, sum(map(len, tasks.values())), outcome.notes


def test_copies_of_an_image_are_in_one_split_wherever_the_files_are(tmp_path):
    results = []
    for directory in tmp_path / "here", tmp_path / "there":
        directory.mkdir()
        tasks = write_task_file(directory / "tasks.jsonl", write_copies(directory, 10))
        results.append(run_data_stage(directory, tasks=tasks, holdout=0.2))
    originals, task_count, _ = results[0]
    assert {key: len(numbers) for key, numbers in originals.items()} == {"tasks": 6, "dev_tasks": 2, "test_tasks": 2}
    assert task_count == 40 and results[1] == results[0]


def test_all_images_of_a_task_are_in_one_split(tmp_path):
    names = write_copies(tmp_path, 10)[::4]
    questions = [{"images": names[n : n + 2], "question": "Which is larger?", "answer": "1"} for n in range(0, 10, 2)]
    tasks = write_task_file(tmp_path / "tasks.jsonl", names, [*questions, {"question": "Why?", "answer": "so"}])
    originals, task_count, _ = run_data_stage(tmp_path, tasks=tasks, holdout=0.2)
    assert [len(numbers) for numbers in originals.values()] == [6, 2, 2] and task_count == 16


def test_collages_of_one_image_are_in_one_split(tmp_path):
    targets = [str(tmp_path / name) for name in write_copies(tmp_path, 5)]
    rows = []
    for number, target in enumerate(targets):
        collage = tmp_path / f"{number // 4}_collage{number}.png"
        collage.write_bytes(smooth_noise(100 + number))
        provenance = {"image": target, "pictures": []}
        rows.append({"image": collage.name, "description": "it", "box": [4, 4, 20, 30], "provenance": provenance})
    originals, _, _ = run_data_stage(tmp_path, tasks=write_task_file(tmp_path / "tasks.jsonl", [], rows), holdout=0.2)
    assert [len(numbers) for numbers in originals.values()] == [3, 1, 1]


def test_holdout_zero_holds_out_nothing(tmp_path):
    tasks = write_task_file(tmp_path / "tasks.jsonl", write_copies(tmp_path, 3))
    assert run_data_stage(tmp_path, tasks=tasks, holdout=0) == ({"tasks": {0, 1, 2}}, 12, [])


def test_too_few_distinct_images_are_refused(tmp_path):
    tasks = write_task_file(tmp_path / "tasks.jsonl", write_copies(tmp_path, 2))
    with pytest.raises(InputError, match="2 distinct images with boxes are too few to split"):
        run_data_stage(tmp_path, tasks=tasks)


def test_tasks_on_an_image_of_the_given_test_tasks_are_excluded_and_listed(tmp_path):
    names = write_copies(tmp_path, 4)
    tasks = write_task_file(tmp_path / "tasks.jsonl", names[:-1])
    test_tasks = write_task_file(tmp_path / "test.jsonl", names[-1:])
    originals, task_count, notes = run_data_stage(tmp_path, tasks=tasks, test_tasks=test_tasks)
    assert originals["tasks"] | originals["dev_tasks"] == {0, 1, 2} and task_count == 12
    assert notes[0].startswith("3 tasks are excluded because test_tasks has the same image")
    assert len(read_tasks(str(tmp_path / "out/excluded.jsonl"))) == 3
    with pytest.raises(InputError, match="no task is left to train on"):
        run_data_stage(tmp_path, tasks=tasks, test_tasks=tasks)
    run_data_stage(tmp_path, tasks=tasks)
    assert not (tmp_path / "out/excluded.jsonl").exists()
