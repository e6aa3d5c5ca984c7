"""Each command on a small input and on one ten times larger: python bench/growth.py [COMMAND...]

Models are scripts or tiny, so that what is timed is the command's own work. Other scripts time `collage` and `index`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workload as w
from measuring import FARSEEK, measure

# isort: split
import making
import tiny
import tiny_text
from episodes import picture
from searching import article, drawing, figure
from served import finder, reasoner_at, searcher_at
from standins import chat_endpoint, completion
from writer import checking, writer

SMALL = {"check": 300, "locate": 30, "tool": 30, "ask": 10, "eval": 100, "compare": 100, "clean": 300, "merge": 2}
SMALL |= {"sft": 10, "grpo": 5, "regions": 3, "questions": 3, "multihop": 20, "audio": 2, "trajectories": 20}


def pairs(values: dict) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def lines(path: Path, rows) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def solve(question: str, body: dict):
    """With tools, it searches as often as the question says, or once, and is then right."""
    if "tools" in body:
        turns = sum(message["role"] == "assistant" for message in body["messages"])
        wanted = int(question[6:]) if question.startswith("Turns ") else 1
        return completion(calls=[("text_search", {"query": f"mill {turns}"})]) if turns < wanted else "ochre"
    return checking(question, body)


class Inputs:
    """Each method but the first few is a command, with its arguments for an input of size `n`."""

    def __init__(self, folder: Path, n: int, searcher: str, reasoner: str) -> None:
        self.folder, self.n, self.out = folder, n, f"out={folder}/out"
        self.searcher, self.reasoner = pairs(searcher_at(searcher)), pairs(reasoner_at(reasoner))

    def _regions(self) -> Path:
        for n in range(self.n):
            (self.folder / f"{n}.png").write_bytes(picture(n))
        rows = ({"image": f"{n}.png", "description": "it", "box": [9, 9, 90, 90]} for n in range(self.n))
        return lines(self.folder / "tasks.jsonl", rows)

    def _questions(self) -> Path:
        return lines(self.folder / "tasks.jsonl", ({"question": f"Hue {n}?", "answer": "ochre"} for n in range(self.n)))

    def _signs(self) -> str:
        for n in range(self.n):
            labels = [(f"Station {n} {row}", (30 + 300 * (row % 2), 20 + 45 * row)) for row in range(10)]
            (self.folder / f"{n}.png").write_bytes(making.signs(labels)[0])
        return f"images={self.folder}"

    def _library(self, pages: int = 0) -> str:
        site = making.write_site(self.folder / "site")
        for n in range(pages):
            links = (
                f'In 1900 the mill was shared with <a href="p{(n + k) % pages}.html">Place{k}</a> for a season.'
                for k in (1, 2, 3)
            )
            (site / f"p{n}.png").write_bytes(drawing(100 + n, size=(160, 120)))
            intro = f"Hamlet{n} is a famous mill by the sea, first written of in 1700, and much visited since."
            (site / f"p{n}.html").write_text(article(f"Hamlet{n}", intro, figure(f"p{n}.png", "The mill"), *links))
        return f"library={making.index(site, self.folder / 'library')}"

    def _training(self) -> list[str]:
        values = w.settings() | {"model": tiny.build("qwen3_vl", self.folder / "model"), "searcher.max_pixels": 16_384}
        return [*pairs(values), f"tasks={self._regions()}", "batch=1", "reward=random", self.out]

    def check(self):
        return ["data", "check", self._regions()]

    def locate(self):
        return ["locate", f"tasks={self._regions()}", *self.searcher]

    def tool(self):
        self._regions()
        lines(
            self.folder / "input",
            ({"image": f"{self.folder}/{n}.png", "region": [0, 0, 500, 500]} for n in range(self.n)),
        )
        return ["tool", "zoom_in"]

    def ask(self):
        return ["ask", f"Turns {self.n}", self._library(), "reasoner.max_turns=999", *self.reasoner]

    def eval(self):
        return ["eval", self._questions(), *self.reasoner, self.out]

    def compare(self):
        measure([*FARSEEK, *self.eval()])
        return ["compare", self.folder / "out", self.folder / "out"]

    def clean(self):
        measure([*FARSEEK, *self.locate()], stdout=subprocess.DEVNULL)
        return ["clean", "--days", "0"]

    def merge(self):
        sizes = {"num_hidden_layers": self.n, "intermediate_size": 32_768}
        parents = (
            tiny.build("qwen3_vl", self.folder / "a", **sizes),
            tiny_text.build("qwen3_vl", self.folder / "b", **sizes),
        )
        return ["merge", *parents, "--out", self.folder / "out"]

    def sft(self):
        return ["train", "sft", *self._training()]

    def grpo(self):
        return ["train", "grpo", *self._training()]

    def regions(self):
        return ["data", "regions", self._signs(), self.out]

    def questions(self):
        return ["data", "questions", self._signs(), "questions.min_regions=2", *self.reasoner, self.out]

    def multihop(self):
        return ["data", "multihop", self._library(self.n), *self.reasoner, self.out]

    def audio(self):
        world = making.write_world(self.folder)
        sound = (self.folder / "dog.wav").read_bytes()
        for n in range(self.n):
            (self.folder / f"{n}.wav").write_bytes(sound[:-2] + n.to_bytes(2))
        clips = lines(
            self.folder / "clips.jsonl", ({"file": f"{n}.wav", "label": ("dog", "piano")[n % 2]} for n in range(self.n))
        )
        return ["data", "audio", f"library={world.library}", f"audio.clips={clips}", *self.reasoner, self.out]

    def trajectories(self):
        return ["data", "trajectories", f"tasks={self._questions()}", self._library(), *self.reasoner, self.out]


def main(names: list[str]) -> None:
    from farseek.tracking import Run

    with (
        tempfile.TemporaryDirectory() as shared,
        chat_endpoint(finder) as (searcher, _),
        chat_endpoint(writer(solve)) as (reasoner, _),
    ):
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{shared}/mlflow.db", FARSEEK_HOME=shared, RAY_ADDRESS="local")
        assert Run("first", "first").id  # making the store is no command's work
        (small := Path(shared, "small.jsonl")).write_text('{"question": "Why?", "answer": "So"}')
        for command in ["--help"], ["data", "check", small]:
            print(f"{' '.join(command[:2]):13}{min(measure([*FARSEEK, *command]).seconds for _ in range(3)):.2f} s")
        for name in names:
            costs = []
            for n in SMALL[name], 10 * SMALL[name]:
                os.environ["FARSEEK_HOME"] = f"{(folder := Path(tempfile.mkdtemp(dir=shared)))}/.home"
                (folder / "input").touch()
                command = getattr(Inputs(folder, n, searcher, reasoner), name)()
                with (folder / "input").open() as given, (printed := folder / ".printed").open("w") as output:
                    costs.append(measure([*FARSEEK, *command], stdin=given, stdout=output))
                assert printed.read_text() and '"error": "' not in printed.read_text()
            print(
                f"{name:13}{n // 10:5}: {costs[0]}  {n:5}: {costs[1]}  {costs[1].seconds / costs[0].seconds:4.1f}x",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SMALL))
