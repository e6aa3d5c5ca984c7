"""How often visual search ranks the source first, for a random crop of half its area saved as JPEG.

python bench/visual.py FOLDER...
"""

import asyncio
import io
import random
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from farseek.assets.decoding import decode
from farseek.assets.store import Store
from farseek.config.index import IndexSettings
from farseek.sources.library.indexing import build
from farseek.sources.library.source import Library

QUALITY = 70


def half(image: Image.Image, rng: random.Random) -> Image.Image:
    across = rng.uniform(0.6, 0.83)
    width, height = round(image.width * across), round(image.height * 0.5 / across)
    x, y = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    image.crop((x, y, x + width, y + height)).save(saved := io.BytesIO(), "JPEG", quality=QUALITY)
    return Image.open(saved).convert("RGB")


def main(sources: list[Path], folder: Path) -> None:
    build(sources, folder / "library", IndexSettings(text_model=None, ocr=False, speech=False), "", lambda *_: None)
    library, rng = Library(folder / "library", Store(folder / "assets")), random.Random(0)
    pictures = {entry.picture: entry.media for entry in library.catalog.entries("index_ = 'visual'").values()}
    for source in sources:
        own = {asset: path for asset, path in pictures.items() if Path(path).is_relative_to(source.resolve())}
        started, first = time.perf_counter(), 0
        for asset, path in own.items():
            hits = asyncio.run(library.search_like(half(decode(Path(path), path), rng), None, 1))
            first += hits[0].media.asset == asset
        each = (time.perf_counter() - started) / len(own)
        print(
            f"{source}: {first} of {len(own)} first ({first / len(own):.1%}) among {len(pictures)}; {each:.2f} s each"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([Path(name) for name in sys.argv[1:]], Path(scratch))
