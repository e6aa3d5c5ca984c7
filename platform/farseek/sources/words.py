"""BM25 over tantivy, for a library on disk and for the passages of one page in memory."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import tantivy
from tantivy import Filter, Occur, Query

MAX_TERMS = 256  # of a query
FIELDS = {"text": 1.0, "title": 0.5}  # and their weights
# Thai, Lao, Burmese, Khmer, kana, Han and Hangul.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff]+"
)
_ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.remove_long(60))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)


def is_unspaced(text: str) -> bool:
    """Whether a text is largely in such a script."""
    return 4 * sum(map(len, _UNSPACED.findall(text))) > len(text)


def spaced(text: str) -> str:
    """Scripts that are written without spaces become their characters and pairs of characters."""

    def grams(run: re.Match[str]) -> str:
        return f" {' '.join(run[0])} {' '.join(map(''.join, zip(run[0], run[0][1:], strict=False)))} "

    return _UNSPACED.sub(grams, unicodedata.normalize("NFKC", text.encode(errors="replace").decode()))


def terms_of(text: str) -> list[str]:
    return list(dict.fromkeys(_ANALYZER.analyze(spaced(text))))


class Words:
    """Texts by number. A query is only ever words: it has no operators to get wrong."""

    def __init__(self, folder: Path | None = None) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_integer_field("number", stored=True, indexed=True)
        for field in FIELDS:
            builder.add_text_field(field, tokenizer_name="words", index_option="freq")
        self.schema = builder.build()
        self.index = tantivy.Index(self.schema, str(folder) if folder else None)
        self.index.register_tokenizer("words", _ANALYZER)

    def update(self, added: Iterable[tuple[int, str, str]], removed: Iterable[int] = ()) -> None:
        """Each of `added` is a number, a title and a text."""
        writer = self.index.writer(num_threads=1)
        for number in removed:
            writer.delete_documents_by_term("number", number)
        for number, title, text in added:
            fields = {"number": number, "title": spaced(title), "text": spaced(f"{title}\n{text}")}
            writer.add_document(tantivy.Document.from_dict(fields, self.schema))
        writer.commit()
        writer.wait_merging_threads()
        self.index.reload()

    def search(self, query: str, count: int) -> dict[int, float]:
        """Scores by number, best first."""
        any_term = [
            (Occur.Should, Query.boost_query(Query.term_query(self.schema, field, term, "freq"), weight))
            for term in terms_of(query)[:MAX_TERMS]
            for field, weight in FIELDS.items()
        ]
        searcher = self.index.searcher()
        hits = searcher.search(Query.boolean_query(any_term), count, count=False).hits
        return {searcher.doc(address)["number"][0]: score for score, address in hits}


def best_first(texts: Sequence[str], query: str) -> list[int]:
    """The positions of the texts that share a word with the query."""
    words = Words()
    words.update((number, "", text) for number, text in enumerate(texts))
    return list(words.search(query, max(len(texts), 1)))
