import json

import pyarrow.parquet as pq
import pytest

from farseek.errors import InputError
from farseek.tasks.reading import read_tasks
from farseek.tasks.writing import as_record, write_tasks
from farseek.types import Box, Task


def tasks_in(folder):
    return [
        Task("007", "Où\u2028?", ("https://example.org/a.png",), (f"{folder}/a.ogg",), ("x", "y"), ("B",)),
        Task("8", images=(f"{folder}/mes cartes/été 1.png",), description="pier", box=Box(0, 2, 30.1, 40)),
        Task("9", images=(f"{folder}/a.png",), description="a whale", category="absent"),
        Task("10", "Which years?", answers=("[2014, 2016]",)),
    ]


@pytest.mark.parametrize("name", ["tasks.parquet", "tasks.jsonl"])
def test_tasks_survive_a_move_of_their_folder(folder, name):
    write_tasks(tasks_in(folder), folder / name)
    moved = folder.rename(folder.with_name(f"{folder.name}-moved"))
    assert read_tasks(str(moved / name)) == tasks_in(moved)


def test_media_elsewhere_keep_their_paths(folder):
    write_tasks(tasks_in(folder), folder / "mes" / "tasks.parquet")
    assert read_tasks(str(folder / "mes")) == tasks_in(folder)


def test_a_record_is_plain_json():
    record = as_record(tasks_in("/maps")[1])
    assert json.loads(json.dumps(record)) == record
    assert (
        " ".join(record)
        == "id question images audio options answers description box category trajectory provenance checklist"
    )
    assert record["box"] == [0, 2, 30.1, 40]


def test_a_newer_format_is_refused(folder):
    path = folder / "tasks.parquet"
    write_tasks(tasks_in(folder), path)
    table = pq.read_table(path)
    assert table.schema.metadata == {b"farseek.tasks.version": b"1"}
    pq.write_table(table.replace_schema_metadata({"farseek.tasks.version": "2"}), path)
    with pytest.raises(InputError, match="format version 2; this farseek reads up to 1"):
        read_tasks(str(path))


def test_a_failed_write_keeps_the_old_file(folder):
    path = folder / "out" / "tasks.jsonl"
    write_tasks(tasks_in(folder), path)
    with pytest.raises(TypeError):
        write_tasks([Task("1", "a"), Task("2", object())], path)
    assert list(path.parent.iterdir()) == [path]
    assert read_tasks(str(path)) == tasks_in(folder)


@pytest.mark.parametrize(("name", "message"), [("t.csv", "parquet or"), ("a.png/t.jsonl", "cannot be written")])
def test_a_bad_destination_is_named(folder, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        write_tasks(tasks_in(folder), folder / name)


@pytest.mark.parametrize("name", ["tasks.parquet", "tasks.jsonl"])
@pytest.mark.parametrize("options", [("(b) Revenue", "(a) Cost"), ("A. alba", "B. rapa", "B. nigra"), ("-5", "7")])
def test_written_options_read_back_unchanged_whatever_they_look_like(tmp_path, name, options):
    tasks = [Task("1", "Which?", options=options, answers=("5" if "7" in options else "B",))]
    write_tasks(tasks, tmp_path / name)
    assert read_tasks(str(tmp_path / name)) == tasks
