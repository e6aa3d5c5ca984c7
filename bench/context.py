"""The context of an episode that opens a gallery and fetches a picture in each of 100 turns.

It is compared with the same episode with every picture left inline. Text is counted with SmolLM2's tokeniser,
and a picture as Qwen3-VL counts it. The reasoner is a script that writes nothing but its calls.
"""

import asyncio
import re
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from transformers import AutoTokenizer

from farseek.agents.reasoner import Reasoner
from farseek.assets.store import Store
from farseek.config.index import IndexSettings
from farseek.config.settings import ReasonerSettings
from farseek.models.lens import Lens
from farseek.models.sampler import Sampling
from farseek.models.text_tools import TextTools, write_call
from farseek.sources.library.indexing import build
from farseek.sources.library.source import Library
from farseek.tools.kit import Kit
from farseek.types import Message, Turn, View

TURNS = 100
TOKENIZER = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", model_max_length=10**9)


class Browsing:
    lens = Lens(ReasonerSettings().max_pixels, "qwen3_vl", 32)

    def __init__(self, page: Path) -> None:
        self.page, self.prompts = page, list[Sequence[Message]]()
        self.replied, self.waits = 0.0, list[float]()  # the time between a reply and the next request is the loop's

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        self.prompts.append(messages)
        self.waits.append(time.perf_counter() - self.replied)
        if (turn := len(self.prompts) - 1) == 0:
            reply = write_call("scrape_website", {"url": str(self.page)})
        elif turn <= TURNS:
            reply = write_call("fetch_image", {"image": re.findall(r"img_\w+", messages[3].text)[turn - 1]})
        else:
            reply = "Done"
        self.replied = time.perf_counter()
        return Turn(Message("assistant", (reply,)))


def tokens(messages: Sequence[Message]) -> int:
    pictures = sum(part.size.area // 32**2 for message in messages for part in message.parts if isinstance(part, View))
    return pictures + sum(len(TOKENIZER.encode(message.text)) + 4 for message in messages)  # 4 for the role


def main(size: tuple[int, int], folder: Path) -> None:
    (files := folder / "files").mkdir()
    for n in range(TURNS):
        Image.new("RGB", size, (n, 0, 0)).save(files / f"{n}.png")
    (files / "gallery.md").write_text("\n\n".join(f"![Plate {n} of the atlas]({n}.png)" for n in range(TURNS)))
    build(
        [files], folder / "library", IndexSettings(text_model=None, visual_model=None, ocr=False), "", lambda *_: None
    )
    store, largest = Store(folder / "assets"), []
    for keep in 5, TURNS + 1:
        model, kit = Browsing(files / "gallery.md"), Kit(sources=[Library(folder / "library", store)])
        asyncio.run(Reasoner(TextTools(model), store, ReasonerSettings(max_turns=200, keep=keep), kit).ask("Which?"))
        if keep == 5:
            early, late = (statistics.median(model.waits[at - 2 : at + 3]) * 1000 for at in (5, TURNS - 1))
            print(
                f"{size}: the loop takes {early:.2f} ms at turn 5, and {late:.2f} ms at turn 100: {late / early:.1f}x"
            )
        largest.append(max(map(tokens, model.prompts[-3:])))
    print(f"{size}: {largest[0]:,} tokens at most, and {largest[1]:,} inline: {largest[1] / largest[0]:.1f}x")


if __name__ == "__main__":
    for pixels in (800, 600), (2000, 1500):
        with tempfile.TemporaryDirectory() as scratch:
            main(pixels, Path(scratch).resolve())
