"""The content-addressed store. An id names the same bytes for good."""

import base64
import functools
import hashlib
import json
import os
import re
import tempfile
import threading
from pathlib import Path
from typing import Any

from cachetools import LRUCache, TTLCache, cached
from PIL import Image

from farseek.assets import scans
from farseek.assets.decoding import decode, upright_size
from farseek.assets.geometry import scale_to_area, shift, snap, whole
from farseek.assets.vault import RENEW_SECONDS, Vault
from farseek.errors import InputError
from farseek.files import home, read_record
from farseek.types import Box, Kind, Size, View

VERSION = 1
PREFIXES: dict[Kind, str] = {"image": "img", "audio": "aud", "video": "vid"}
ID = re.compile(r"(?:img|aud|vid)_[a-z2-7]{13}")
DECODED_PIXELS = 250_000_000  # about 1 GB of decoded originals stay in memory
REGION_PIXELS = 32_000_000  # and this much of what was read from scans


def kind_of(asset: str) -> Kind:
    return next(kind for kind, prefix in PREFIXES.items() if asset.startswith(prefix))


def id_of_sha256(hex_digest: str, kind: Kind = "image") -> str:
    """65 bits, in base 32: a long episode holds hundreds of ids, and in hex each costs more tokens."""
    return f"{PREFIXES[kind]}_{base64.b32encode(bytes.fromhex(hex_digest)).decode()[:13].lower()}"


def _id_of(digest: Any, kind: Kind = "image") -> str:
    return id_of_sha256(digest.hexdigest(), kind)


def id_of_file(path: Path, kind: Kind = "image") -> str:
    with path.open("rb") as file:
        return _id_of(hashlib.file_digest(file, "sha256"), kind)


def name_of(asset: str, suffix: str = "") -> str:
    if not ID.fullmatch(asset):
        raise InputError(f"{asset[:40]!r} is not an asset id")
    return f"{asset[4:6]}/{asset}{suffix}"


class Store:
    """Holds files as they came, crops as an original and a box, and links as a URL and what it first gave."""

    def __init__(self, root: Path, url: str | None = None) -> None:
        self.root, self.vault = root, Vault(root, url)
        if not self.vault.find("store.json"):
            self.vault.claim("store.json", json.dumps({"version": VERSION}).encode())
        read_record(root / "store.json", VERSION)
        # A larger original counts as the whole budget, so that it is kept too, alone.
        decoded: LRUCache = LRUCache(DECODED_PIXELS, lambda image: min(Size(*image.size).area, DECODED_PIXELS))
        # The condition makes concurrent readers of one picture wait for a single decoding.
        self._decoded = cached(decoded, key=lambda asset, *_: asset, condition=threading.Condition())(self._decode)
        regions: LRUCache = LRUCache(REGION_PIXELS, lambda image: Size(*image.size).area)
        self._region = cached(regions, condition=threading.Condition())(self._read_region)
        self._scan = cached(TTLCache(1000, RENEW_SECONDS), lock=threading.Lock())(self._open_scan)
        self._files = cached(TTLCache(100_000, RENEW_SECONDS), condition=threading.Condition())(self._add_file)
        self.origin = cached(TTLCache(100_000, RENEW_SECONDS), lock=threading.Lock())(self._origin)

    def add(self, content: bytes, name: str = "the image", cache_pixels: bool = True) -> str:
        """Store an image file's bytes. `name` is what an error calls them.

        Clear `cache_pixels` when importing images in bulk, which would otherwise fill the cache of decoded images.
        """
        asset = _id_of(hashlib.sha256(content))
        if not (self.root / name_of(asset)).exists():
            if content.startswith(scans.SIGNATURES) and upright_size(content, name).area > scans.PIXELS:
                with tempfile.NamedTemporaryFile() as file:
                    Path(file.name).write_bytes(content)
                    if scan := scans.open_scan(Path(file.name), name):
                        return self._add_scan(scan)
            validate = self._decoded if cache_pixels else self._decode
            validate(asset, content, name)  # a truncated file is refused now, while it still has a name
        self.vault.put(name_of(asset), content)
        return asset

    def add_file(self, path: str | Path) -> str:
        try:
            status = Path(path).stat()
            return self._files(Path(path), status.st_mtime_ns, status.st_size)
        except OSError as error:
            raise InputError(f"{error.filename or path}: {error.strerror}") from error

    def add_clip(self, path: Path, name: str | None = None) -> str:
        """Store an audio or video file. Its content decides which it is."""
        from farseek.assets.clips import probe

        return self.adopt(id_of_file(path, probe(path, name or str(path)).kind), path)

    def adopt(self, asset: str, path: Path) -> str:
        """Copy in a file that has already been checked and named."""
        self.vault.put(name_of(asset), path)
        return asset

    def has(self, asset: str) -> bool:
        """Whether the bytes of a file are here; a crop or a link has none of its own."""
        return self.vault.find(name_of(asset)) is not None

    def path(self, asset: str) -> Path:
        if not (path := self.vault.use(name_of(asset))):
            raise InputError(f"there is no {kind_of(asset)} {asset}")
        return path

    def link(self, url: str, kind: Kind = "image") -> str:
        """An id for what lies at a URL, without fetching it."""
        return self._record(kind, ".link", {"url": url})

    def url(self, link: str) -> str | None:
        return self.record(link, ".link").get("url")

    def bind(self, link: str, asset: str) -> str:
        """Tie a link to the bytes that it gave. The first to do so wins, and its asset is returned."""
        record = self.vault.claim(name_of(link, ".bound"), json.dumps({"original": asset}).encode())
        return str(json.loads(record)["original"])

    def bound(self, link: str) -> str | None:
        return self.record(link, ".bound").get("original")

    def kept(self, link: str) -> str | None:
        """What a link is bound to, unless those bytes have been cleaned away."""
        first = self.bound(link)
        return first if first and self.has(first) else None

    def record(self, asset: str, suffix: str) -> dict[str, Any]:
        path = self.vault.use(name_of(asset, suffix))
        return json.loads(path.read_bytes()) if path else {}

    def crop(self, asset: str, box: Box) -> str:
        """An id for a box of `asset`. A crop of a crop is still cut from the original."""
        original, outer = self.origin(asset)
        if not (pixels := snap(box, self.size(asset))):
            raise InputError(f"the box {list(box)} is empty or outside {asset}")
        box = shift(pixels, outer.x1, outer.y1)
        if box == outer:
            return asset
        return self._record("image", ".crop", {"original": original, "box": [int(x) for x in box]})

    def size(self, asset: str) -> Size:
        _, box = self.origin(asset)
        return Size(int(box.width), int(box.height))

    def pixels(self, view: View, region: Box | None = None) -> Image.Image:
        """With a `region` of whole pixels, only that is shown, and no id is made for it."""
        original, box = self.origin(view.asset)
        box = shift(region, box.x1, box.y1) if region else box
        if self.size(original).area > scans.PIXELS and self._scan(original):
            return self._region(original, box, view.size).copy()
        image = self._decoded(original)
        if box != whole(Size(*image.size)):
            image = image.crop(box)
        return image.resize(view.size, Image.Resampling.BICUBIC, reducing_gap=3)

    def shrunk(self, asset: str, max_pixels: int) -> Image.Image:
        return self.pixels(View(asset, scale_to_area(self.size(asset), 1, max_pixels)))

    def _record(self, kind: Kind, suffix: str, record: dict[str, Any]) -> str:
        content = json.dumps(record).encode()
        self.vault.put(name_of(asset := _id_of(hashlib.sha256(content), kind), suffix), content)
        return asset

    def _origin(self, asset: str) -> tuple[str, Box]:
        """The stored file that an asset shows, and which part of it."""
        if path := self.vault.use(name_of(asset)):
            return asset, whole(upright_size(path, f"image {asset}"))
        if crop := self.record(asset, ".crop"):
            return self.origin(crop["original"])[0], Box(*crop["box"])
        if original := self.bound(asset):
            return self.origin(original)
        raise InputError(f"there is no image {asset}")

    def _decode(self, asset: str, content: bytes | None = None, name: str | None = None) -> Image.Image:
        return decode(self.path(asset) if content is None else content, name or f"image {asset}")

    def _add_file(self, path: Path, _changed: int, _length: int) -> str:
        scan = scans.open_scan(path, str(path))
        return self._add_scan(scan) if scan else self.add(path.read_bytes(), str(path))

    def _add_scan(self, scan: scans.Scan) -> str:
        if not self.has(asset := id_of_file(scan.path)):
            scan.check()
        return self.adopt(asset, scan.path)

    def _open_scan(self, asset: str) -> scans.Scan | None:
        return scans.open_scan(self.path(asset), f"image {asset}")

    def _read_region(self, asset: str, box: Box, size: Size) -> Image.Image:
        scan = self._scan(asset)
        assert scan
        return scan.read(box, size)


def open_store() -> Store:
    """The one that all commands share: in farseek's home, or at the URL in `FARSEEK_ASSETS`."""
    url = os.environ.get("FARSEEK_ASSETS") or None
    return _store_at(home() / (f"assets-{hashlib.sha256(url.encode()).hexdigest()[:8]}" if url else "assets"), url)


_store_at = functools.cache(Store)
