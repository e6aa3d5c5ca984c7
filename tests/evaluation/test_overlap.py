import json

import pytest
from PIL import Image

from farseek.errors import InputError
from farseek.evaluation.overlap import FILE, find_overlapping_tasks, read_training_images, record_training_images
from farseek.models.hub import copy_description
from farseek.types import Task
from making import smooth_noise


@pytest.fixture
def tasks(tmp_path):
    """A task on each of three images."""
    for colour in "red", "green", "blue":
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{colour}.png")
    return {path.stem: Task(path.stem, images=(str(path),)) for path in tmp_path.glob("*.png")}


def test_the_record_accumulates_over_training_stages_and_survives_a_merge(tmp_path, tasks):
    sft, grpo, merged = (tmp_path / name for name in ("sft", "grpo", "merged"))
    record_training_images(sft, [tasks["red"]])
    grpo.mkdir()
    copy_description(sft, grpo)
    record_training_images(grpo, [tasks["green"]])
    merged.mkdir()
    copy_description(grpo, merged)
    record = read_training_images(merged)
    assert record.is_complete and find_overlapping_tasks(list(tasks.values()), [record]) == {"red", "green"}


def test_the_sources_of_collages_and_tiles_count_as_training_images(tmp_path, tasks, store):
    red, green = (store.add_file(tasks[colour].images[0]) for colour in ("red", "green"))
    collage = Task("collage", provenance=json.dumps({"pictures": [red]}))
    tile = Task("tile", provenance=json.dumps({"tile_of": green}))
    record_training_images(tmp_path, [collage, tile, Task("own", provenance='{"pictures": 3, "tile_of": "a map"}')])
    assert find_overlapping_tasks(list(tasks.values()), [read_training_images(tmp_path)]) == {"red", "green"}


def test_a_re_encoded_or_resized_copy_overlaps_while_the_training_image_is_on_this_machine(tmp_path, caplog):
    for seed in 901, 902:
        (tmp_path / f"{seed}.png").write_bytes(smooth_noise(seed))
    record_training_images(tmp_path, [Task("trained", images=(str(tmp_path / "901.png"),))])
    with Image.open(tmp_path / "901.png") as image:
        image.save(tmp_path / "copy.tif")
        image.resize((180, 120)).save(tmp_path / "small.jpg", quality=60)
    tasks = [Task(name, images=(str(tmp_path / name),)) for name in ("copy.tif", "small.jpg", "902.png")]
    records = [read_training_images(tmp_path)]
    assert find_overlapping_tasks(tasks, records) == {"copy.tif", "small.jpg"} and not caplog.text
    (tmp_path / "901.png").unlink()
    assert not find_overlapping_tasks(tasks, records)
    assert "1 of the model's 1 training images are not on this machine" in caplog.text


def test_training_a_model_of_an_earlier_release_gives_an_incomplete_record(tmp_path, tasks):
    assert read_training_images(tmp_path) is None
    (tmp_path / "farseek.json").write_text('{"version": 1}')
    record_training_images(tmp_path, [tasks["red"]])
    assert not read_training_images(tmp_path).is_complete


def test_a_newer_record_is_refused(tmp_path):
    (tmp_path / FILE).write_text('{"version": 99}')
    with pytest.raises(InputError, match="format version 99"):
        read_training_images(tmp_path)
