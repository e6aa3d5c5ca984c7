"""Files that are written once and never change: in a folder, which may be the local copy of an fsspec URL."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from farseek.files import atomically
from farseek.storage import file_system, listing, reaching

RENEW_SECONDS = 4 * 3600  # a file in use is stamped this often, so that cleaning can tell it from an idle one


class Entry(NamedTuple):
    name: str
    bytes: int
    used: float  # seconds since the epoch


class Vault:
    """With `url`, that is where the files live, and `folder` holds those that this machine has met."""

    def __init__(self, folder: Path, url: str | None = None) -> None:
        self.folder, self.url = folder, url
        self.remote: Any = None
        if url:
            with self._reaching():
                self.remote, self.prefix = file_system(url)

    def find(self, name: str) -> Path | None:
        path = self.folder / name
        if self.remote and not path.exists():
            with self._reaching(), contextlib.suppress(FileNotFoundError), atomically(path) as draft:
                self.remote.get_file(f"{self.prefix}/{name}", str(draft))
                os.utime(draft, (self.remote.modified(f"{self.prefix}/{name}").timestamp(),) * 2)
        return path if path.exists() else None

    def use(self, name: str) -> Path | None:
        """Find a file, and mark it as in use."""
        if path := self.find(name):
            with contextlib.suppress(OSError):  # a library or a recording may be read-only
                self.put(name, path)
        return path

    def put(self, name: str, content: bytes | Path) -> None:
        """For a name that is derived from its content, so that every writer writes the same."""
        path = self.folder / name
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime < RENEW_SECONDS:
                return
            self._upload(path, name)
            return os.utime(path)
        with atomically(path) as draft:
            draft.write_bytes(content) if isinstance(content, bytes) else shutil.copyfile(content, draft)
            self._upload(draft, name)

    def claim(self, name: str, content: bytes) -> bytes:
        """Write unless another writer came first, and return what stands."""
        path = self.folder / name
        with contextlib.suppress(FileExistsError):
            if self.remote:
                with self._reaching():
                    self._make_parent(name)
                    self.remote.pipe_file(f"{self.prefix}/{name}", content, mode="create")
            else:
                with atomically(path, replace=False) as draft:
                    draft.write_bytes(content)
        return (self.find(name) or path).read_bytes()

    def entries(self) -> Iterator[Entry]:
        if self.remote:
            with self._reaching():
                found = self.remote.find(self.prefix, detail=True)
                for path, about in found.items():
                    changed = about.get("LastModified") or self.remote.modified(path)
                    yield Entry(path.removeprefix(f"{self.prefix}/"), about["size"], changed.timestamp())
            return
        for name, stamp in listing(self.folder).items():
            yield Entry(name, *stamp)

    def remove(self, names: list[str]) -> None:
        if self.remote and names:
            with self._reaching():
                self.remote.rm([f"{self.prefix}/{name}" for name in names])
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def _upload(self, path: Path, name: str) -> None:
        if self.remote:
            with self._reaching():
                self._make_parent(name)
                self.remote.put_file(str(path), f"{self.prefix}/{name}")

    def _make_parent(self, name: str) -> None:
        if "s3" not in self.remote.protocol:  # there it would create a mistyped bucket
            self.remote.makedirs(f"{self.prefix}/{name}".rpartition("/")[0], exist_ok=True)

    def _reaching(self) -> contextlib.AbstractContextManager[None]:
        return reaching(f"the asset store at {(self.url or '').rpartition('@')[2]}")
