"""Images inside task files: the memory that reading them takes, and their survival of `farseek clean`."""

import io
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from episodes import picture
from farseek.assets.cleaning import idle_assets
from farseek.assets.store import open_store
from farseek.tasks.reading import read_tasks
from farseek.tasks.writing import write_tasks

MEASURE_PEAK = """
import re, sys
from pathlib import Path
from farseek.tasks.reading import read_tasks
for source in sys.argv[1:]:
    read_tasks(source)
    print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def write_noise_parquet(path, image_count):
    """One uncompressed image of 3 MB in each row group."""
    schema = pa.schema({"question": pa.string(), "image": pa.binary()})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False, write_statistics=False) as writer:
        for seed in range(image_count):
            content = io.BytesIO()
            Image.fromarray(np.random.default_rng(seed).integers(0, 256, (1000, 1000, 3), np.uint8)).save(
                content, "BMP"
            )
            writer.write_table(pa.table({"question": ["What?"], "image": [content.getvalue()]}, schema))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_peak_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path))
    paths = [write_noise_parquet(tmp_path / f"{count}.parquet", count) for count in (3, 40)]
    output = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK, *paths], text=True)
    small_peak_kib, large_peak_kib = map(int, output.split())
    assert (large_peak_kib - small_peak_kib) * 1024 < paths[1].stat().st_size / 3


@pytest.mark.parametrize("name", ["tasks.parquet", "tasks.jsonl"])
def test_a_written_task_file_keeps_its_images_through_cleaning(tmp_path, monkeypatch, name):
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "home"))
    pq.write_table(pa.table({"question": ["What?"], "image": [picture(0)]}), tmp_path / "embedded.parquet")
    tasks = read_tasks(str(tmp_path / "embedded.parquet"))
    write_tasks(tasks, tmp_path / "out" / name)
    store = open_store()
    unused_asset = store.add(picture(1))
    store.vault.remove([entry.name for entry in idle_assets(store, time.time() + 5, forget_deleted=True)])
    assert not store.has(unused_asset)
    assert read_tasks(str(tmp_path / "out" / name)) == tasks
