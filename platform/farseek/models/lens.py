"""How a model sees: the size that an image is given to it at, and the frame that its boxes are in."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from farseek.assets.geometry import GRID, scale_to_area
from farseek.errors import InputError
from farseek.types import Size, View

# The side, in pixels, of one token's patch or of one tile, in each family's published models.
UNITS = {"qwen2_5_vl": 28, "qwen3_vl": 32, "qwen3_vl_moe": 32, "smolvlm": 512}
MIN_PIXELS = 112 * 112
MAX_TILES_A_SIDE = 4


@dataclass(frozen=True)
class Lens:
    """We resize before sending, so that no processor or server can change the frame."""

    max_pixels: int
    family: str | None = None  # None for a remote model of unknown make
    unit: int = 1

    def fit(self, size: Size) -> Size:
        if self.family != "smolvlm":
            return scale_to_area(size, min(MIN_PIXELS, self.max_pixels), self.max_pixels, self.unit)
        # SmolVLM stretches every image, also a small one, to the same number of tiles on its long side.
        tiles = min(max(math.isqrt(self.max_pixels) // self.unit, 1), MAX_TILES_A_SIDE)
        return Size(*(math.ceil(tiles * side / max(size)) * self.unit for side in size))

    def view(self, asset: str, size: Size, max_pixels: int | None = None) -> View:
        return View(asset, replace(self, max_pixels=min(max_pixels or self.max_pixels, self.max_pixels)).fit(size))

    def frame(self, view: View) -> Size:
        return view.size if self.family == "qwen2_5_vl" else GRID


def family_name(config: dict[str, Any], model: str, families: Collection[str] = ()) -> str:
    kind = config.get("model_type")
    if kind not in ("idefics3", *UNITS, *families):
        raise InputError(f"{model} is a {kind} model; farseek runs Qwen2.5-VL, Qwen3-VL, SmolVLM and your `families`")
    return "smolvlm" if kind == "idefics3" else str(kind)
