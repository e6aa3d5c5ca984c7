"""Time and peak memory of `farseek tool zoom_in` on 500-megapixel scans: a small region, then the whole."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

WIDTH, HEIGHT = 25_000, 20_000
TIFFS = {
    "pyramidal.tif": {"tile": True, "pyramid": True},
    "tiled.tif": {"tile": True},
    "strips.tif": {},
}


def build(folder: Path) -> None:
    import numpy as np
    import pyvips
    import rasterio.shutil

    patch = pyvips.Image.new_from_array(np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8)).resize(20)
    image = patch.replicate(WIDTH // 1000, HEIGHT // 1000).copy(interpretation="srgb")
    for name, options in TIFFS.items():
        image.tiffsave(folder / name, compression="jpeg", bigtiff=True, **options)
    rasterio.shutil.copy(folder / "tiled.tif", folder / "tiled.jp2", driver="JP2OpenJPEG", quality=4)


def zoom(path: Path, region: list[int]) -> tuple[float, int]:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "farseek", "tool", "zoom_in"], stdin=-1, stdout=-1) as process:
        process.stdin.write(json.dumps({"image": str(path), "region": region}).encode())
        process.stdin.close()
        assert json.loads(process.stdout.read())["images"]
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
    return time.perf_counter() - started, peak


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FARSEEK_HOME"] = f"{folder}/home"
        # A child's peak starts at its parent's, so this process stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(build, Path(folder)).result()
        for name in *TIFFS, "tiled.jp2":
            figures = [zoom(Path(folder, name), region) for region in ([700, 700, 740, 740], [0, 0, 1000, 1000])]
            print(f"{name:<14}", *(f"{seconds:5.1f} s {peak / 1e9:.2f} GB" for seconds, peak in figures), sep="   ")
        print(f"Decoded whole, it would take {WIDTH * HEIGHT * 4 / 1e9:.1f} GB.")


if __name__ == "__main__":
    main()
