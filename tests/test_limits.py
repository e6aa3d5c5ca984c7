"""Files that are cut short or past a limit, read by a process that may use only so much memory."""

import io
import json
import re
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pypdfium2
import pytest

from episodes import picture
from farseek.assets.clips import as_wav
from processes import succeed
from searching import drawing, film

READER = """
import json, resource, sys
from pathlib import Path
from farseek.assets.store import open_store
from farseek.config.loading import load_settings
from farseek.errors import InputError
from farseek.sources.library.documents import documents_in
from farseek.sources.pages.reading import read_page
from farseek.tasks.reading import read_tasks

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
readers = {
    "image": open_store().add_file,
    "clip": open_store().add_clip,
    "page": lambda path: [read_page(own.read(), own.content_type, own.url) for own in documents_in(path)],
    "tasks": lambda path: read_tasks(str(path)),
    "settings": lambda path: load_settings([], str(path)),
}
said = {}
for path in Path(sys.argv[1]).glob("*/*"):
    try:
        readers[path.parent.name](path)
    except InputError as error:
        said[path.name] = str(error)
print(json.dumps(said))
"""
REFUSALS = {
    "huge.png": "limit of 1,000 megapixels",
    "hollow.png": "too large for the memory|cannot be read",
    "cut.jpg": "truncated",
    "long.wav": "limit of 12 hours",
    "cut.mp4": "has no sound or video",
    "long.html": "limit of 16 MiB",
    "crowded.html": "200,000 elements",
    "nested.html": "nested",
    "long.pdf": "limit of 5,000 pages",
    "cut.pdf": "cannot be read as a PDF",
    "huge.txt": "limit of 1 GiB",
    "nested.json": "nested too deeply",
    "cut.jsonl": "row 2: .*not valid JSON",
    "cut.parquet": "cannot be read as Parquet",
    "nested.yaml": "not valid YAML",
    "laughs.yaml": "not valid YAML",
}


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + (content := picture(0))[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def pdf(pages):
    document = pypdfium2.PdfDocument.new()
    for _ in range(pages):
        document.new_page(100, 100).close()
    document.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    pq.write_table(pa.table({"question": ["Why?"]}), table := io.BytesIO())
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(9))
    files = {
        "image/huge.png": png_claiming(100_000),
        "image/hollow.png": png_claiming(30_000),
        "image/cut.jpg": drawing(0, kind="JPEG")[:5000],
        "clip/long.wav": as_wav(np.zeros(0))[:40] + struct.pack("<I", 13 * 3600 * 32_000),
        "clip/cut.mp4": film(folder / "whole.mp4", 3).read_bytes()[:1500],
        "page/long.html": b"<p>" + b"word " * 4_000_000,
        "page/crowded.html": b"<p>a</p>" * 2_000_000,
        "page/nested.html": b"<div>" * 100_000 + b"The words at the bottom.",
        "page/long.pdf": pdf(5001),
        "page/cut.pdf": pdf(3)[:300],
        "page/huge.txt": b"",
        "tasks/nested.json": b"[" * 1_000_000,
        "tasks/cut.jsonl": b'{"question": "Why?"}\n{"question": "Ho',
        "tasks/cut.parquet": table.getvalue()[:-20],
        "settings/nested.yaml": b"a: " + b"[" * 100_000,
        "settings/laughs.yaml": f"a0: &a0 ha\n{laughs}".encode(),
    }
    sparse = {"clip/long.wav": 44 + 13 * 3600 * 32_000, "page/huge.txt": 2**31}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("wb") as file:
            file.write(content)
            file.truncate(sparse.get(name))
    return json.loads(succeed(["python", "-c", READER, folder]).stdout)


@pytest.mark.parametrize("name", REFUSALS)
def test_it_is_refused_by_name_with_the_cause(said, name):
    assert name in said.get(name, "") and re.search(REFUSALS[name], said[name])
