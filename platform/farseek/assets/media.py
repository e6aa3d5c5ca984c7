"""Bringing a user's own files and links into the store."""

import base64
import io
import tempfile
from pathlib import Path
from typing import IO

from farseek.assets.store import Store
from farseek.errors import InputError, TooLarge
from farseek.types import Task

MAX_DOWNLOAD_BYTES = 2**30


def is_url(media: str) -> bool:
    return media[:8].lower().startswith(("http://", "https://"))


def data_url_bytes(url: str) -> bytes:
    header, _, encoded = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise InputError("the data URL must be base64")
    try:
        return base64.b64decode(encoded)
    except ValueError as error:
        raise InputError(f"the data URL is not valid base64: {error}") from error


def add_media(store: Store, location: str) -> str:
    """The id of a picture's path or URL. Only for what the user names: never for a model's or a client's words."""
    if not is_url(location):
        return store.add_file(location)
    _download(location, content := io.BytesIO())
    return store.add(content.getvalue(), _public(location))


def add_clip(store: Store, location: str) -> str:
    """The same for audio and video."""
    if not is_url(location):
        return store.add_clip(Path(location))
    with tempfile.NamedTemporaryFile() as file:
        _download(location, file)
        file.flush()
        return store.add_clip(Path(file.name), _public(location))


def media_of(store: Store, task: Task) -> list[str]:
    return [*(add_media(store, image) for image in task.images), *(add_clip(store, clip) for clip in task.audio)]


def _public(url: str) -> str:
    return url.partition("?")[0]  # a query may hold a signature


def _download(url: str, into: IO[bytes]) -> None:
    import httpx2

    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if not response.is_success:
                raise InputError(f"{_public(url)} answered with status {response.status_code}")
            for chunk in response.iter_bytes():
                if into.write(chunk) and into.tell() > MAX_DOWNLOAD_BYTES:
                    raise TooLarge(f"{_public(url)} is larger than the limit of 1 GiB")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(f"{_public(url)} cannot be downloaded: {error}") from None
