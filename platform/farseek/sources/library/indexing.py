"""Building or updating a library: first the catalog, then the engines. Either can be stopped and run again."""

import hashlib
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from farseek.assets.store import ID
from farseek.config.index import IndexSettings
from farseek.errors import InputError, ModelError
from farseek.files import is_vacant, make_folder, write_record
from farseek.models.speech import Transcriber
from farseek.sources.library.describing import Describer
from farseek.sources.library.documents import MARKER, Document, documents_in, files_in, is_readable, location_of
from farseek.sources.library.engines import VERSION, Engines, built_with
from farseek.sources.source import Index

Progress = Callable[[str, int, int | None], None]  # a phase, how much is done, and of how much

BATCHES: dict[Index, int] = {"text": 512, "image": 512, "video": 512, "visual": 32}
COMMIT_SECONDS = 2


@dataclass
class Report:
    counts: Counter[str] = field(default_factory=Counter)  # of documents: read, unchanged and removed
    other_types: Counter[str] = field(default_factory=Counter)  # files that are no documents, by suffix
    skipped: dict[str, str] = field(default_factory=dict)  # why, by location


def build(
    sources: Sequence[Path],
    folder: Path,
    given: IndexSettings,
    speech_model: str,
    progress: Progress,
    forgotten: Sequence[Path] = (),
    device: str = "auto",
) -> Report:
    if missing := [source for source in sources if not source.exists()]:
        raise InputError(f"{missing[0]}: No such file or directory")
    if forgotten:
        built_with(folder)
    settings = _settle(folder := folder.resolve(), given)
    try:
        with FileLock(folder / "lock", timeout=0):
            engines = Engines(folder, writable=True, device=device)
            describer = Describer(engines.store, engines.catalog, settings, Transcriber(speech_model, device))
            reader = _Reader(describer, progress)
            for source in forgotten:
                if not (files := reader.known(source.resolve())):
                    raise InputError(f"{folder} holds nothing from {source}")
                reader.remove(files)
            for source in sources:
                reader.read_source(source.resolve())
            _catch_up(engines, progress)
            _sweep(engines)
            return reader.report
    except Timeout:
        raise InputError(f"another process is indexing into {folder}") from None


def _settle(folder: Path, given: IndexSettings) -> IndexSettings:
    make_folder(folder)
    if is_vacant(folder):
        write_record(folder / MARKER, VERSION, {"settings": given.model_dump()})
    if not (folder / MARKER).exists():
        raise InputError(f"{folder} holds other files; a library needs a folder of its own")
    settings = built_with(folder)
    for key in given.model_fields_set:
        if (stored := getattr(settings, key)) != getattr(given, key):
            raise InputError(f"{folder} was built with index.{key}={stored}; to change that, index into a new folder")
    return settings


class _Reader:
    def __init__(self, describer: Describer, progress: Progress) -> None:
        self.describer, self.catalog, self.progress = describer, describer.catalog, progress
        self.report = Report()
        self.committed = time.monotonic()

    def read_source(self, source: Path) -> None:
        paths = list(files_in(source, lambda path, why: self.report.skipped.update({ascii(str(path))[1:-1]: why})))
        known = self.known(source)
        for done, path in enumerate(paths):
            self.progress(f"Reading {source.name}", done, len(paths))
            try:
                self._read_file(path, known.pop(str(path), None))
            except (InputError, OSError) as error:
                self.report.skipped[str(path)] = _why(error, str(path))
        self.remove(known)
        self.progress(f"Reading {source.name}", len(paths), len(paths))
        self.catalog.db.commit()

    def known(self, source: Path) -> dict[str, str | None]:
        """The stamps of a source's files, by path."""
        query = "SELECT path, stamp FROM files WHERE path = ?1 OR substr(path, 1, length(?2)) = ?2"
        return dict(self.catalog.rows(query, str(source), f"{source}/"))

    def remove(self, files: Iterable[str]) -> None:
        for file in files:
            self._remove("file = ?", file)
            self.catalog.rows("DELETE FROM files WHERE path = ?", file)

    def _remove(self, where: str, *values: str) -> None:
        self.report.counts["removed"] += self.catalog.value(f"SELECT count(page) FROM documents WHERE {where}", *values)
        self.catalog.rows(f"DELETE FROM documents WHERE {where}", *values)

    def _read_file(self, path: Path, known: str | None) -> None:
        file, status = str(path), path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        before = self.report.counts["read"]
        if stamp != known:
            self.catalog.rows("INSERT INTO files VALUES (?, NULL) ON CONFLICT DO UPDATE SET stamp = NULL", file)
            self._read_documents(path)
            self.catalog.rows("UPDATE files SET stamp = ? WHERE path = ?", stamp, file)
        held = self.catalog.rows("SELECT location, error FROM documents WHERE file = ? AND target IS NULL", file)
        self.report.skipped |= {location: error for location, error in held if error}
        fresh = self.report.counts["read"] - before
        self.report.counts["unchanged"] += sum(not error for _, error in held) - fresh
        if not held:
            self.report.other_types[path.suffix.lower() or path.name] += 1

    def _read_documents(self, path: Path) -> None:
        file, pages = str(path), set()
        digests = dict(self.catalog.rows("SELECT location, digest FROM documents WHERE file = ?", file))
        stale = set(digests)
        for count, document in enumerate(documents_in(path), 1):
            location = location_of(document.url)
            if location in pages:  # a crawl's first copy of a page stands
                continue
            if document.target and (target := location_of(document.target)) != location:
                self.catalog.replace(file, location, "", target=target)
                digests[location] = ""
            elif is_readable(document.content_type):
                pages.add(location)
                self._read_document(file, document, digests.get(location))
            else:
                continue
            stale.discard(location)
            if not document.path:
                self.progress(f"Documents in {path.name}", count, None)
            if time.monotonic() - self.committed > COMMIT_SECONDS:
                self.catalog.db.commit()
                self.committed = time.monotonic()
        for location in stale:
            self._remove("file = ? AND location = ?", file, location)

    def _read_document(self, file: str, document: Document, known: str | None) -> None:
        location, content = location_of(document.url), None
        try:
            if document.path and document.content_type.startswith(("audio/", "video/")):
                with document.path.open("rb") as clip:
                    digest = hashlib.file_digest(clip, "sha256").hexdigest()
            else:
                digest = hashlib.sha256(content := document.read()).hexdigest()
            if digest == known:
                return
            own = self.describer.describe(document, content)
        except ModelError, sqlite3.Error, OSError:
            raise
        except Exception as error:  # decoders fail in their own ways, and one file must not end the run
            self.catalog.replace(file, location, "", error=_why(error, location, document.url))
        else:
            self.catalog.replace(file, location, digest, page=own.page, held=own.held, entries=own.entries)
            self.report.counts["read"] += 1


def _why(error: Exception, *names: str) -> str:
    cause = getattr(error, "strerror", None) or str(error)
    return next((f"it{cause.removeprefix(name)}" for name in names if cause.startswith(f"{name} ")), cause)


def _catch_up(engines: Engines, progress: Progress) -> None:
    """Entries are numbered in rising order, so one number says how far each engine has come."""
    catalog = engines.catalog
    removed = [number for (number,) in catalog.rows("SELECT number FROM removed")]
    for index, size in BATCHES.items():
        through = catalog.value("SELECT through FROM progress WHERE index_ = ?", index) or 0
        waiting = catalog.value("SELECT count(*) FROM entries WHERE index_ = ? AND number > ?", index, through)
        if not (waiting or removed):
            continue
        engines.remove(index, removed, through)
        for done in range(0, waiting, size):
            progress(f"Indexing for {index} search", done, waiting)
            entries = catalog.entries("index_ = ? AND number > ? ORDER BY number LIMIT ?", index, through, size)
            engines.add(index, entries)
            catalog.rows("INSERT OR REPLACE INTO progress VALUES (?, ?)", index, through := max(entries))
            catalog.db.commit()
            progress(f"Indexing for {index} search", done + len(entries), waiting)
        for table in engines.tables(index):
            table.tidy()
    catalog.rows("DELETE FROM removed")
    catalog.db.commit()


def _sweep(engines: Engines) -> None:
    """What the user has deleted leaves the library too."""
    used = "SELECT asset FROM media UNION SELECT picture FROM entries WHERE picture IS NOT NULL"
    engines.catalog.rows(f"DELETE FROM readings WHERE asset NOT IN ({used})")
    engines.catalog.db.commit()
    kept, vault = {asset for (asset,) in engines.catalog.rows(used)}, engines.store.vault
    vault.remove([entry.name for entry in vault.entries() if (found := ID.search(entry.name)) and found[0] not in kept])
