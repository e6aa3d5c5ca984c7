"""Real rows where there are any, and otherwise rows built from each benchmark's documented fields."""
# ruff: noqa: E501

import base64
import hashlib
import json
import re
from string import ascii_uppercase

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from episodes import picture
from farseek.errors import InputError
from farseek.tasks.named import BENCHMARKS
from farseek.tasks.reading import read_tasks

ENCODED = base64.b64encode(picture(0)).decode()
EMBEDDED = {"bytes": picture(0), "path": None}
CHOICES = ("red", "blue")


def encrypted(text, password):
    key, content = hashlib.sha256(password.encode()).digest(), text.encode()
    return base64.b64encode(bytes(byte ^ key[n % 32] for n, byte in enumerate(content))).decode()


QUESTION = "Which colour is the gate on the far left of the café?"  # longer than the key
PLUS = {"question": encrypted(QUESTION, "MMSearch-Plus"), "answer": [encrypted("blue", "MMSearch-Plus")]}
CANARY = {"id": 7, "question": encrypted(QUESTION, "c:1"), "canary": "c:1"}
ROWS = {
    "o3-bench": ("test/metadata.jsonl", {"file_name": "a.png", "subset": "map", "question": QUESTION, "options": {"A": "red", "B": "blue"}, "answer": "B"}),
    "vstar": ("test_questions.jsonl", {"image": "a.png", "text": f"{QUESTION}\n(A) red\n(B) blue\nAnswer with the option's letter.", "category": "map", "question_id": "0", "label": "B"}),
    "hr-bench-4k": ("hr_bench_4k.parquet", {"index": 0, "question": QUESTION, "answer": "B", "category": "map", "A": "red", "B": "blue", "image": ENCODED}),
    "mme-realworld-lite": ("data/train-0.parquet", {"index": 0, "question": QUESTION, "answer": "B", "category": "map", "multi-choice options": ["(A) red", "(B) blue"], "bytes": ENCODED}),
    "treebench": ("TreeBench.tsv", {"index": 0, "question": QUESTION, "answer": "B", "category": "map", "A": "red", "B": "blue", "C": "", "image": ENCODED, "target_instances": "[[1, 2, 30, 40]]"}),
    "visualprobe-hard": ("val.json", {"images": ["VisualProbe_Hard/a.png"], "doc_id": "0", "problem": f"<image>\n{QUESTION}", "solution": "blue", "data_source": "map"}),
    "mm-browsecomp": ("data/MMBrowseComp.jsonl", CANARY | {"images": ["a.png"], "answer": encrypted("blue", "c:1"), "checklist": [encrypted("Find the gate", "c:1")], "category": "map"}),
    "visbrowse": ("VisBrowse-Bench.jsonl", CANARY | {"image": ["a.png"], "answer": [encrypted("blue", "c:1")], "domain": "map"}),
    "mmsearch": ("end2end.parquet", {"sample_id": "0", "query": QUESTION, "query_image": EMBEDDED, "gt_answer": "blue", "alternative_gt_answers": ["azure"], "area": "map"}),
    "mmsearch-plus": ("train/data-0.arrow", PLUS | {"num_images": 1, "img_1": EMBEDDED, "img_2": None, "category": "map"}),
    "fvqa": ("fvqa_test.parquet", {"prompt": [{"role": "user", "content": QUESTION}], "images": [EMBEDDED], "reward_model": {"ground_truth": "blue", "candidate_answers": '["azure"]'}, "data_source": "map"}),
    "omni-deepsearch": ("merged.json", {"sample_id": "0", "task_category": "map", "question": QUESTION, "answer": "blue", "audio_file": "a.png", "golden_path": "Robin -> Europe"}),
}  # fmt: skip


def write(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "a.png").write_bytes(picture(0))
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist([row]), path)
    elif path.suffix == ".arrow":
        with pa.ipc.new_stream(str(path), (table := pa.Table.from_pylist([row])).schema) as stream:
            stream.write_table(table)
    elif path.suffix == ".tsv":
        path.write_text("\n".join("\t".join(map(str, line)) for line in (row, row.values())))
    else:
        path.write_text(json.dumps([row] if path.suffix == ".json" else row))
    return str(path)


@pytest.mark.parametrize("name", ROWS)
def test_a_benchmark_reads_the_same_by_name_and_as_a_local_file(name, tmp_path, monkeypatch):
    folder = tmp_path / f"datasets--{BENCHMARKS[name].repository.replace('/', '--')}" / "snapshots/0"
    local = write(folder / ROWS[name][0], ROWS[name][1])
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: folder)  # the hub has no datasets here
    (task,) = read_tasks(name)
    assert [task] == read_tasks(local)
    assert (task.question, task.category, len(task.images + task.audio)) == (QUESTION, "map", 1)
    assert (task.options, task.answers[0]) in ((CHOICES, "B"), ((), "blue"))
    assert task.secret == (name in ("mm-browsecomp", "visbrowse", "mmsearch-plus"))
    assert task.checklist == ("Find the gate",) * (name == "mm-browsecomp")
    assert ("azure" in task.answers) == (name in ("mmsearch", "fvqa"))
    about = {"treebench": {"regions": [[1, 2, 30, 40]]}, "omni-deepsearch": {"clips": [{"label": "Robin"}]}}
    assert json.loads(task.provenance or "null") == about.get(name)


def test_a_wrong_password_is_an_error_and_a_decrypted_copy_stays_secret(tmp_path):
    row = ROWS["visbrowse"][1]
    with pytest.raises(InputError, match="row 1, question: the row does not decrypt"):
        read_tasks(write(tmp_path / "a.jsonl", row | {"canary": "other"}))
    (task,) = read_tasks(write(tmp_path / "b.jsonl", row | {"question": QUESTION, "answer": ["blue"]}))
    assert (task.question, task.answers, task.secret) == (QUESTION, ("blue",), True)


def test_every_real_sample_loads(data):
    counts = {}
    for path in (data / "benchmarks").iterdir():
        tasks = read_tasks(str(path), check_media=False)
        counts[path.stem] = len(tasks)
        readable = all(" " in task.question and task.answers for task in tasks)  # so that no failure prints a row
        assert readable and tasks[0].secret == (path.stem in ("visbrowse", "mm-browsecomp"))
    assert sorted(counts.values()) == [5, 12, 12, 12, 12, 20, 40]
    assert len(read_tasks(str(data / "chartqa/qa.jsonl"))) == 170


@pytest.mark.parametrize(
    "extra", [{"task_category": "x"}, {"num_images": 1}, {"index": 0, "A": "red", "B": "blue"}, {"canary": "x"}]
)
def test_a_users_own_column_that_a_benchmark_has_too_costs_no_field(tmp_path, extra):
    row = {"id": "mine", "question": QUESTION, "images": ["a.png"], "options": CHOICES, "answers": ["B"]}
    (task,) = read_tasks(write(tmp_path / "t.jsonl", row | extra))
    assert (task.id, len(task.images), task.options, task.answers) == ("mine", 1, CHOICES, ("B",))
    assert task.secret == ("canary" in extra)


def test_omni_deepsearch_reads_only_its_merged_file_and_its_video_rows(tmp_path, monkeypatch):
    name, row = ROWS["omni-deepsearch"]
    write(tmp_path / name, {key: value for key, value in row.items() if key != "golden_path"})
    write(tmp_path / "parts" / "video.json", row | {"sample_id": "1"})
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    (task,) = read_tasks("omni-deepsearch")
    assert (task.id, task.provenance) == ("0", None)


@pytest.mark.parametrize("as_hub_table", [False, True])
@pytest.mark.parametrize(("name", "row_count"), [("treebench", 405), ("mme-realworld-lite", 1919)])
def test_every_row_of_a_whole_benchmark_keeps_its_answer(data, tmp_path, name, row_count, as_hub_table):
    path = data.parent / "faults/inputs/benchmarks" / f"{name}.jsonl"
    if not path.is_file():
        pytest.skip(f"{path} is absent")
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    if as_hub_table:
        path = tmp_path / "table.parquet"
        pq.write_table(pa.Table.from_pylist([build_hub_row(name, *pair) for pair in enumerate(rows)]), path)
    tasks = read_tasks(str(path), check_media=False)
    assert len({task.id for task in tasks}) == len(rows) == row_count
    for task, row in zip(tasks, rows, strict=True):
        assert ascii_uppercase.index(task.answers[0]) < len(task.options)
        # Each option follows its own letter in the source, and together they are the whole text.
        pairs = zip(ascii_uppercase, task.options, strict=False)
        pattern = "".join(rf"\s*(\(?{letter}[.)]|(?={letter} ))\s*{re.escape(option)}" for letter, option in pairs)
        assert re.fullmatch(pattern, row["options"].rstrip()), task.id
        next_letter = ascii_uppercase[len(task.options)]
        assert not re.search(rf"\s\(?{next_letter}[.)] ", task.options[-1]), task.id


def build_hub_row(name, index, row):
    """On the hub, TreeBench's options are one text and MME-RealWorld's are a list."""
    options = row["options"] if name == "treebench" else re.split(r"\n(?=\([A-Z]\))", row["options"])
    return {"index": index, "question": row["question"], "answer": row["answer"], "multi-choice options": options}
