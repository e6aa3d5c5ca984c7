"""The GRPO work that farseek and its peers all do."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from PIL import Image

from farseek.models.family import SmolVLM
from farseek.types import Box, Task

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the tests' servers and small models

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROMPTS, GROUP, NEW_TOKENS = 2, 8, 24
KL, LR = 0.01, 1e-6
TILE = 512
USER_PROMPT = "Locate {description}. Answer with a box."


class Shape(NamedTuple):
    tiles: int  # on a side; with more than one, the whole image is a further tile
    turns: int  # each but the first follows a crop that no other sample has


SHAPES = {"short": Shape(1, 1), "tiles": Shape(2, 1), "crops": Shape(1, 2)}


def settings(tiles: int = 1, turns: int = 1) -> dict:
    return {
        "model": MODEL,
        "device": "cpu",
        "dtype": "float32",
        "sampling.max_new_tokens": NEW_TOKENS,
        "sampling.ignore_eos": True,
        "searcher.max_turns": turns,
        "searcher.max_pixels": (tiles * TILE) ** 2,
        "searcher.system_prompt": "",
        "searcher.user_prompt": USER_PROMPT,
        "searcher.last_crop_prompt": "",
    }


def make_tasks(folder: Path, count: int, tiles: int = 1) -> list[Task]:
    """One task on each image, so that no step sees an image again."""
    from farseek.synthesis.posters import make_poster

    tasks, side = [], tiles * TILE
    for number in range(count):
        path = folder / f"{number}.png"
        task = make_poster(path, number, with_question=False)[0]
        poster = Image.open(path)
        poster.resize((side, side)).save(path)
        box = Box(*(x * side // poster.width for x in task.box))
        tasks.append(Task(str(number), images=task.images, description=task.description, box=box))
    return tasks


def box_for(ids: list[int]) -> list[int]:
    rng = random.Random(str(ids))
    return [rng.randrange(400), rng.randrange(400), rng.randrange(600, 1000), rng.randrange(600, 1000)]


class Zooming(SmolVLM):
    """An untrained model makes no valid call, so whatever it writes is read as one."""

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name, folder)
        self.stop_ids = range(len(self.tokenizer))  # with `ignore_eos`, a reply of full length is then a whole one
        self.tokenizer = SimpleNamespace(encode=self.tokenizer.encode, decode=self.reading)

    def reading(self, ids: list[int]) -> str:
        from farseek.agents.protocol import Move, write_move

        return write_move(Move(True, Box(*box_for(ids))))
