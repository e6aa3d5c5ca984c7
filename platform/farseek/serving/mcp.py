"""The searcher and the reasoner's tools, for any agent that speaks the Model Context Protocol."""

import asyncio
import base64
import copy
import importlib.metadata
import json
from pathlib import Path
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from farseek import wiring
from farseek.assets import clips
from farseek.assets.media import is_url
from farseek.assets.store import ID
from farseek.config.settings import Settings
from farseek.errors import FarseekError, InputError
from farseek.serving.reasoning import Reasoning
from farseek.serving.service import Service
from farseek.tools.tool import Result, count_of, failed, field, schema, text_of

LISTED = 200
LOCATE = schema(
    "locate",
    "Find one described region in a large image. Gives its box in the image's own pixels, and the region close up. "
    "Use it when what you need is too small to read.",
    ["image", "description"],
    image=field("string", ""),
    description=field("string", "What the region looks like and, if it helps, roughly where it is"),
)
LIST_IMAGES = schema(
    "list_images",
    f"The names of the user's images, {LISTED} at a time.",
    [],
    page=field("integer", "From 1"),
)


class Tools:
    """`folder` holds images that the user has opened to the agent, which may then give their names."""

    def __init__(self, service: Service, folder: Path | None = None) -> None:
        self.service, self.folder = service, folder

    def server(self) -> Server:
        version = importlib.metadata.version("farseek")
        return Server("farseek", version=version, on_list_tools=self._list, on_call_tool=self._call)

    async def _list(self, _context: Any, _parameters: Any) -> types.ListToolsResult:
        forms = "An image id, a public URL or a base64 data URL" + "; or a name from list_images" * bool(self.folder)
        tools = []
        for own in [LOCATE, *[LIST_IMAGES] * bool(self.folder), *await self.service.reasoning.schemas()]:
            parameters = copy.deepcopy(own["parameters"])
            parameters["properties"].get("image", {})["description"] = forms
            tools.append(types.Tool(name=own["name"], description=own["description"], input_schema=parameters))
        return types.ListToolsResult(tools=tools)

    async def _call(self, _context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = dict(call.arguments or {})
        try:
            if isinstance(arguments.get("image"), str):
                arguments["image"] = await self._named(arguments["image"])
            if call.name == "locate":
                return await self._locate(text_of(arguments, "image"), text_of(arguments, "description"))
            if call.name == "list_images" and self.folder:
                page, names = count_of(arguments, "page") or 1, list(await asyncio.to_thread(_images_in, self.folder))
                listed = names[(page - 1) * LISTED : page * LISTED]
                return await self._shown(Result("\n".join([f"{len(names):,} images in all.", *listed])))
            return await self._shown(await self.service.call(call.name, arguments))
        except FarseekError as error:
            return await self._shown(failed(str(error)))

    async def _named(self, image: str) -> str:
        """An id for bytes, for a URL or for one of the user's images. Anything else is the tool's to judge."""
        if image.startswith("data:") or (is_url(image) and not self.service.settings.library):
            return await self.service.intake.image(image)
        if self.folder and not ID.fullmatch(image):
            files = await asyncio.to_thread(_images_in, self.folder)
            if path := files.get(image.removeprefix(f"{self.folder}/")):
                return await asyncio.to_thread(self.service.store.add_file, path)
        return image

    async def _locate(self, image: str, description: str) -> types.CallToolResult:
        # A picture that a search has only listed is not in the store until it is fetched.
        try:
            image = await self.service.intake.image(image)
        except FarseekError:
            if not (fetched := await self.service.call("fetch_image", {"image": image})).images:
                raise
            image = fetched.images[0]
        found = await self.service.found(await self.service.locate(image, description), crop=True)
        crops = [_picture(found.pop("crop").partition(",")[2])] if "crop" in found else []
        return types.CallToolResult(
            content=[types.TextContent(text=json.dumps(found)), *crops],
            structured_content=found,
            is_error="error" in found,
        )

    async def _shown(self, result: Result) -> types.CallToolResult:
        content: list[Any] = [types.TextContent(text=result.text.encode(errors="replace").decode())]
        content += [_picture(await self.service.shown(image, result.max_pixels)) for image in result.images]
        if sound := result.sound:
            samples = await asyncio.to_thread(clips.sound, self.service.store.path(sound.asset), sound.start, sound.end)
            data = base64.b64encode(clips.as_wav(samples)).decode()
            content.append(types.AudioContent(data=data, mime_type="audio/wav"))
        return types.CallToolResult(content=content, is_error=bool(result.error))


def over_stdio(settings: Settings) -> None:
    """The models run in this process, and load at their first use."""

    async def run(server: Server) -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    folder = Path(settings.images).expanduser().resolve() if settings.images else None
    if folder and not folder.is_dir():
        raise InputError(f"images={settings.images} is not a folder")
    searcher = wiring.lazy_searcher(settings)
    asyncio.run(run(Tools(Service(settings, searcher, Reasoning(settings, searcher)), folder).server()))


def _images_in(folder: Path) -> dict[str, Path]:
    from farseek.sources.library.documents import files_of

    return {str(path.relative_to(folder)): path for path in files_of("image", folder, lambda *_: None)}


def _picture(jpeg: str) -> types.ImageContent:
    return types.ImageContent(data=jpeg, mime_type="image/jpeg")
