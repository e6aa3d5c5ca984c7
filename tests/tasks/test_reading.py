import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from farseek.errors import InputError
from farseek.tasks import media, reading
from farseek.tasks.reading import read_tasks
from farseek.types import Box, Task

REGION = {"image": "a.png", "description": "the pier"}
ROWS = [
    {"id": "007", "question": "How many, in all?", "images": ["a.png"], "answers": ["012"]},
    {"id": "8", "images": ["mes cartes/été 1.png"], "description": "the pier", "box": [1, 2, 30.5, 40]},
]
TABLE = """id,question,images,answers,description,box
007,"How many, in all?",a.png,012,,
8,,mes cartes/été 1.png,,the pier,"[1, 2, 30.5, 40]"
"""
SEMICOLONS = """ID ; Question ; Image ; Answer ; Region Description ; BBox ;
007; How many, in all? ;a.png;012;;;
8;;mes cartes\\été 1.png;;the pier;1 2 30.5 40;
"""
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SAVED = {
    "clean.jsonl": LINES,
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"description": "A set", "data": ROWS}),
    "clean.csv": TABLE,
    "excel.csv": "\ufeffsep=,\r\nQuestion,,\r\n,,\r\n" + TABLE.replace("\n", "\r\n,,,,,\r\n"),
    "joined.csv": TABLE + TABLE.splitlines()[0],
    "pandas.csv": TABLE.replace("a.png,012", "['a.png'],['012']"),
    "macos.csv": unicodedata.normalize("NFD", TABLE),
    "semicolons.csv": SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
}


def read_text(folder, name, text, **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_tasks(str(folder / name), **options)


def read(folder, *rows, **options):
    return read_text(folder, "tasks.jsonl", "\n".join(map(json.dumps, rows)), **options)


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(folder, name):
    assert read_text(folder, name, SAVED[name]) == [
        Task("007", "How many, in all?", (f"{folder}/a.png",), answers=("012",)),
        Task("8", None, (f"{folder}/mes cartes/été 1.png",), description="the pier", box=Box(1, 2, 30.5, 40)),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"question": "a"}\n\n{"question": }', "row 3: .*not valid JSON"),
        ("t.jsonl", '{"question": "a"}\n[1]', "row 2: a task is an object"),
        ("t.json", '[{"question": "a"}, {"id": 1}]', "row 2, question"),
        pytest.param("t.json", "[" * 100_000, "row 1: the JSON is nested too deeply", id="deep"),
        ("t.jsonl", "\n", "holds no tasks"),
        ("t.csv", "question\ncafé".encode("cp1252"), "line 2: not UTF-8"),
        ("t.csv", "query,label\na,b", "no header row"),
        ("t.csv", "Title\nquestion,answer\nRed, or blue?,red", "row 3: 3 cells under 2 headers"),
        ("t.csv", 'question,answer\na,b\n"c,d\ne,f', "row 3: a double quote"),
        ("t.csv", "question,answer,Answer\na,b,c", "row 1, answer: two columns"),
        ("t.parquet", "question", "cannot be read as Parquet"),
        ("t.xlsx", "question", "must end in one of"),
    ],
)
def test_a_broken_file_is_named(folder, name, text, message):
    with pytest.raises(InputError, match=f"^{folder / name}.*{message}"):
        read_text(folder, name, text)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "first", "question": "a"}, "id: 'first' is a duplicate of row 1"),
        ({"image": "a.png", "question": " "}, "question: a task needs"),
        ({"question": ["a"]}, "question: must be text"),
        ({"question": "\ud83d"}, "question: .*surrogate"),
        ({"question": "a", "Question": "b"}, "question: is given twice"),
        ({"question": "a", "anwser": "b"}, "anwser: .*'answers'"),
        ({"question": "a", "image": "b.png"}, "image: no such file: .*b.png"),
        ({"question": "a", "image": "x" * 5000}, "image: no such file"),
        ({"question": "a", "image": "a.ogg"}, "image: .*a.ogg is not an image"),
        ({"question": "a", "image": "s3://maps/a.png"}, "image: .*neither a path nor"),
        ({"question": "a", "audio": ["a.ogg", "b.ogg"]}, "audio: no such file: .*b.ogg"),
        ({"question": "a", "audio": {"bytes": "T2dn", "path": "a.ogg"}}, "audio: .*embedded"),
        ({"question": "a", "options": "A. x\nC. y"}, "options: the letters must run"),
        ({"question": "a", "options": "x, y"}, "options: needs 2 to 26"),
        ({"question": "a", "options": ["x", "", "y"]}, "options: choice 2 is empty"),
        ({"question": "a", "options": ["x", "y"], "answer": "C"}, "answers: 'C' is neither"),
        ({"question": "a", "box": [1, 2, 3, 4]}, "images: a box needs exactly one image, not 0"),
        (REGION | {"image": ["a.png", "a.png"]}, "images: a description needs exactly one image, not 2"),
        (REGION | {"bbox": [50, 20, 10, 30]}, "bbox: .*inverted"),
        (REGION | {"box": [50, 50, 10, 10]}, "box: .*inverted"),
        (REGION | {"box": [0, 0, 101, 60]}, "box: .*outside the 100x60 image"),
        (REGION | {"box": [0, 0, 100, 61]}, "box: .*outside the 100x60 image"),
        (REGION | {"box": [-1, 0, 10, 10]}, "box: .*outside"),
        (REGION | {"box": [0.1, 0.2, 0.5, 1]}, "box: .*0-1 scale"),
        (REGION | {"box": [1, 2, 3]}, "box: must be four numbers"),
        (REGION | {"box": [1, 2, 3, float("nan")]}, "box: must be four numbers"),
        (REGION | {"box": [True, 2, 3, 4]}, "box: must be four numbers"),
        (REGION | {"box": "1,5;2,5;30;40"}, "box: must be four numbers"),
        (REGION | {"bounding_box": [1, 2, 3, 4]}, "bounding_box: .*'box'"),
    ],
)
def test_a_bad_row_is_named_with_its_field(folder, row, message):
    with pytest.raises(InputError, match=f"^{folder}/tasks.jsonl, row 2, {message}"):
        read(folder, {"id": "first", "question": "a"}, row)


@pytest.mark.parametrize(
    "options",
    [
        ["red", "plan B. or 2"],
        ["(A) red", "(B) plan B. or 2"],
        {"B": "plan B. or 2", "A": "red", "C": None},
        "A.red\nB.plan B. or 2",
        "(A) red\r\n\r\n(B) plan B. or 2\n",
        "a) red\nb) plan B. or 2",
        "red\nplan B. or 2",
        "['red' 'plan B. or 2']",
    ],
)
def test_options_lose_their_letters(folder, options):
    assert read(folder, {"question": "a", "options": options})[0].options == ("red", "plan B. or 2")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"options": "A. red, B. blue"}, {"options": ("red", "blue")}),
        ({"options": ["E. coli", "B. cereus"]}, {"options": ("E. coli", "B. cereus")}),
        ({"options": "E. coli\nYeast"}, {"options": ("E. coli", "Yeast")}),
        ({"category": "cafe\u0301"}, {"category": "café"}),
        ({"answer": 0, "id": 0}, {"answers": ("0",), "id": "0"}),
        ({"answers": [120.0, 1e-7, True, None]}, {"answers": ("120", "0.0000001", "true")}),
        ({"answers": '[12, "twelve"]'}, {"answers": ("12", "twelve")}),
        ({"answer": "[2014, 2016]"}, {"answers": ("[2014, 2016]",)}),
        ({"answer": "None", "category": float("nan")}, {"answers": ("None",), "category": None}),
        ({"questionId": "q", "subset": "map", "notes": {}}, {"id": "q", "category": "map"}),
        ({"image": "https://example.org/a b.png"}, {"images": ("https://example.org/a b.png",)}),
        ({"file_name": "a.png", "core_target_bbox": [0, 0, 100, 60]}, {"box": Box(0, 0, 100, 60)}),
        *((REGION | {"box": box}, {"box": None}) for box in (None, "", [], "None", [0] * 4, "[0,0,0,0]")),
    ],
)
def test_values(folder, given, expected):
    (task,) = read(folder, {"question": "a"} | given)
    assert {field: getattr(task, field) for field in expected} == expected


def test_missing_ids_count_tasks_so_blank_rows_change_nothing(folder):
    assert [task.id for task in read_text(folder, "t.csv", "Title\n\nquestion\na\n\nb")] == ["1", "2"]


def test_a_box_is_checked_against_the_upright_image(folder):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (100, 60)).save(folder / "a.png", exif=exif)
    assert read(folder, REGION | {"box": [0, 0, 60, 100]})
    with pytest.raises(InputError, match="60x100"):
        read(folder, REGION | {"box": [0, 0, 100, 60]})


def test_each_image_is_opened_once_or_never(folder, monkeypatch):
    opened, upright_size = [], media.upright_size
    monkeypatch.setattr(media, "upright_size", lambda *given: opened.append(given) or upright_size(*given))
    read(folder, REGION, REGION | {"image": "./a.png", "box": [1, 2, 3, 4]})
    _, absent = read(folder, REGION, REGION | {"image": "b.png"}, check_media=False)
    assert len(opened) == 1
    assert absent.images == (f"{folder}/b.png",)


def test_paths_start_from_the_file_as_named_not_from_its_link_target(folder, monkeypatch):
    (folder / "mes cartes" / "blob").write_text(json.dumps(REGION))  # as in the hub's cache
    (folder / "tasks.jsonl").symlink_to(folder / "mes cartes" / "blob")
    monkeypatch.chdir(folder / "mes cartes")
    assert read_tasks("../tasks.jsonl")[0].images == (f"{folder}/a.png",)


def test_embedded_images_become_files(folder, home):
    content = (folder / "a.png").read_bytes()
    row = {"question_id": "7_0", "region_description": "the pier", "bbox": [1, 2, 3, 4]}
    rows = [row | {"image": {"bytes": content, "path": "gone.png"}}]
    pq.write_table(pa.Table.from_pylist(rows), folder / "t.parquet")
    (task,) = read_tasks(str(folder / "t.parquet"))
    assert task == Task("7_0", images=task.images, description="the pier", box=Box(1, 2, 3, 4))
    assert Path(task.images[0]).is_relative_to(home)
    assert Path(task.images[0]).read_bytes() == content


@pytest.fixture
def datasets(tmp_path_factory, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return datasets


def test_a_dataset_of_parquet_splits(folder, datasets):
    content = (folder / "a.png").read_bytes()
    for split in ("train", "test"):
        dataset = datasets.Dataset.from_list([{"question": split, "image": {"bytes": content}, "answer": 1}])
        dataset = dataset.cast_column("answer", datasets.ClassLabel(names=["no", "yes"]))
        dataset.cast_column("image", datasets.Image()).to_parquet(folder / "set" / f"{split}.parquet")
    (task,) = read_tasks(f"{folder}/set:test")
    assert (task.question, task.answers, Path(task.images[0]).read_bytes()) == ("test", ("yes",), content)
    for source in ("set", "set:dev"):
        with pytest.raises(InputError, match="has the splits train, test"):
            read_tasks(f"{folder}/{source}")


def test_a_dataset_laid_out_as_o3_bench(folder, datasets):
    split = folder / "set" / "test"
    split.mkdir(parents=True)
    for name in "abc":
        (split / f"{name}.png").write_bytes((folder / "a.png").read_bytes())
    row = {
        "file_name": "a.png",
        "subset": "map",
        "question": "Which?",
        "options": "A. x\nB. y",
        "answer": "B",
    }
    expected = [Task("1", "Which?", (f"{split}/a.png",), (), ("x", "y"), ("B",), category="map")]
    assert read_text(split, "metadata.jsonl", json.dumps(row)) == expected
    assert read_tasks(str(folder / "set")) == expected


def test_a_hub_row_cannot_start_from_the_working_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(reading, "dataset_rows", lambda *given: [(1, REGION)])
    with pytest.raises(InputError, match=r"owner/maps, row 1, image: .*download the dataset"):
        read_tasks("owner/maps")


def test_a_folder_that_is_no_dataset_is_named(tmp_path, datasets):
    with pytest.raises(InputError, match=f"{tmp_path} is not a task file"):
        read_tasks(str(tmp_path))


def test_only_a_hub_name_is_looked_up(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "data").mkdir()
    monkeypatch.setattr(reading, "dataset_rows", lambda *given: [(1, {"question": repr(given)})])
    assert read_tasks("owner/maps-v1.5:test")[0].question == "('owner/maps-v1.5', 'test')"
    for source in (
        "",
        "tasks",
        "t.csv",
        "gone/t.jsonl",
        "gone/t.jsnl",
        "data/t",
        "./gone/t",
        "/gone",
        "a/b/c",
    ):
        with pytest.raises(InputError, match="no such file"):
            read_tasks(source)


@pytest.mark.parametrize(
    ("name", "first"),
    [("vstar", "rubber"), ("hr-bench-4k", "27B"), ("mme-realworld-lite", "In the upper right area")],
)
def test_published_benchmarks(data, name, first):
    tasks = read_tasks(str(data / "benchmarks" / f"{name}.jsonl"), check_media=False)
    assert len(tasks) == 12
    assert tasks[0].options[0].startswith(first)
    assert all(task.category and len(task.images) == len(task.answers) == 1 for task in tasks)


def test_reading_text_imports_nothing_heavy(folder):
    (folder / "t.csv").write_text(TABLE)
    script = "import sys, farseek.tasks.reading as r; r.read_tasks(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, folder / "t.csv"], text=True).split()
    assert not {"torch", "pyarrow", "datasets"} & set(modules)
