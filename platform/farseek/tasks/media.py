"""From what a row says of an image or a clip to a path or URL that opens."""

import functools
import os
import re
import unicodedata
from pathlib import Path

from farseek.assets.decoding import upright_size
from farseek.assets.media import is_url
from farseek.assets.store import ID, open_store
from farseek.errors import InputError
from farseek.tasks.fields import as_list, as_text, is_blank, shown
from farseek.types import Size
from farseek.utils.file_cache import FileCache

SIZE_CACHE = "upright_size"


def read_image_size(path: str | Path, size_cache: FileCache | None) -> Size:
    """The upright size. With `size_cache`, an unchanged file is opened only once over all runs."""
    if size_cache is None:
        return upright_size(Path(path), str(path))
    try:
        return Size(*size_cache.get_or_compute(path, lambda file: upright_size(file, str(path))))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


class Media:
    """The media of one source. Paths start from `folder`, which a hub dataset lacks."""

    def __init__(self, folder: Path | None, check: bool, size_cache: FileCache | None = None) -> None:
        self.folder = folder and folder.resolve()
        # Some sets start each path with their own folder's name.
        self.names = {re.sub(r"^datasets--.*--", "", part) for part in (self.folder.parts if self.folder else ())}
        self.check = check
        self.size_cache = size_cache
        self.size = functools.cache(self._size)
        self._locate = functools.cache(self._find)

    def images(self, value: object) -> tuple[str, ...]:
        images = tuple(self._named(item) for item in as_list(value) if not is_blank(item))
        for image in images:
            self.size(image)
        return images

    def audio(self, value: object) -> tuple[str, ...]:
        return tuple(self._named(item) for item in as_list(value) if not is_blank(item))

    def trajectory(self, value: object) -> str | None:
        """Other data sets keep other things under this name."""
        return self._locate(value) if isinstance(value, str) and value.endswith(".json") else None

    def _named(self, item: object) -> str:
        if isinstance(item, dict):  # how `datasets` stores media
            if item.get("bytes"):
                raise InputError("these embedded bytes cannot be read: give a path or a URL")
            item = item.get("path") or item
        return self._locate(as_text(item))

    def _find(self, name: str) -> str:
        if is_url(name):
            return name
        if re.match(r"\w+://|data:", name):
            raise InputError(f"{shown(name)} is neither a path nor an http(s) URL")
        if self.folder is None and not name.startswith("/"):
            raise InputError(f"{shown(name)} is a relative path: download the dataset and name its task file")
        # Windows writes backslashes, and macOS may store an accent apart from its letter.
        slashed = name.replace("\\", "/")
        spellings = [name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
        spellings += [slashed.removeprefix(f"{top}/")] if (top := slashed.partition("/")[0]) in self.names else []
        paths = [os.path.normpath(f"{self.folder}/{s}" if s[:1] != "/" else s) for s in spellings]
        # Unlike Path.is_file, this takes a name that is too long as one that is not there.
        found = next(filter(os.path.isfile, dict.fromkeys(paths)), None)
        if found is None and ID.fullmatch(asset := Path(name).name) and open_store().has(asset):
            return str(open_store().path(asset))  # it was written on a machine with another copy of the store
        if found is None and self.check:
            raise InputError(f"no such file: {paths[1][:300]}")
        return found or paths[1]

    def _size(self, image: str) -> Size | None:
        """None for an image that is not checked."""
        return read_image_size(image, self.size_cache) if self.check and not is_url(image) else None
