"""A library's search engines and the models that feed them."""

import functools
from collections.abc import Sequence
from pathlib import Path

from farseek.assets.store import Store
from farseek.config.index import IndexSettings
from farseek.errors import InputError
from farseek.files import read_record
from farseek.models.encoders import ImageTextEncoder, TextEncoder, VisualEncoder
from farseek.sources.library.catalog import Catalog, Entry
from farseek.sources.library.documents import MARKER
from farseek.sources.library.vectors import Vectors
from farseek.sources.source import Index
from farseek.sources.words import Words

VERSION = 1
PICTURE_PIXELS = 512 * 512


def built_with(folder: Path) -> IndexSettings:
    if not (folder / MARKER).is_file():
        raise InputError(f"{folder} is not a library: `farseek index` builds one")
    return IndexSettings.model_validate(read_record(folder / MARKER, VERSION)["settings"])


class Engines:
    def __init__(self, folder: Path, writable: bool = False, device: str = "auto") -> None:
        settings = built_with(folder)
        self.folder, self.store, self.catalog = folder, Store(folder / "assets"), Catalog(folder, writable)
        self.text = TextEncoder(settings.text_model, device) if settings.text_model else None
        self.visual = VisualEncoder(settings.visual_model, device) if settings.visual_model else None
        self.image_text = ImageTextEncoder(settings.image_text_model, device) if settings.image_text_model else None
        self.words = functools.cache(self._words)
        self.vectors = functools.cache(functools.partial(Vectors, folder / "vectors"))

    def tables(self, index: Index) -> list[Vectors]:
        present = {"visual": self.visual, "image_text": self.image_text} if index == "visual" else {index: self.text}
        return [self.vectors(name) for name, encoder in present.items() if encoder]

    def remove(self, index: Index, numbers: Sequence[int], past: int) -> None:
        if index != "visual":
            self.words(index).update((), numbers)
        for table in self.tables(index):
            table.remove(numbers, past)

    def add(self, index: Index, entries: dict[int, Entry]) -> None:
        if index == "visual":
            return self._add_pictures(entries)
        self.words(index).update(((number, e.title, e.text) for number, e in entries.items()), removed=entries)
        if self.text:
            self.vectors(index).add(list(entries), self.text.passages([entry.words for entry in entries.values()]))

    def _add_pictures(self, entries: dict[int, Entry]) -> None:
        from farseek.sources.library.keypoints import keypoints

        assets = [entry.picture or "" for entry in entries.values()]
        images = [self.store.shrunk(asset, PICTURE_PIXELS) for asset in assets]
        if self.visual:
            self.vectors("visual").add(list(entries), self.visual.pictures(images))
            for asset, image in zip(assets, images, strict=True):
                self.catalog.rows("INSERT OR REPLACE INTO readings VALUES (?, 'keypoints', ?)", asset, keypoints(image))
        if self.image_text:
            self.vectors("image_text").add(list(entries), self.image_text.pictures(images))

    def _words(self, index: Index) -> Words:
        (folder := self.folder / "words" / index).mkdir(parents=True, exist_ok=True)
        return Words(folder)
