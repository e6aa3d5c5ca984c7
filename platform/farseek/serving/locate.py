"""The routes for images and the searcher."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from starlette.datastructures import UploadFile

from farseek.assets.geometry import snap
from farseek.errors import InputError
from farseek.evaluation.views import step_view
from farseek.serving.refusals import as_json
from farseek.serving.service import Service
from farseek.serving.streams import EventStream
from farseek.tools.tool import MAX_TEXT
from farseek.types import Box, Size, Stop, View, Watch, unwatched

MAX_SIDE = 4096
BEARER = Depends(HTTPBearer(auto_error=False))  # only for the documentation: the door checks the key
FILE = {"type": "string", "format": "binary"}
UPLOAD = {
    "application/octet-stream": {"schema": FILE},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"image": FILE}, "required": ["image"]}},
}

Description = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT)]


class Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class LocateRequest(Documented, extra="forbid"):
    image: str
    """A base64 data URL, an image id, or a public URL."""
    description: Description | Annotated[list[Description], Field(min_length=1, fail_fast=True)]
    """What to find, or a list of such."""
    crop: bool = False
    """Also send each region that is found."""
    stream: bool = False
    """Send each step as an event, and then the reply."""


class Found(Documented):
    found: bool | None
    """Null if the search failed, so that it is unknown whether the region is there."""
    box: tuple[int, int, int, int] | None
    """[x1, y1, x2, y2] in pixels of the upright original."""
    image_id: str
    stop: Stop
    """`answered`, unless the model failed to give a valid answer."""
    error: str | None = None
    """Why the search failed."""
    model: str | None
    """The version that searched."""
    crop: str | None = None
    """A JPEG data URL."""
    crop_id: str | None = None


class AllFound(Documented):
    image_id: str
    results: list[Found]
    """In the order of the descriptions."""


class Uploaded(Documented):
    image_id: str
    width: int
    """Of the upright image."""
    height: int


def routes(service: Service) -> APIRouter:
    router, intake = APIRouter(), service.intake

    @router.post("/v1/locate", response_model=Found | AllFound, responses={200: {"content": {"text/event-stream": {}}}})
    async def locate(request: LocateRequest) -> Response:
        """Find described regions in an image."""
        given, most = request.description, service.settings.serve.max_descriptions
        if isinstance(given, list) and len(given) > most:
            raise InputError(f"there are {len(given):,} descriptions, and serve.max_descriptions is {most}")
        service.check_room(len(given) if isinstance(given, list) else 1)
        image = await intake.image(request.image)

        async def reply(watch: Watch) -> dict[str, Any]:
            searches = await service.locate_all(image, [given] if isinstance(given, str) else given, watch)
            results = await asyncio.gather(*(service.found(search, request.crop) for search in searches))
            return results[0] if isinstance(given, str) else {"image_id": image, "results": results}

        if request.stream:
            return EventStream(reply, lambda step: {"step": step_view(step, service.store)}, lambda last: [last])
        return as_json(await reply(unwatched))

    @router.post("/v1/images", openapi_extra={"requestBody": {"required": True, "content": UPLOAD}})
    async def upload(request: Request) -> Uploaded:
        """Keep an image, to use it by its id. The body is the file, or a form with one file."""
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            async with request.form(max_files=1, max_fields=10) as form:
                content = b"".join([await file.read() for file in form.values() if isinstance(file, UploadFile)])
        else:
            content = await request.body()
        width, height = await intake.size(image := await intake.add(content))
        return Uploaded(image_id=image, width=width, height=height)

    @router.get("/v1/images/{image}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    async def show(
        image: str,
        box: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}(,[0-9]{1,9}){3}$", description="x1,y1,x2,y2")] = None,
        side: Annotated[int, Query(ge=1, le=MAX_SIDE, description="The longest side, at most")] = 1600,
    ) -> Response:
        """An image, or a region of it, upright and as JPEG."""
        size = await intake.size(image)
        if not (region := snap(Box(*map(int, box.split(","))) if box else Box(0, 0, *size), size)):
            raise InputError(f"the box is empty, or outside the image of {size.width} x {size.height} pixels")
        scale = min(side / max(region.width, region.height), 1)
        small = Size(max(round(region.width * scale), 1), max(round(region.height * scale), 1))
        content = await intake.jpeg(View(image, small), region)
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})

    return router
