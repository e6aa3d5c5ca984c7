"""`farseek serve` over HTTP against a loop of transformers' `generate`, on the same descriptions of one image."""

import io
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
from PIL import Image

import workload as w
from episodes import picture
from served import data_url, farseek_serve

SIZE, NEW_TOKENS, REPEATS = (4000, 3000), 24, 3
DESCRIPTIONS = [
    f"the {colour} {shape}"
    for colour in ("red", "green", "blue", "yellow")
    for shape in ("circle", "square", "triangle", "cross")
]


def photograph(seed: int) -> bytes:
    Image.open(io.BytesIO(picture(seed, SIZE))).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()


def served(tiles: int, folder: Path) -> dict[str, float]:
    """Each figure is a median over images that the server has never seen."""
    values = w.settings(tiles) | {"sampling.max_new_tokens": NEW_TOKENS}
    with (
        farseek_serve(values, folder / f"{tiles}.log", FARSEEK_HOME=str(folder), RAY_ADDRESS="local") as (url, _),
        httpx2.Client(base_url=url, timeout=600) as http,
        ThreadPoolExecutor(len(DESCRIPTIONS)) as pool,
    ):

        def seconds(image: str, descriptions: list[str]) -> float:
            started = time.perf_counter()
            for reply in pool.map(
                lambda own: http.post("/v1/locate", json={"image": image, "description": own}), descriptions
            ):
                reply.raise_for_status()
            return time.perf_counter() - started

        seconds(data_url(photograph(0)), DESCRIPTIONS[:1])
        times = []
        for repeat in range(1, REPEATS + 1):
            one, other = data_url(photograph(2 * repeat)), data_url(photograph(2 * repeat + 1))
            times.append(
                [seconds(one, DESCRIPTIONS[:1]), seconds(one, DESCRIPTIONS[-1:]), seconds(other, DESCRIPTIONS)]
            )
    return dict(zip(("first", "second", "together"), map(statistics.median, zip(*times, strict=True)), strict=True))


def plain(tiles: int) -> float:
    import torch
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(w.MODEL, size={"longest_edge": tiles * w.TILE})
    model = transformers.AutoModelForImageTextToText.from_pretrained(w.MODEL, dtype=torch.float32)
    image = Image.open(io.BytesIO(photograph(1))).convert("RGB")  # decoded once, and not counted

    def locate(description: str) -> None:
        content = [{"type": "image"}, {"type": "text", "text": w.USER_PROMPT.format(description=description)}]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = processor(text=prompt, images=[image], return_tensors="pt")
        model.generate(**inputs, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)

    locate("it")
    started = time.perf_counter()
    for description in DESCRIPTIONS:
        locate(description)
    return time.perf_counter() - started


def main() -> None:
    for tiles in 1, 2:
        with tempfile.TemporaryDirectory() as folder:
            ours = served(tiles, Path(folder))
        theirs, first, second = plain(tiles), ours["first"], ours["second"]
        print(f"{tiles} x {tiles} tiles")
        print(f"  16 at once   {ours['together']:5.2f} s; plain {theirs:5.1f} s; {theirs / ours['together']:4.1f}x")
        print(f"  known image  {second:5.2f} s; new {first:5.2f} s; {first / second:4.1f}x")


if __name__ == "__main__":
    main()
