import itertools
import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from farseek.assets.geometry import coverage, overlap, whole
from farseek.assets.store import id_of_file
from farseek.config.data import CollageSettings
from farseek.synthesis.packing import Deck, pack
from farseek.types import Box, Size, View
from making import about, make, run_stage, smooth_noise
from standins import completion, parts_of
from writer import writer

SMALL = {"collage.min_pixels": 900_000, "collage.max_pixels": 1_200_000}
BOX = [200, 120, 260, 170]


def write(folder, count, **fields):
    for n in range(count):
        (folder / f"{n}.png").write_bytes(smooth_noise(n, (400, 300)))
    rows = (
        {"id": n, "image": f"{n}.png", "question": f"Which is {n}?", "answer": n + 50} | fields for n in range(count)
    )
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "tasks.jsonl")


@given(st.integers(1, 9000), st.integers(1, 9000), st.booleans(), st.integers())
def test_panels_fill_the_canvas_once_and_the_target_keeps_its_shape(width, height, boxed, seed):
    target, rng = View("target", Size(width, height)), random.Random(seed)
    deck = Deck([target, *(View(f"other {n}", Size(300 + 90 * n, 500)) for n in range(9))], rng)
    layout = pack(target, Box(0, 0, width / 9, height / 9) if boxed else None, deck, CollageSettings(), rng)
    panels = [tile.panel for tile in layout.tiles]
    assert 3e6 <= layout.size.area <= 12e6 and not any(side % 224 for side in layout.size)
    assert sum(panel.area for panel in panels) == layout.size.area
    assert all(coverage(whole(layout.size), panel) == 1 for panel in panels)
    assert not any(overlap(a, b) for a, b in itertools.combinations(panels, 2))
    assert all(tile.inside.area and coverage(tile.panel, tile.inside) == 1 for tile in layout.tiles)
    assert [tile.picture for tile in layout.tiles].count(target) == 1 == (layout.tiles[layout.target].picture == target)
    inside = layout.tiles[layout.target].inside
    assert min(inside.width, inside.height) < 50 or inside.width / inside.height == pytest.approx(width / height, 0.03)


def test_a_small_box_ends_under_the_papers_share_and_fillers_are_used_evenly():
    rng, used = random.Random(0), Counter()
    deck = Deck([View(str(n), Size(rng.randint(400, 1000), 600)) for n in range(50)], rng)
    for _ in range(100):
        layout = pack(View("target", Size(1200, 900)), box := Box(10, 10, 110, 90), deck, CollageSettings(), rng)
        assert layout.tiles[layout.target].place(box).area <= 0.0002 * layout.size.area
        used.update(tile.picture.asset for tile in layout.tiles)
    del used["target"]
    assert len(used) == 50 and max(used.values()) < 1.5 * used.total() / 50


def describe_geometry(layout):
    """One row of features for each panel: all that can be measured without looking at the images' content."""
    rows = []
    for index, tile in enumerate(layout.tiles):
        inside, size = tile.inside, tile.picture.size
        aspect = inside.width / inside.height
        crop = abs(math.log(aspect * size.height / size.width))
        x = (inside.x1 + inside.x2) / 2 / layout.size.width
        y = (inside.y1 + inside.y2) / 2 / layout.size.height
        padding = 1 - inside.area / tile.panel.area
        shortest_side = min(inside.width, inside.height)
        rows.append([crop, inside.area, aspect, shortest_side, padding, index, x, math.hypot(x - 0.5, y - 0.5)])
    return np.array(rows)


@pytest.mark.parametrize("has_box", [False, True])
def test_no_geometric_feature_predicts_the_target_better_than_chance(has_box):
    rng = random.Random(0)
    images = [View(str(n), Size(rng.randint(400, 1600), rng.randint(400, 1200))) for n in range(300)]
    deck = Deck(images, rng)
    hit_counts, expected_count = 0, 0.0
    for target in images * 2:
        box = Box(0, 0, rng.randint(15, 120), rng.randint(15, 80)) if has_box else None
        layout = pack(target, box, deck, CollageSettings(), rng)
        features = describe_geometry(layout)
        hit_counts += np.concatenate([features.argmin(axis=0), features.argmax(axis=0)]) == layout.target
        expected_count += 1 / len(layout.tiles)
    assert hit_counts.max() < expected_count + 3.5 * math.sqrt(expected_count)


def test_in_a_small_split_the_target_is_not_the_only_image_that_appears_once():
    rng = random.Random(0)
    images = [View(str(n), Size(800, 600)) for n in range(9)]
    layout = pack(images[0], Box(0, 0, 300, 300), Deck(images, rng), CollageSettings(), rng)
    counts = Counter(tile.picture for tile in layout.tiles)
    assert len(counts) == 9 and list(counts.values()).count(1) == 5


def test_copies_of_an_image_share_its_split_and_stay_out_of_its_collage(tmp_path):
    tasks = write(tmp_path, 24)
    for n in range(12, 24):
        Image.open(tmp_path / f"{n - 12}.png").resize((333, 250)).save(tmp_path / f"{n}.png", "JPEG", quality=70)
    original_by_asset = {id_of_file(tmp_path / f"{n}.png"): n % 12 for n in range(24)}
    made = run_stage("collage", tmp_path / "out", tasks=tasks, holdout=0.2, **SMALL)
    originals_by_split = []
    for split_tasks in made.splits.values():
        shown = [[original_by_asset[asset] for asset in about(task)["pictures"]] for task in split_tasks]
        targets = [int(about(task)["task"]) % 12 for task in split_tasks]
        assert all(originals.count(target) == 1 for originals, target in zip(shown, targets, strict=True))
        originals_by_split.append(set(itertools.chain(*shown)))
    assert [len(originals) for originals in originals_by_split] == [8, 2, 2]


@pytest.mark.parametrize("turned", [False, True])
def test_a_mapped_box_holds_the_pixels_of_its_source(tmp_path, turned):
    tasks = write(tmp_path, 4, box=BOX, description="the mark")
    for n in range(4):
        image = Image.open(tmp_path / f"{n}.png")
        image.paste("black", BOX)
        image.paste("white", (*BOX[:2], 230, 145))
        (exif := Image.Exif())[274] = 6 if turned else 1
        (image.rotate(90, expand=True) if turned else image).save(tmp_path / f"{n}.png", exif=exif)
    wanted = np.zeros((10, 10))
    wanted[:5, :5] = 255
    made = make("collage", tmp_path, tasks=tasks, **SMALL)
    assert len(made.tasks) == 4
    for task in made.tasks:
        crop = Image.open(task.images[0]).crop(task.box).convert("L")
        assert np.abs(np.asarray(crop.resize((10, 10), Image.Resampling.BOX)) - wanted).mean() < 14
        label = task.question.partition(":")[0].removeprefix("In ")
        assert task.description == f"the mark, in {label}"


def test_without_a_box_the_region_is_the_labelled_picture_and_no_picture_is_on_two_sides(tmp_path, store):
    from farseek.models.ocr import read_text

    made = make("collage", tmp_path, tasks=write(tmp_path, 20), **SMALL)
    shown = {side: set() for side in ("train", "dev", "test")}
    for task, side in made.sides.items():
        shown[side].update(about(task)["pictures"])
        source, canvas = Image.open(about(task)["image"]), Image.open(task.images[0])
        crop = canvas.crop(task.box)
        assert np.abs(np.asarray(crop, float) - np.asarray(source.resize(crop.size))).mean() < 3
    assert [len(own) for own in shown.values()] == [16, 2, 2] and len(set().union(*shown.values())) == 20
    heading = canvas.crop((task.box.x1 - 3, task.box.y1 - 26, task.box.x1 + 200, task.box.y1))
    assert task.description.replace(" ", "").endswith(read_text(heading).replace(" ", "") or "?")


def test_copies_differ_and_other_panels_become_regions(tmp_path):
    made = make("collage", tmp_path, tasks=write(tmp_path, 3), **SMALL, **{"collage.copies": 2, "collage.panels": 2})
    assert len({task.images for task in made.tasks}) == 6 and len({(t.images, t.description) for t in made.tasks}) == 18
    assert not any(overlap(a.box, b.box) for a, b in itertools.combinations(made.tasks, 2) if a.images == b.images)


def test_each_filter_drops_its_kind_and_a_bad_file_costs_one_row(tmp_path):
    tasks, tries = write(tmp_path, 8, box=BOX), Counter()
    (tmp_path / "0.png").write_bytes(smooth_noise(0)[:500])
    (tmp_path / "1.png").unlink()
    (tmp_path / "2.png").write_bytes(smooth_noise(2, (270, 180)))

    def solve(question, body):
        number = int(question.partition("Which is ")[2][0])
        if not question.startswith("In Image"):
            return None if number == 3 else str(number + 50)
        tries[number] += 1
        assert len(parts_of(body, "image_url")) == 1 and "tools" not in body
        return completion("", finish="length") if number == 5 else "54" if tries[number] == 3 else None

    options = {"collage.check_source": True, "collage.max_box_share": 0.04, **SMALL}
    made = make("collage", tmp_path, writer(solve), tasks=tasks, **options)
    assert {(drop.source, drop.filter) for drop in made.drops} == {
        ("task 0", "bad input"),
        ("task 1", "bad input"),
        ("task 2", "target too large"),
        ("task 3", "unsolved at the source"),
        ("task 4", "solved unaided"),
        ("task 5", "undecided"),
    }
    assert [about(task)["task"] for task in made.tasks] == ["6", "7"] and tries[6] == 3
    assert len(list((tmp_path / "images").iterdir())) == 2


def test_tiles_of_one_image_stay_on_one_side_and_adding_pictures_keeps_each_tasks_id(tmp_path):
    tiles = make("collage", tmp_path / "a", tasks=write(tmp_path, 20, provenance={"tile_of": "img_map"}), **SMALL)
    assert set(tiles.sides.values()) == {"train"}
    few, more = (make("collage", tmp_path / "b", tasks=write(tmp_path, count), **SMALL) for count in (3, 4))
    assert {task.id for task in few.tasks} < {task.id for task in more.tasks}
