"""`farseek tool zoom_in` on new regions of a 64-megapixel picture that it has open, against Pillow from the file."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from farseek.assets.geometry import GRID, rescale
from farseek.config.settings import ReasonerSettings
from farseek.models.lens import Lens
from farseek.types import Box, Size
from measuring import FARSEEK, memory_of

SIZE, REPEATS = Size(9000, 7112), 5


def plain(path: Path, region: Box) -> float:
    """It too ends with a file that a model could be sent."""
    box, started = rescale(region, GRID, SIZE), time.perf_counter()
    size = Lens(ReasonerSettings().max_pixels).fit(Size(round(box.width), round(box.height)))
    Image.open(path).crop(box).resize(size, Image.Resampling.BICUBIC).save(path.with_name("out.jpg"), quality=95)
    return time.perf_counter() - started


def main(folder: Path) -> None:
    grain = np.random.default_rng(0).integers(0, 256, (SIZE.height // 8, SIZE.width // 8, 3), np.uint8)
    picture = Image.fromarray(grain).resize(SIZE)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    tool = psutil.Popen([*FARSEEK, "tool", "zoom_in"], env={**os.environ, "FARSEEK_HOME": str(folder)}, **options)

    def zoom(path: Path, region: Box) -> float:
        started = time.perf_counter()
        print(json.dumps({"image": str(path), "region": region}), file=tool.stdin, flush=True)
        assert json.loads(tool.stdout.readline())["images"]
        return time.perf_counter() - started

    for path in folder / "map.png", folder / "map.jpg":
        picture.save(path, compress_level=1, quality=90)
        print(f"{path.suffix}: the first zoom takes {zoom(path, Box(0, 0, 50, 50)):.2f} s")
        for side in 50, 125, 500:
            regions = [Box(at, at, at + side, at + side) for at in range(70, 70 * (REPEATS + 1), 70)]
            ours, theirs = (statistics.median(way(path, region) for region in regions) for way in (zoom, plain))
            print(f"  {side / 1000:.1%} of each side: {ours:.3f} s; Pillow {theirs:.3f} s; {theirs / ours:5.1f}x")
    print(f"{memory_of(tool) / 1e9:.2f} GB with both open")
    tool.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
