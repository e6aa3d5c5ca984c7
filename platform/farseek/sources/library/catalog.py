"""A library's record of what it holds. The search engines are derived from it, and may lag behind."""

import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from farseek.sources.source import PAGE, Index, Media, Page

SCHEMA = """
CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, stamp TEXT);
CREATE TABLE IF NOT EXISTS documents (
    number INTEGER PRIMARY KEY, file TEXT REFERENCES files ON DELETE CASCADE, location TEXT, digest TEXT,
    target TEXT, page BLOB, error TEXT, UNIQUE (location, file));
CREATE TABLE IF NOT EXISTS media (
    document INTEGER REFERENCES documents ON DELETE CASCADE, location TEXT, kind TEXT, asset TEXT, caption TEXT,
    is_icon INTEGER);
CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER REFERENCES documents ON DELETE CASCADE,
    index_ TEXT, url TEXT, title TEXT, text TEXT, media TEXT, start REAL, picture TEXT);
CREATE TABLE IF NOT EXISTS readings (asset TEXT, kind TEXT, content BLOB, PRIMARY KEY (asset, kind));
CREATE TABLE IF NOT EXISTS removed (number INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS progress (index_ TEXT PRIMARY KEY, through INTEGER);
CREATE TRIGGER IF NOT EXISTS removal AFTER DELETE ON entries BEGIN INSERT INTO removed VALUES (old.number); END;
CREATE INDEX IF NOT EXISTS documents_file ON documents (file);
CREATE INDEX IF NOT EXISTS media_document ON media (document);
CREATE INDEX IF NOT EXISTS media_location ON media (location);
CREATE INDEX IF NOT EXISTS media_asset ON media (asset);
CREATE INDEX IF NOT EXISTS entries_document ON entries (document);
CREATE INDEX IF NOT EXISTS entries_media ON entries (media) WHERE media IS NOT NULL;
CREATE INDEX IF NOT EXISTS entries_index ON entries (index_, number);
"""
MAX_REDIRECTS = 10


class Entry(NamedTuple):
    """One thing that a search can find."""

    index_: Index
    url: str
    title: str
    text: str
    media: str | None = None  # the location of the picture or clip that it is about
    start: float | None = None
    picture: str | None = None  # in the visual index, the asset to compare: that picture, or a frame of that clip

    @property
    def words(self) -> str:
        return f"{self.title}\n{self.text}"


class Held(NamedTuple):
    media: Media
    is_icon: bool = False


class Catalog:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        mode = "rwc" if writable else "ro"
        self.db = sqlite3.connect(
            f"{(folder / 'catalog.db').as_uri()}?mode={mode}", timeout=120, uri=True, check_same_thread=False
        )
        self._lock = threading.Lock()
        if writable:
            self.db.executescript(f"PRAGMA foreign_keys = ON; {SCHEMA}")

    def rows(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self.db.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(query, *values)), None)

    def replace(
        self, file: str, location: str, digest: str, *, target: str | None = None, page: Page | None = None,
        error: str | None = None, held: Sequence[Held] = (), entries: Sequence[Entry] = (),
    ) -> None:  # fmt: skip
        self.rows("DELETE FROM documents WHERE location = ? AND file = ?", location, file)
        row = (file, location, digest, target, page and PAGE.dump_json(page), error)
        number = self.db.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
        shown = [(number, m.url, m.kind, m.asset, m.caption, is_icon) for m, is_icon in held]
        self.db.executemany("INSERT INTO media VALUES (?, ?, ?, ?, ?, ?)", shown)
        self.db.executemany(
            "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", [(number, *e) for e in entries]
        )

    def resolve(self, location: str) -> str | None:
        """Where the page of a location is, after redirects."""
        for _ in range(MAX_REDIRECTS):
            query = "SELECT target FROM documents WHERE location = ? AND error IS NULL ORDER BY target IS NULL DESC"
            if not (found := self.rows(query, location)):
                return None
            if found[0][0] is None:
                return location
            location = found[0][0]
        return None

    def page(self, location: str) -> Page:
        query = "SELECT page FROM documents WHERE location = ? AND page IS NOT NULL ORDER BY number DESC LIMIT 1"
        return PAGE.validate_json(self.value(query, location))

    def held(self, name: str) -> Held | None:
        """By location or by asset id."""
        query = "SELECT kind, location, caption, asset, is_icon FROM media WHERE location = ?1 OR asset = ?1"
        found = self.rows(f"{query} ORDER BY rowid DESC LIMIT 1", self.resolve(name) or name)
        return Held(Media(*found[0][:4]), bool(found[0][4])) if found else None

    def entries(self, where: str, *values: Any) -> dict[int, Entry]:
        found = self.rows(f"SELECT number, {', '.join(Entry._fields)} FROM entries WHERE {where}", *values)
        return {number: Entry(*rest) for number, *rest in found}

    def numbered(self, numbers: Sequence[int]) -> dict[int, Entry]:
        """In the order given, without those that have been removed."""
        found = self.entries(f"number IN ({', '.join('?' * len(numbers))})", *numbers)
        return {number: found[number] for number in numbers if number in found}

    def reading(self, asset: str, kind: str) -> bytes | None:
        return self.value("SELECT content FROM readings WHERE asset = ? AND kind = ?", asset, kind)
