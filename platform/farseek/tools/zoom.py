"""`zoom_in`: a crop of the full-resolution original, chosen by a box or by a description."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from farseek.assets.geometry import GRID, as_box, rescale, snap, widen
from farseek.assets.store import Store
from farseek.errors import EndpointError, InputError, ModelError
from farseek.models.text_tools import parse_json
from farseek.tools.seen import CAPTION, Seen
from farseek.tools.tool import Result, Tool, clipped, failed, field, schema, text_of
from farseek.types import Box, Look, Search, Size

Locate = Callable[[str, str], Awaitable[Search]]

MIN_CROP = Size(28, 28)
NAME = "zoom_in"


def cut(store: Store, image: str, box: Box) -> str:
    return store.crop(image, widen(box, MIN_CROP, store.size(image)))


class ZoomIn(Tool):
    def __init__(self, seen: Seen, default: str | None, locate: Locate | None, boxes: bool = True) -> None:
        self.seen, self.store, self.default, self.locate, self.boxes = seen, seen.store, default, locate, boxes
        forms: list[dict[str, Any]] = []
        if locate:
            forms.append(field("string", "A short description of one region that can be recognised by eye"))
        if boxes:
            meaning = "[x1, y1, x2, y2] on a grid of 0 to 1000 over the image"
            forms.append(field("array", meaning) | {"items": {"type": "number"}})
        self.schema = schema(
            NAME,
            "Look closely at one region of an image.",
            ["region"] if default else ["image", "region"],
            image=field("string", "An image id" + "; the first image if left out" * bool(default)),
            region={"anyOf": forms} if len(forms) > 1 else forms[0],
        )

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        item = await self.seen.open(text_of({"image": arguments.get("image") or self.default}, "image"), "image")
        box, search = await self._find(item.asset, arguments.get("region"))
        if search and search.failure:  # the look stays, since training rewards it
            result = failed(f"{search.failure}. Try again, or describe the region differently")
            return replace(result, look=Look(None, search))
        if box is None:
            return Result("That region was not found. Try describing it differently.", look=Look(None, search))
        crop = await asyncio.to_thread(cut, self.store, item.asset, box)
        caption = f"{clipped(search.description, CAPTION) if search else 'a crop'} of {item.id}"
        original, pixels = self.store.origin(crop)
        made = self.seen.add(replace(item, id=crop, asset=crop, caption=caption, linked=False))
        return Result(
            f"Image {crop}:",
            (crop,),
            remains=made.label,
            sources=(item.source,),
            evidence=(
                replace(item.evidence, asset=item.id if item.asset == original else original, box=pixels, crop=crop),
            ),
            look=Look(crop, search),
        )

    async def _find(self, image: str, region: object) -> tuple[Box | None, Search | None]:
        box = as_box(parse_json(region) if isinstance(region, str) else region)  # some models quote a box
        if box and self.boxes:
            size = await asyncio.to_thread(self.store.size, image)
            if not (pixels := snap(rescale(box, GRID, size), size)):
                raise InputError("the box is empty or outside; it needs 0 <= x1 < x2 <= 1000, and so for y")
            return pixels, None
        if not box and self.locate and isinstance(region, str) and region.strip():
            try:
                search = await self.locate(image, text_of({"region": region}, "region"))
            except EndpointError as error:
                if not self.boxes:  # in training, a failure must not pass for a search
                    raise
                raise ModelError(str(error)) from error
            return search.box, search
        forms = ["a description"] * bool(self.locate) + ["four numbers from 0 to 1000"] * self.boxes
        raise InputError(f"`region` must be {' or '.join(forms)}")
