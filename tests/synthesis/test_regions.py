import json

import pytest
from PIL import Image

from farseek.assets.geometry import coverage, iou
from farseek.config.data import RegionSettings
from farseek.models.ocr import read_text
from farseek.synthesis import blocks, descriptions, survey
from farseek.synthesis.blocks import Region
from farseek.synthesis.pipeline import Dropped
from farseek.synthesis.regions import appears
from farseek.types import Box, Size
from making import about, make, signs, smooth_noise
from standins import parts_of
from writer import checking, form_of, writer

PAGE = Size(1000, 1000)


def region(kind, *box):
    return Region(Box(*box), tuple(kind.split()))


def test_the_cheapest_pairs_merge_and_charts_never_do():
    title, text = region("title", 0, 0, 200, 40), region("text", 0, 70, 200, 240)  # waste 0.125
    a, b = region("text", 500, 0, 700, 40), region("text", 500, 70, 700, 240)
    chart, under = region("chart", 0, 500, 200, 700), region("text", 0, 700, 200, 800)
    wide, more = region("text", 400, 400, 1000, 700), region("text", 400, 700, 1000, 1000)  # over a quarter, together
    found = blocks.merged([title, text, a, b, chart, under, wide, more], PAGE)
    assert found == [a, b, chart, under, wide, more, region("title text", 0, 0, 200, 240)]


@pytest.mark.parametrize(
    ("own", "has_text", "fault"),
    [
        (region("table", 0, 0, 600, 600), True, "too large"),
        (region("chart", 100, 100, 950, 950), True, None),
        (region("chart", 0, 0, 950, 950), True, "too large"),
        (region("table", 500, 500, 520, 520), True, "too small"),
        (region("chart", 0, 0, 300, 300), True, "encloses others"),
        (region("text", 500, 500, 700, 600), True, "lone block"),
        (region("title", 500, 500, 700, 600), True, "lone block"),
        (region("image", 500, 500, 700, 600), False, "lone block"),
        (region("image", 500, 500, 700, 600), True, None),
        (region("title text", 500, 500, 700, 600), True, None),
        (region("table", 200, 500, 900, 600), True, "too narrow"),
        (region("dog", 500, 500, 700, 600), False, None),
    ],
)
def test_each_region_filter_drops_its_kind(own, has_text, fault):
    assert blocks.fault(own, [own, region("table", 10, 10, 90, 90)], PAGE, has_text) == fault


@pytest.mark.parametrize(
    ("description", "fault"),
    [
        ("the table titled Exports by region in 2019, at the top left", None),
        ('the chart titled "The first decade"', None),
        ("the table in the red box", "bad description"),
        ("the third table", "bad description"),
        ("the table that gives Peru 41.5", "gives itself away"),
        ("the table saying that most of the growth came late", "gives itself away"),
    ],
)
def test_a_description_may_name_a_title_and_no_content(description, fault):
    text = ["Exports by region", "2019", "Peru 41.5", "Most of the growth came late in the year"]
    if fault:
        with pytest.raises(Dropped) as dropped:
            descriptions.check(description, text)
        assert dropped.value.name == fault
    else:
        descriptions.check(description, text)


def test_a_misread_or_wrapped_text_still_appears():
    assert appears("Harbour Street", ["HARB0UR STREET"]) and appears("the old mill", ["by the", "old", "mill"])
    assert not appears("Harbour Street", ["Market Square", "Chapel Lane"])


def test_with_no_model_labels_are_quoted_and_absent_ones_are_really_absent(tmp_path):
    (folder := tmp_path / "in").mkdir()
    truth = {}
    for name, own in ("a", "Market Square"), ("b", "Chapel Lane"):
        labels = [(own, (300, 60)), ("Harbour Wall", (40, 200)), ("Exit", (60, 400)), ("Exit", (500, 400))]
        content, truth[str(folder / f"{name}.PNG")] = signs(labels)
        (folder / f"{name}.PNG").write_bytes(content)
    (folder / "copy.png").write_bytes(content)
    (folder / "broken.jpg").write_bytes(b"no image")
    made = make("regions", tmp_path / "out", images=str(folder), **{"regions.absent": 1, "regions.detector": "none"})
    assert made.dropped == {"duplicate": 1, "bad input": 1, "ambiguous": 4}
    assert sorted(bool(task.box) for task in made.tasks) == [False] * 2 + [True] * 4
    for task in made.tasks:
        box = truth[task.images[0]].get(task.description.split('"')[1])
        assert iou(task.box, Box(*box)) > 0.5 if task.box else box is None


def test_labels_of_a_large_map_are_read_once_and_taught_on_the_searchers_tiles(tmp_path):
    labels = [("Overlap Road", (900, 100)), ("Cutting Edge Junction", (1800, 300)), ("Far Point", (2400, 500))]
    (tmp_path / "map.png").write_bytes(signs(labels, (2600, 600))[0])
    given = {"searcher.tiles": 50, "searcher.max_pixels": 400**2, "regions.detector": "none", "regions.absent": 0}
    made = make("regions", tmp_path / "out", images=str(tmp_path / "map.png"), **given)
    assert sorted(task.description for task in made.tasks) == sorted(f'the text "{text}"' for text, _ in labels)
    for task in made.tasks:
        tile = Image.open(task.images[0])
        assert tile.size == (400, 400) and read_text(tile.crop(task.box)) in task.description != ""


@pytest.fixture
def coco(tmp_path):
    for n in 1, 2, 3:
        (tmp_path / f"{n}.png").write_bytes(smooth_noise(n, (300, 300)))
    boxes = [(1, 1, [10, 20, 50, 40]), (1, 2, [200, 10, 30, 30]), (1, 2, [240, 50, 30, 30]), (1, 2, [10, 250, 30, 30])]
    boxes += [
        (2, 1, [100, 100, 90, 50]),
        (2, 1, [900, 900, 5, 5]),
        (2, 1, []),
        (2, 9, [1, 1, 5, 5]),
        (3, 1, [0, 0, 9, 9]),
    ]
    file = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 300 + n // 3, "height": 300} for n in (1, 2, 3)],
        "annotations": [{"image_id": i, "category_id": c, "bbox": box} for i, c, box in boxes],
        "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "traffic_light"}, {"id": 3, "name": "unused"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(file))
    return {"regions.coco": str(tmp_path / "coco.json"), "regions.absent": 1}


def test_coco_boxes_become_corners_with_descriptions_that_fit_one_region(tmp_path, coco):
    made = make("regions", tmp_path / "out", **coco)
    assert [(task.images[0][-5], task.description, task.box) for task in made.tasks] == [
        ("1", "the dog", (10, 20, 60, 60)),
        ("1", "the traffic light at the bottom left", (10, 250, 40, 280)),
        ("2", "the dog", (100, 100, 190, 150)),
        ("2", "the traffic light", None),
    ]
    assert made.dropped == {"ambiguous": 2, "bad box": 3, "bad input": 1}


def test_a_model_describes_each_outlined_region_and_a_bad_reply_is_sent_back_once(tmp_path, coco):
    (tmp_path / "2.png").unlink()
    replies = iter(
        [
            "no JSON",
            {"description": "the dog."},
            {"description": "the red box"},
            "{",
            *({"description": w} for w in "xy"),
        ]
    )
    made = make("regions", tmp_path / "out", writer(description=lambda _: next(replies)), **coco)
    assert [task.description for task in made.tasks] == ["the dog", "x", "y"] and made.dropped == {
        "bad reply": 1,
        "bad input": 2,
    }
    assert about(made.tasks[0])["writer"] == "strong"
    assert all(len(parts_of(body, "image_url")) == 2 for body in made.requests)


def test_the_builtin_detector_finds_most_of_publaynets_boxes(data, store):
    coco = json.loads((data / "publaynet/samples.json").read_bytes())
    hits = []
    for image in coco["images"]:
        found = survey.detections(store, store.add_file(data / "publaynet" / image["file_name"]), RegionSettings())
        for x, y, width, height in (own["bbox"] for own in coco["annotations"] if own["image_id"] == image["id"]):
            hits.append(any(iou(box, Box(x, y, x + width, y + height)) >= 0.5 for _, box in found))
    assert len(hits) == 100 and sum(hits) >= 55


def test_a_detector_from_the_hub_finds_objects(data, store):
    image = store.add_file(next((data / "wikipedia_ray_charles/site/I").rglob("Nancy_Reagan*")))
    found = survey.detections(store, image, RegionSettings(detector="facebook/detr-resnet-50", threshold=0.9))
    width, height = store.size(image)
    assert any(label == "person" and coverage(Box(0, 0, width, height), box) == 1 for label, box in found)


def board(folder, count=1):
    places = [(x + 10, y + 30 * n) for x in (20, 520) for y in (20, 520) for n in range(3)]
    for n in range(count):
        (folder / f"{n}.png").write_bytes(signs([(f"Stall {n}{i}", p) for i, p in enumerate(places)], (720, 720))[0])
    return {"images": str(folder), "questions.min_regions": 4, "regions.detector": "none"}


def test_questions_have_six_options_need_several_regions_and_pass_each_filter(tmp_path):
    good = {"question": "Sum?", "regions": [1, 2], "answer": 42, "distractors": [1, 2, 3, 4, 5]}
    faults = {
        "one region": {"regions": [2, 2]},
        "bad reply": {"regions": [1, 9]},
        "bad options": {"distractors": [1, 2, 3, "forty-two", "3.0"]},
        "unverified": {"answer": 41, "distractors": [42, 2, 3, 4, 5]},
        "too easy": {},
    }
    drafts = [good | {"question": f"{name}?"} | fault for name, fault in faults.items()] + [good, good]

    def solve(question, body):
        return checking(question, body) or ("42" if "too easy" in question else None)

    given = board(tmp_path) | {"questions.per_image": 7, "questions.none_share": 0}
    (tmp_path / "blank.png").write_bytes(smooth_noise(0))
    made = make("questions", tmp_path / "out", writer(solve, questions=lambda _: {"questions": drafts}), **given)
    assert made.dropped == dict.fromkeys([*faults, "duplicate", "too few regions"], 1)
    (task,) = made.tasks
    assert task.options["ABCDE".index(task.answers[0])] == "42" and task.options[5:] == ("None of the above",)
    assert len(set(task.options)) == 6 and len(about(task)["regions"]) == 2
    assert not any(parts_of(body, "image_url") for body in made.requests if form_of(body)[0] == "questions")

    none = make(
        "questions", tmp_path / "f", writer(checking), **given | {"questions.none_share": 1, "questions.per_image": 3}
    )
    assert [(task.answers, "42" in task.options) for task in none.tasks] == [(("F",), False)] * 3
