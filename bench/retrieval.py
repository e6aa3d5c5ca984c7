"""A library's text search against plain BM25 and plain MiniLM, on the pooled paragraphs of HotpotQA questions.

python bench/retrieval.py QUESTIONS.json
"""

import asyncio
import html
import json
import math
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from farseek.assets.store import Store
from farseek.config.index import IndexSettings
from farseek.config.tools import ToolSettings
from farseek.sources.library.indexing import build
from farseek.sources.library.source import Library

KEYWORDS = 4


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


class Bm25:
    def __init__(self, texts: list[str]) -> None:
        self.counts = [Counter(words(text)) for text in texts]
        self.holders = Counter(word for counts in self.counts for word in counts)
        self.mean = statistics.fmean(counts.total() for counts in self.counts)

    def rarity(self, word: str) -> float:
        return math.log(1 + (len(self.counts) - self.holders[word] + 0.5) / (self.holders[word] + 0.5))

    def scores(self, query: str) -> np.ndarray:
        lengths = np.array([counts.total() for counts in self.counts]) / self.mean
        found = ((word, np.array([counts[word] for counts in self.counts])) for word in words(query))
        return sum(self.rarity(word) * tf * 2.2 / (tf + 1.2 * (0.25 + 0.75 * lengths)) for word, tf in found)

    def keywords(self, question: str) -> str:
        """Its rarest words, in their order."""
        known = [word for word in dict.fromkeys(words(question)) if self.holders[word]]
        rarest = sorted(known, key=self.holders.__getitem__)[:KEYWORDS]
        return " ".join(word for word in known if word in rarest)


def main(questions: list[dict], folder: Path) -> None:
    pool = {title: "".join(sentences) for question in questions for title, sentences in question["context"]}
    titles, texts = list(pool), [f"{title}\n{text}" for title, text in pool.items()]
    (folder / "pages").mkdir()
    for number, (title, text) in enumerate(pool.items()):
        page = f"<title>{html.escape(title)}</title><body><article><p>{html.escape(text)}</p></article></body>"
        (folder / f"pages/{number}.html").write_text(page)
    started = time.perf_counter()
    build([folder / "pages"], folder / "library", IndexSettings(), "", lambda *_: None)
    print(f"Indexed {len(pool)} pages in {time.perf_counter() - started:.0f} s")
    bm25, minilm = Bm25(texts), SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    vectors = minilm.encode(texts)

    def best(scores: np.ndarray) -> list[str]:
        return [titles[number] for number in np.argsort(-scores, kind="stable")[:5]]

    def searching(reranker: str | None):
        library = Library(folder / "library", Store(folder / "assets"), reranker)
        return lambda query: [titles[int(Path(hit.url).stem)] for hit in asyncio.run(library.search("text", query, 5))]

    methods = {
        "BM25": lambda query: best(bm25.scores(query)),
        "MiniLM": lambda query: best(vectors @ minilm.encode(query)),
        "farseek, no reranker": searching(None),
        "farseek": searching(ToolSettings().reranker),
    }
    wanted = [{title for title, _ in question["supporting_facts"]} for question in questions]
    asked = [question["question"] for question in questions]
    names = [" ".join(re.findall(r"\b[A-Z0-9]\w+", question[1:])) or question for question in asked]
    styles = {"questions": asked, "rarest words": [*map(bm25.keywords, asked)], "names and numbers": names}
    for name, search in methods.items():
        search("warm up")
        started, figures = time.perf_counter(), []
        for style, queries in styles.items():
            recalls = [len(own & set(search(query))) / len(own) for query, own in zip(queries, wanted, strict=True)]
            figures.append(f"{style} {statistics.fmean(recalls):.3f}")
        each = (time.perf_counter() - started) / (len(styles) * len(asked))
        print(f"{name:20} recall@5: {', '.join(figures)}; {each * 1000:.0f} ms a query")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(json.loads(Path(sys.argv[1]).read_bytes()), Path(scratch))
