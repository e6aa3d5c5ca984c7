"""Folders that may be on S3. Each has a local copy, whose path tells any machine where the original is."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from farseek.errors import FarseekError, InputError
from farseek.files import home

SCHEME = "s3://"
# Joining a large file's parts can outlast s3fs's 15 s. It would then ask again, and hear that there is no such upload.
REPLY_SECONDS = 300


class Stamp(NamedTuple):
    bytes: int
    changed: float


def is_remote(name: str | None) -> bool:
    return bool(name and name.startswith(SCHEME))


def local_copy(url: str) -> Path:
    key = Path(url.removeprefix(SCHEME))
    if key.is_absolute() or ".." in key.parts or len(key.parts) < 2 or "@" in key.parts[0]:
        raise InputError(f"an address on S3 must read {SCHEME}BUCKET/FOLDER")
    return home() / "s3" / key


def url_of(path: Path) -> str | None:
    """None for a path that is no local copy."""
    return f"{SCHEME}{path.relative_to(home() / 's3')}" if path.is_relative_to(home() / "s3") else None


def name_of(path: Path) -> str:
    """As the user knows it."""
    return url_of(path) or str(path)


def listing(folder: Path) -> dict[str, Stamp]:
    """The files at any depth of the original, by their paths within it."""
    if not (url := url_of(folder)):
        return _local_listing(folder)
    return {name: Stamp(about["size"], about["LastModified"].timestamp()) for name, about in _list_objects(url).items()}


def list_etags(url: str) -> dict[str, str]:
    """Return the checksum that S3 keeps of each object under `url`, by relative path. Nothing is downloaded."""
    local_copy(url)  # validates the URL
    return {name: about["ETag"].strip('"') for name, about in _list_objects(url.rstrip("/")).items()}


def _list_objects(url: str) -> dict[str, dict[str, Any]]:
    prefix = f"{url.removeprefix(SCHEME)}/"
    with _s3(url) as s3:
        found = s3.find(url, detail=True)
    return {
        key.removeprefix(prefix): about
        for key, about in found.items()
        if key.startswith(prefix) and not key.endswith("/") and ".." not in key.split("/") and "//" not in key
    }


def exists(path: Path) -> bool:
    if not (url := url_of(path)):
        return path.exists()
    with _s3(url) as s3:
        return bool(s3.exists(url))


def read(path: Path) -> bytes:
    if not (url := url_of(path)):
        return path.read_bytes()
    with _s3(url) as s3:
        return bytes(s3.cat_file(url))


def write(path: Path, content: bytes, replace: bool = True) -> None:
    """To the original, and for good. Without `replace`, a file that is there raises FileExistsError."""
    if url := url_of(path):
        with _s3(url) as s3:
            return s3.pipe_file(url, content, mode="overwrite" if replace else "create")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("wb" if replace else "xb") as file:
            file.write(content)
        _flush(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # a failed write names no file


def remove(folder: Path) -> None:
    for name in listing(folder) if url_of(folder) else ():  # fsspec's `rm` reads the brackets in a name as a pattern
        unlink(folder / name)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def unlink(path: Path) -> None:
    if url := url_of(path):
        with _s3(url) as s3:
            s3.rm_file(url)
    path.unlink(missing_ok=True)


def push(folder: Path, wanted: Callable[[str], bool] = bool, target: Path | None = None) -> None:
    """Make what has changed here outlast this machine: upload it, or for a local folder, flush it to disk."""
    own = {name: stamp for name, stamp in _local_listing(folder).items() if wanted(name)}
    if not (url := url_of(target or folder)):
        for name in own:
            _flush(folder / name)
        return
    there = listing(target or folder)
    if changed := [name for name, stamp in own.items() if there.get(name) != stamp]:
        with _s3(url) as s3:
            s3.put([str(folder / name) for name in changed], [f"{url}/{name}" for name in changed])
        there = listing(target or folder)
        for name in changed if not target else ():
            os.utime(folder / name, (there[name].changed,) * 2)


def pull(folder: Path, wanted: Callable[[str], bool] = bool, target: Path | None = None) -> list[str]:
    """Download what is missing or older here, and name all the wanted files of the original."""
    there = {name: stamp for name, stamp in listing(folder).items() if wanted(name)}
    if (url := url_of(folder)) and there:
        (target := target or folder).mkdir(parents=True, exist_ok=True)
        # Ranks on one machine ask at the same time.
        with FileLock(home() / "s3.lock"), tempfile.TemporaryDirectory(dir=home()) as drafts, _s3(url) as s3:
            own = _local_listing(target)
            if newer := [name for name in there if name not in own or own[name].changed < there[name].changed]:
                s3.get([f"{url}/{name}" for name in newer], [f"{drafts}/{name}" for name in newer])
            for name in newer:
                os.utime(draft := Path(drafts, name), (there[name].changed,) * 2)
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                draft.replace(target / name)
    return list(there)


def _local_listing(folder: Path) -> dict[str, Stamp]:
    found = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a draft that has just been renamed
            if path.is_file():
                found[str(path.relative_to(folder))] = Stamp((status := path.stat()).st_size, status.st_mtime)
    return found


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)


@contextmanager
def reaching(what: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise FarseekError(f"{what} cannot be used: {error}") from error


def file_system(url: str) -> tuple[Any, str]:
    """For any of fsspec's URLs, with the path that it has there."""
    import fsspec

    options = {"config_kwargs": {"read_timeout": REPLY_SECONDS}} if is_remote(url) else {}
    return fsspec.url_to_fs(url, use_listings_cache=False, **options)


@contextmanager
def _s3(url: str) -> Iterator[Any]:
    with reaching(url):
        yield file_system(SCHEME)[0]
