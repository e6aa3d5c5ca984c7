"""File digests are always current, and an unchanged file is read once."""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from farseek.errors import InputError
from farseek.utils import file_cache
from farseek.utils.file_hashes import hash_files, try_hash_files
from farseek.utils.hashing import stable_key
from processes import succeed
from scripted_stages import write_region_tasks

# One start: it reads and hashes a task file, and prints how often it opened an image.
COUNT_IMAGE_READS = """
import sys
from farseek.tasks.identity import hash_tasks
from farseek.tasks.reading import read_tasks

opened = []
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".bmp") and opened.append(args[0]))
digests = hash_tasks(read_tasks(sys.argv[1]))
print(len(set(opened)), len(set(digests)))
"""


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "home"))


def test_stable_key_is_the_digest_of_canonical_json():
    expected = hashlib.sha256(b'{"a":[1,null],"b":"\\u00e9"}').hexdigest()
    assert stable_key({"b": "é", "a": (1, None)}) == expected
    with pytest.raises(TypeError):
        stable_key(Path("has only a repr"))


def test_a_second_start_reads_no_image_even_after_concurrent_first_starts(tmp_path):
    tasks = write_region_tasks(tmp_path / "tasks.jsonl", 40)

    def start(_=None):
        return succeed([sys.executable, "-c", COUNT_IMAGE_READS, tasks]).stdout.split()

    with ThreadPoolExecutor(2) as pool:
        first_starts = list(pool.map(start, range(2)))
    assert sum(int(read_count) for read_count, _ in first_starts) >= 40
    assert start() == ["0", "40"]


def test_every_edit_is_noticed_although_size_and_mtime_stay(tmp_path):
    path = tmp_path / "image"
    for index in range(10):  # in quick succession, so that edits could share a timestamp
        path.write_bytes(content := b"%d" % index)
        os.utime(path, ns=(1, 1))
        assert hash_files([path, path]) == [hashlib.sha256(content).hexdigest()] * 2


def test_entries_are_written_in_batches_and_all_arrive(tmp_path, monkeypatch):
    monkeypatch.setattr(file_cache, "WRITE_BATCH_SIZE", 2)
    paths = [tmp_path / os.fsdecode(b"%d\xff" % index) for index in range(5)]  # names that are not UTF-8
    for path in paths:
        path.write_bytes(b"x")
    digests = hash_files(paths)
    monkeypatch.delattr(hashlib, "file_digest")
    assert hash_files(paths) == digests


def test_an_unreadable_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        hash_files([tmp_path / "absent"])
    directory, present = try_hash_files([tmp_path, __file__])
    assert "Is a directory" in str(directory) and len(present) == 64


def test_a_damaged_cache_is_reported_and_bypassed(tmp_path, caplog):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / file_cache.DATABASE).write_bytes(b"not a database" * 100)
    assert hash_files([__file__]) == [hashlib.sha256(Path(__file__).read_bytes()).hexdigest()]
    assert file_cache.DATABASE in caplog.text
