"""Time and memory of `farseek data collage` on 100 and on 1,000 images. It needs about 3 GB of temporary space."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from measuring import FARSEEK, measure


def write_tasks(folder: Path, count: int) -> Path:
    rng = np.random.default_rng(count)
    with (tasks := folder / "tasks.jsonl").open("w") as file:
        for n in range(count):
            size = tuple(rng.integers(500, 900, 2).tolist())
            Image.fromarray(rng.integers(0, 256, (12, 12, 3), np.uint8)).resize(size).save(folder / f"{n}.jpg")
            print(json.dumps({"image": f"{n}.jpg", "description": "it", "box": [40, 40, 120, 100]}), file=file)
    return tasks


def main() -> None:
    figures = []
    for count in 100, 1000:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FARSEEK_HOME"] = f"{folder}/home"
            figures.append(
                measure([*FARSEEK, "data", "collage", f"tasks={write_tasks(Path(folder), count)}", f"out={folder}/out"])
            )
        print(f"{count:>5} images  {figures[-1][0]:6.1f} s  {figures[-1][1] / 1e9:.2f} GB")
    print(f"ratio         {figures[1][0] / figures[0][0]:6.1f}    {figures[1][1] / figures[0][1]:.2f}")


if __name__ == "__main__":
    main()
