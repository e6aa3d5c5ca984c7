"""The documents in a folder, or in a WARC, ZIM or JSON Lines file, one by one."""

import functools
import gzip
import mimetypes
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit, uses_netloc, uses_relative

from farseek.errors import InputError, TooLarge
from farseek.models.text_tools import parse_json
from farseek.sources.pages.embeds import absolute
from farseek.sources.pages.reading import HTML, MARKDOWN, PDF

MAX_BYTES = 2**30  # of a document that is read into memory
MAX_LINE = 2**25  # characters of one record of a corpus
MARKER = "library.json"
# Python's own table, and not the machine's, so that a library is the same everywhere.
TYPES = mimetypes.MimeTypes().types_map[True] | {
    **dict.fromkeys((".md", ".markdown"), "text/markdown"),
    **dict.fromkeys((".rst", ".text"), "text/plain"),
    **dict.fromkeys((".webp", ".jp2", ".jfif"), "image/any"),
    **dict.fromkeys((".ogg", ".oga", ".flac", ".m4a", ".wma", ".amr"), "audio/any"),
    **dict.fromkeys((".mkv", ".ogv", ".m4v", ".flv", ".wmv", ".mts", ".m2ts", ".3gp"), "video/any"),
    ".xhtml": "application/xhtml+xml",
}
READ = (*HTML, MARKDOWN, PDF, "text/plain", "text/csv")
MEDIA = ("image/", "audio/", "video/", "application/ogg")

uses_relative.append("zim")  # so that links inside an archive resolve
uses_netloc.append("zim")


class Damaged(OSError):
    """An archive cannot be read on. What it gave before stays in the library."""


@dataclass(frozen=True)
class Document:
    url: str
    content_type: str = ""
    read: Callable[[], bytes] = bytes
    path: Path | None = None  # set for a file of its own
    target: str | None = None  # set for a redirect
    title: str = ""


def location_of(url: str) -> str:
    """The one spelling under which a library knows an address: a path for a file, and no escapes or fragment."""
    if url.startswith("/"):
        return url
    if url.startswith("file://"):
        return unquote(urlsplit(url).path)
    if url.startswith("data:"):
        return url
    plain = unquote(url := url.partition("#")[0])
    return url if "\ufffd" in plain else plain  # escapes in an older encoding would all read alike


def is_readable(content_type: str) -> bool:
    kind = content_type.partition(";")[0].strip().lower()
    return kind in READ or (kind.startswith(MEDIA) and kind != "image/svg+xml")


def files_in(source: Path, skipped: Callable[[Path, str], None]) -> Iterator[Path]:
    """A link that leads out of the folder is left out: it must not put other files within a model's reach."""
    if not source.is_dir():
        yield source
        return
    for parent, folders, names in os.walk(source, onerror=lambda e: skipped(Path(e.filename), e.strerror or "")):
        if Path(parent, "assets/store.json").exists():  # a library, a recording or farseek's home
            folders.clear()
            continue
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        for path in (Path(parent, name) for name in sorted(names + folders) if not name.startswith(".")):
            if not Path(os.path.realpath(path)).is_relative_to(source):
                skipped(path, "it is a link that leads out of the folder")
            elif str(path) != str(path).encode(errors="replace").decode():
                skipped(path, "its name is not UTF-8")
            elif path.is_file():
                yield path


def files_of(kind: str, source: Path, skipped: Callable[[Path, str], None]) -> Iterator[Path]:
    """Those whose names say that they are an `image`, or `audio`, that can be read."""
    types = ((path, TYPES.get(path.suffix.lower(), "")) for path in files_in(source, skipped))
    return (path for path, own in types if own.startswith(kind) and is_readable(own))


def documents_in(path: Path) -> Iterator[Document]:
    name = path.name.lower()
    if name.endswith((".warc", ".warc.gz")):
        return _in_warc(path)
    if name.endswith(".zim"):
        return _in_zim(path)
    if name.endswith((".jsonl", ".jsonl.gz")):
        return _in_corpus(path)
    read = functools.partial(_bounded, path.stat().st_size, path.read_bytes, str(path))
    return iter([Document(path.as_uri(), TYPES.get(path.suffix.lower(), ""), read, path)])


def _bounded(size: int, read: Callable[[], Any], name: str) -> bytes:
    if size > MAX_BYTES or len(content := bytes(read())) > MAX_BYTES:
        raise TooLarge(f"{name} is larger than the limit of 1 GiB")
    return content


def _in_corpus(path: Path) -> Iterator[Document]:
    """One article a line. Lines without `text` are some other kind of record."""

    def broken() -> bytes:
        raise InputError("this line is not valid JSON")

    names: set[str] = set()
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(functools.partial(file.readline, MAX_LINE), ""), 1):
                match parse_json(line) if line.strip() else {}:
                    case {"text": str(text), **about}:
                        name, title = unquote(str(about.get("id", number))), str(about.get("title") or "")
                        names.add(name := f"{name}-{number}" if name in names else name)
                        url = f"{path.as_uri()}/{quote(name, safe='')}"
                        yield Document(url, "text/plain", functools.partial(text.encode, errors="replace"), title=title)
                    case None:
                        yield Document(f"{path.as_uri()}/line-{number}", "text/plain", broken)
    except (ValueError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read as JSON Lines: {error}") from error


def _in_warc(path: Path) -> Iterator[Document]:
    from warcio.archiveiterator import ArchiveIterator

    by_digest: dict[str, str] = {}
    try:
        with path.open("rb") as file:
            for record in (records := ArchiveIterator(file)):
                yield from _in_record(record, by_digest)
                _finish(record)
                records.read_to_end()
                if (zipped := records.reader.decompressor) and not (zipped.eof or records.next_line):
                    raise Damaged("it is cut short or damaged")
            file.seek(records.offset)
            if file.read(64).strip():  # warcio stops at damage without a word
                raise EOFError(f"it is cut short or damaged after byte {records.offset:,}")
    except OSError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as WARC: {' '.join(str(error).split())[:400]}") from error


def _in_record(record: Any, by_digest: dict[str, str]) -> Iterator[Document]:
    about, head = record.rec_headers, record.http_headers
    url = (about.get_header("WARC-Target-URI") or "").strip("<>")
    digest, status = about.get_header("WARC-Payload-Digest"), head.get_statuscode() if head else "200"

    def read() -> bytes:
        content = record.content_stream().read(MAX_BYTES + 1)
        _finish(record)
        return bytes(content)

    if record.rec_type not in ("response", "resource", "revisit") or not url.startswith("http"):
        return
    if status.startswith("3"):
        if target := absolute(url, head.get_header("Location") or ""):
            yield Document(url, target=target)
    elif record.rec_type == "revisit":
        if target := about.get_header("WARC-Refers-To-Target-URI") or by_digest.get(digest):
            yield Document(url, target=target)
    elif status == "200":
        by_digest[digest] = url
        content_type = (head or about).get_header("Content-Type") or TYPES.get(Path(url).suffix, "text/html")
        yield Document(url, content_type, functools.partial(_bounded, 0, read, url))


def _finish(record: Any) -> None:
    while record.raw_stream.read(2**20):
        pass
    if record.raw_stream.limit or not record.rec_headers.get_header("Content-Length"):
        raise Damaged("it is cut short or damaged")


def _in_zim(path: Path) -> Iterator[Document]:
    try:
        from libzim.reader import Archive
    except ImportError:
        raise InputError(f"{path} needs libzim: install farseek with its `zim` extra") from None

    def url(entry: Any) -> str:
        return f"zim://{quote(path.stem, safe='')}/{quote(entry.path)}"

    try:
        archive = Archive(path)
        # All entries include the archive's metadata and indexes, which in the old layout share the same list.
        for entry in map(archive._get_entry_by_id, range(archive.entry_count)):
            if not archive.has_new_namespace_scheme and entry.path[:2] not in ("A/", "I/", "J/"):
                continue
            item = entry.get_item()
            if entry.is_redirect:
                yield Document(url(entry), target=url(item))
            else:
                read = functools.partial(_bounded, item.size, functools.partial(getattr, item, "content"), entry.path)
                yield Document(url(entry), item.mimetype, read, title=entry.title)
    except RuntimeError as error:
        raise InputError(f"{path} cannot be read as ZIM: {error}") from error
