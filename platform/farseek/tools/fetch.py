"""`fetch_image`: the pixels behind an id."""

import asyncio
from typing import Any

from farseek.tools.tool import Result, Tool, field, schema, text_of


class FetchImage(Tool):
    schema = schema("fetch_image", "Look at a picture.", ["image"], image=field("string", "An image id"))

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        item = await self.seen.open(text_of(arguments, "image"), "image")
        width, height = await asyncio.to_thread(self.seen.store.size, item.asset)
        return Result(
            f"{item.label} {width}x{height} pixels:",
            (item.asset,),
            shown_as=item.id,
            remains=item.label,
            sources=(item.source,),
            evidence=(item.evidence,),
        )
