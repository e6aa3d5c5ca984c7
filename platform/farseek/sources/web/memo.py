"""Replies that are kept: for some hours in the cache, and for good in a recording."""

import asyncio
import contextlib
import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from farseek.assets.store import Store
from farseek.errors import InputError, RequestRefused, SearchDown, SourceError
from farseek.files import atomically, is_vacant, make_folder, read_record, write_record

CACHE_VERSION = 1
RECORDING_VERSION = 2  # version 1 has no `error_kind` in a reply, and no `accepts_local_images` in recording.json
ERROR_KINDS: dict[str, type[SourceError]] = {"refused": RequestRefused, "outage": SearchDown}
VERSION_1_REFUSALS = ("Serper searches only by", "this picture would have to be uploaded")

Request = list[Any]
Live = Callable[[], Awaitable[Any]]  # gives plain JSON


def _path(folder: Path, request: Request) -> Path:
    name = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:32]
    return folder / name[:2] / f"{name}.json"


class Cache:
    """Keeps successes only. Equal requests that are under way in one process wait for one reply."""

    def __init__(self, folder: Path, hours: float) -> None:
        self.folder, self.seconds = folder / f"v{CACHE_VERSION}", hours * 3600
        self._under_way: dict[Path, asyncio.Future[Any]] = {}

    async def through(self, request: Request, live: Live, keep: bool = True) -> Any:
        path = _path(self.folder, request)
        if path not in self._under_way:
            self._under_way[path] = asyncio.ensure_future(self._kept(path, live) if keep and self.seconds else live())
            self._under_way[path].add_done_callback(lambda _: self._under_way.pop(path))
        return await asyncio.shield(self._under_way[path])

    async def _kept(self, path: Path, live: Live) -> Any:
        with contextlib.suppress(FileNotFoundError, ValueError):
            if time.time() - path.stat().st_mtime < self.seconds:
                return json.loads(await asyncio.to_thread(path.read_bytes))
        reply = await live()
        with atomically(path) as draft:
            await asyncio.to_thread(draft.write_text, json.dumps(reply))
        return reply


class Recording:
    """The first reply to a request stands, even a failure, so that every run on it sees the same web."""

    def __init__(
        self, folder: Path, indexes: list[str] | None, retry_failed: bool = False, accepts_local_images: bool = False
    ) -> None:
        """With `indexes`, the searches on offer, it records; without, it replays."""
        self.folder, self.replays, self.retry_failed = folder, indexes is None, retry_failed
        marker = folder / "recording.json"
        if not marker.exists() and (self.replays or not (is_vacant(folder) or any(folder.glob("*recording.json*")))):
            raise InputError(f"{folder} is not a recording")
        make_folder(folder)
        stored = read_record(marker, RECORDING_VERSION) if marker.exists() else {}
        self.indexes = sorted({*stored.get("indexes", ()), *(indexes or ())})
        # Version 1 offered visual_search whatever it accepted.
        self.accepts_local_images = accepts_local_images or stored.get("accepts_local_images", bool(stored))
        offered = {"indexes": self.indexes, "accepts_local_images": self.accepts_local_images}
        if not self.replays and offered != stored:
            write_record(marker, RECORDING_VERSION, offered)
        self.store = Store(folder / "assets")

    async def through(self, request: Request, live: Live) -> Any:
        path = _path(self.folder / "replies", request)
        record = await asyncio.to_thread(self._read, path)
        if not record and self.replays:
            raise SourceError("that request is not in the recording")
        if not record or ("error" in record and self.retry_failed and not self.replays):
            try:
                outcome = {"reply": await live()}
            except (InputError, SourceError) as error:
                outcome = {"error": str(error), "error_kind": _get_error_kind(error)}
            with contextlib.suppress(FileExistsError), atomically(path, replace=bool(record)) as draft:
                draft.write_text(json.dumps({"request": request, **outcome}))
            record = await asyncio.to_thread(self._read, path)
        if "error" in record:
            raise _restore_error(record)
        return record["reply"]

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        return json.loads(path.read_bytes()) if path.exists() else {}


def _get_error_kind(error: Exception) -> str | None:
    return next((name for name, kind in ERROR_KINDS.items() if isinstance(error, kind)), None)


def _restore_error(record: dict[str, Any]) -> SourceError:
    if "error_kind" not in record and record["error"].startswith(VERSION_1_REFUSALS):
        return RequestRefused(record["error"])
    return ERROR_KINDS.get(record.get("error_kind") or "", SourceError)(record["error"])
