"""The time of `text_search` in libraries of 10,000 and 100,000 pages, with the default models.

Words are drawn by Zipf's law. Pages are short, so that two cores can embed them all, but for one in fifty. Queries are
ten words from those, so that their hits need a snippet cut too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from transformers import AutoTokenizer

from farseek.config.index import IndexSettings
from measuring import FARSEEK, measure, memory_of

QUERIES, SHORT, LONG = 100, 12, 110


def library_of(count: int, folder: Path) -> Path:
    vocabulary = AutoTokenizer.from_pretrained(IndexSettings().text_model).get_vocab()
    words = np.array(
        [word for word in sorted(vocabulary, key=vocabulary.get) if word.isalpha() and word.isascii()][26:]
    )
    rng, chances = np.random.default_rng(0), 1 / np.arange(1, len(words) + 1)
    texts = rng.choice(words, (count, LONG), p=chances / chances.sum())
    pages = (
        {"id": str(n), "title": f"{text[0]} {n}", "text": " ".join(text[: SHORT if n % 50 else LONG])}
        for n, text in enumerate(texts)
    )
    (corpus := folder / f"{count}.jsonl").write_text("\n".join(map(json.dumps, pages)))
    (folder / f"{count}.queries").write_text("\n".join(" ".join(text[20:30]) for text in texts[::50][: QUERIES + 1]))
    print(f"{count:>7,} pages: indexed in {measure([*FARSEEK, 'index', corpus, '--out', folder / str(count)])}")
    return folder / str(count)


def slowest(library: Path, *settings: str) -> tuple[float, int]:
    """The 95th percentile in milliseconds, after one search to load the models; and the memory."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    tool, seconds = psutil.Popen([*FARSEEK, "tool", "text_search", f"library={library}", *settings], **options), []
    for query in library.with_suffix(".queries").read_text().splitlines():
        started = time.perf_counter()
        print(json.dumps({"query": query}), file=tool.stdin, flush=True)
        assert json.loads(tool.stdout.readline())["sources"]
        seconds.append(time.perf_counter() - started)
    memory = memory_of(tool)
    tool.communicate()
    return 1000 * np.percentile(seconds[1:], 95), memory


def main(folder: Path) -> None:
    os.environ["FARSEEK_HOME"] = str(folder / "home")
    libraries = [library_of(count, folder) for count in (10_000, 100_000)]
    for label, settings in ("default", []), ("no reranker", ["tools.reranker=null"]):
        (small, _), (large, memory) = (slowest(library, *settings) for library in libraries)
        print(f"{label}: p95 {small:.0f} ms, and {large:.0f} ms in {memory / 1e9:.1f} GB; {large / small:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))  # in a folder that is named, the libraries are kept
