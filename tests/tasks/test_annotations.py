"""Exports of labeling tools read as region tasks."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from farseek.errors import InputError
from farseek.tasks.reading import read_tasks
from farseek.types import Box

WIDTH, HEIGHT = 200, 100
CLASSES = ["traffic_light", "no"]
OBJECTS = [("no", Box(120, 10, 160, 30)), ("traffic_light", Box(20, 60, 60, 90)), ("no", Box(20, 12, 60, 30))]
EXPECTED = [
    ("no (2nd from the left)", OBJECTS[0][1]),
    ("traffic light", OBJECTS[1][1]),
    ("no (1st from the left)", OBJECTS[2][1]),
]


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def write_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT)).save(path)


def build_coco(objects, convert=lambda number: number):
    return {
        "images": [{"id": convert(1), "file_name": "a.png", "width": convert(WIDTH), "height": convert(HEIGHT)}],
        "categories": [{"id": index, "name": name, "description": "x"} for index, name in enumerate(CLASSES)],
        "annotations": [
            {
                "image_id": 1,
                "category_id": convert(CLASSES.index(name)),
                "bbox": [*map(convert, (box.x1, box.y1, box.width, box.height))],
            }
            for name, box in objects
        ],
    }


def write_coco(directory):
    return write_file(directory / "annotations/instances.json", build_coco(OBJECTS))


def write_coco_with_text_numbers(directory):
    write_file(directory / "result.json", build_coco(OBJECTS, str))
    return directory


def write_voc(directory):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{box.x1}</xmin><ymin>{box.y1}</ymin>"
        f"<xmax>{box.x2}.0</xmax><ymax>{box.y2}</ymax></bndbox></object>"
        for name, box in OBJECTS
    )
    write_file(directory / "Annotations/a.xml", f"<annotation><filename>old.png</filename>{objects}</annotation>")
    return directory


def write_yolo(directory, as_polygons=False):
    lines = []
    for name, box in OBJECTS:
        values = [(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.width, box.height]
        if as_polygons:
            values = [box.x1, box.y1, box.x2, box.y1, box.x2, box.y2]
        fractions = [value / (WIDTH, HEIGHT)[index % 2] for index, value in enumerate(values)]
        lines.append(" ".join(map(str, [CLASSES.index(name), *fractions])))
    write_file(directory / "labels/a.txt", "\n".join(lines) + "\n\n")
    return write_file(
        directory / "data.yaml", "path: /elsewhere\ntrain: images\nval: images\nnames: [traffic_light, no]"
    )


def write_yolo_polygons_with_class_list(directory):
    write_yolo(directory, as_polygons=True).unlink()
    write_file(directory / "classes.txt", "\n".join(CLASSES))
    return directory


def build_label_studio_value(name, box):
    return {"x": box.x1 / 2, "y": box.y1, "width": box.width / 2, "height": box.height, "rectanglelabels": [name]}


def build_label_studio(*submissions):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    annotations = [{"result": [size | {"value": value} for value in values]} for values in submissions]
    return [{"id": 1, "data": {"image": "/data/upload/3/8f2c91ab-a.png"}, "annotations": annotations}]


def write_label_studio(directory):
    values = [build_label_studio_value(*entry) for entry in OBJECTS]
    return write_file(directory / "export.json", build_label_studio(values))


def write_label_studio_minimal(directory):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    row = {
        "image": "/data/local-files/?d=images/a.png",
        "label": [size | build_label_studio_value(*o) for o in OBJECTS],
    }
    return write_file(directory / "export.json", [row])


def write_table(directory):
    rows = [f"images/a.png,{name},{','.join(map(str, box))}" for name, box in OBJECTS]
    return write_file(directory / "labels.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))


def load_with_notices(source):
    from farseek.tasks.reading import load_tasks

    tasks, notices = load_tasks(str(source))
    return tasks, "\n".join(notices)


@pytest.fixture
def directory(tmp_path):
    write_image(tmp_path / "set/images/a.png")
    return tmp_path / "set"


@pytest.mark.parametrize(
    "write_export",
    [write_coco, write_coco_with_text_numbers, write_voc, write_yolo, write_yolo_polygons_with_class_list,
     write_label_studio, write_label_studio_minimal, write_table],
)  # fmt: skip
def test_every_format_gives_the_same_region_tasks(directory, write_export):
    source = str(write_export(directory))
    tasks = read_tasks(source)
    assert [(task.description, task.box) for task in tasks] == EXPECTED
    assert {task.images for task in tasks} == {(f"{directory}/images/a.png",)}
    assert [task.category for task in tasks] == ["no", "traffic light", "no"]
    assert read_tasks(source, check_media=False) == tasks


def test_unusable_coco_annotations_are_listed(directory):
    boxes = [Box(150, 50, 250, 90), Box(5, 5, 5, 9), Box(150, 50, 250, 90)]
    document = build_coco([*(("no", box) for box in boxes), *[("traffic_light", Box(0, 0, 50, 50))] * 2])
    document["annotations"][4]["iscrowd"] = 1
    document["annotations"] += [{"image_id": 1, "category_id": 9}, {"image_id": 9, "category_id": 1}]
    document["images"].append({"id": 2, "file_name": "b.png"})
    tasks, notices = load_with_notices(write_file(directory / "coco.json", document))
    assert [(task.id, task.description, task.box) for task in tasks] == [("a-1", "no", (150, 50, 200, 90))]
    for expected in (
        "clipped boxes to their image: a-1",
        "empty or outside the image: a-2",
        "repeat an earlier box of the same class: a-3",
        "crowd region in the same image: a-4; a-5",
        "without a class name or text: a-6",
        "image_id is not in `images`: annotations.6",
        "images without annotations: b",
    ):
        assert expected in notices


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 200}]}, "annotations are for 100x200"),
        ({"images": [{"id": 1, "file_name": "gone.png"}]}, r"no such file: .*gone\.png"),
        ({"images": [{"id": 1, "file_name": "a.png"}] * 2}, "2 images have the id 1"),
        ({"categories": [{"id": 1}]}, r"not a COCO file: categories\.0\.name"),
    ],
)
def test_an_inconsistent_coco_file_is_refused(directory, change, message):
    with pytest.raises(InputError, match=f"coco.json.*{message}"):
        read_tasks(str(write_file(directory / "coco.json", build_coco(OBJECTS) | change)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "\n7 0.5 0.5 0.2 0.2", r"a\.txt, line 2: class 7 is not among"),
        ("a.txt", "0 50 50 20 20", "line 1: coordinates must be fractions"),
        ("a.txt", "0 0,5 0,5 0,2 0,2", "line 1: expected a class index and a box"),
        ("b.txt", "0 0.5 0.5 0.2 0.2", r"b\.txt: no image named b"),
    ],
)
def test_a_bad_yolo_label_file_is_named(directory, name, text, message):
    source = write_yolo(directory)
    write_file(directory / "labels" / name, text)
    with pytest.raises(InputError, match=message):
        read_tasks(str(source))


def test_yolo_splits_are_never_mixed(tmp_path):
    for split in ("train", "valid"):
        write_image(tmp_path / split / "images" / f"{split}.png")
        write_file(tmp_path / split / "labels" / f"{split}.txt", "3 0.5 0.5 0.2 0.2 0.9 0.9 2")
    config = "train: ../train/images\nval: ../valid/images\ntest:\nkpt_shape: [1, 3]\nnames: {3: person}"
    source = write_file(tmp_path / "data.yaml", config)
    with pytest.raises(InputError, match="has the splits train, val: choose one"):
        read_tasks(str(tmp_path))
    (task,) = read_tasks(f"{source}:val")
    assert (task.id, task.description, task.box) == ("valid-1", "person", (80, 40, 120, 60))


def test_label_studio_rotation_and_further_annotators(directory):
    rotated = build_label_studio_value("no", Box(100, 20, 140, 30)) | {"rotation": 90}
    export = build_label_studio([rotated, {"choices": ["day"]}], [build_label_studio_value(*OBJECTS[0])])
    tasks, notices = load_with_notices(write_file(directory / "export.json", export))
    assert [task.box for task in tasks] == [(90, 20, 100, 60)]
    assert "further annotators" in notices and "lack a label, a box" in notices


def test_a_form_gives_regions_and_questions(directory):
    entities = [
        ("DATE:", "question", [10, 10, 40, 20], [[0, 1]]),
        ("May  5", "answer", [50, 10, 90, 20], [[0, 1]]),
        ("Date", "question", [10, 50, 40, 60], [[2, 3]]),
        ("", "answer", [50, 50, 90, 60], [[2, 3]]),
    ]
    keys = ("text", "label", "box", "linking")
    form = [{"id": index, **dict(zip(keys, entity, strict=True))} for index, entity in enumerate(entities)]
    write_file(directory / "annotations/a.json", {"form": form})
    first, question, value, second = read_tasks(str(directory))
    assert [task.description for task in (first, value, second)] == [
        'the text "DATE:" (1st from the top)',
        'the text "May 5"',
        'the text "Date" (2nd from the top)',
    ]
    assert first.description in question.question
    assert (question.answers, question.about) == (("May 5",), {"regions": [[50, 10, 90, 20]]})


@st.composite
def generate_box(draw):
    x, y, width, height = draw(st.tuples(st.integers(0, 150), st.integers(0, 60), *[st.integers(2, 40)] * 2))
    return Box(x, y, x + width, y + height)


def parse_position(description):
    """The row and the column that a description gives, each 1 if it gives none."""
    matches = (re.search(rf"(\d+)\w\w( row)? from the {side}", description) for side in ("top", "left"))
    return tuple(int(match[1]) if match else 1 for match in matches)


@given(objects=st.lists(st.tuples(st.sampled_from(CLASSES), generate_box()), min_size=1, max_size=25))
def test_descriptions_are_unique_and_follow_the_geometry(tmp_path_factory, objects):
    objects = [*objects, ("traffic_light", Box(195, 98, 200, 100))]  # always usable, so the file is never empty
    path = write_file(tmp_path_factory.getbasetemp() / "generated/coco.json", build_coco(objects))
    tasks = read_tasks(str(path), check_media=False)
    assert len({task.description for task in tasks}) == len(tasks)
    for first in tasks:
        for second in (task for task in tasks if task.category == first.category):
            first_row, first_column = parse_position(first.description)
            second_row, second_column = parse_position(second.description)
            if first_row < second_row:
                assert first.box.y1 < second.box.y1
            elif first_row == second_row and first_column < second_column:
                assert first.box.x1 + first.box.x2 < second.box.x1 + second.box.x2
                assert max(first.box.y1, second.box.y1) < min(first.box.y2, second.box.y2)


@given(cells=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1, unique=True), jitter=st.randoms())
def test_boxes_in_a_grid_get_their_reading_order(tmp_path_factory, cells, jitter):
    corners = [(30 * column + jitter.randint(0, 4), 24 * row + jitter.randint(0, 4)) for row, column in cells]
    objects = [("no", Box(x, y, x + 20, y + 15)) for x, y in corners]
    path = write_file(tmp_path_factory.getbasetemp() / "generated/coco.json", build_coco(objects))
    expected = [
        (len({r for r, _ in cells if r <= row}), len({c for r, c in cells if r == row and c <= column}))
        for row, column in cells
    ]
    assert [parse_position(task.description) for task in read_tasks(str(path), check_media=False)] == expected


@pytest.mark.parametrize(("source", "counts"), [("publaynet/samples.json", (100, 0)), ("funsd", (1703, 347))])
def test_real_annotations_give_no_contradictory_tasks(data, source, counts):
    tasks = read_tasks(str(data / source))
    assert (sum(bool(task.box) for task in tasks), sum(bool(task.answers) for task in tasks)) == counts
    assert max(Counter((task.images, (task.description or task.question).lower()) for task in tasks).values()) == 1
