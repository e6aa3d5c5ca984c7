"""Google's results, through Serper and through SerpApi."""

import asyncio
from typing import Any

from cachetools import LRUCache
from PIL import Image

from farseek.assets.decoding import as_jpeg
from farseek.errors import RequestRefused, SourceError
from farseek.sources.source import Hit, Index
from farseek.sources.web.http import Http, Reply
from farseek.sources.web.provider import Provider, hits

UPLOAD_BYTES = 500_000
ALTERNATIVE = "describe what it shows to image_search or text_search instead"


class Serper(Provider):
    default_url = "https://google.serper.dev"
    key_variable = "SERPER_API_KEY"

    async def batch(self, index: Index, query: str, number: int) -> list[Hit]:
        path, field = ("search", "organic") if index == "text" else (f"{index}s", f"{index}s")
        try:
            body = await self._post(path, {"q": query, "page": number + 1})
        except SourceError as error:  # free accounts take neither quotes nor operators
            if "Query pattern not allowed" not in str(error):
                raise
            body = await self._post(path, {"q": query.replace('"', " ").replace(":", " "), "page": number + 1})
        return hits(index, body.get(field), "link", "snippet", "imageUrl", "thumbnailUrl")

    async def like(self, image: Image.Image, url: str | None) -> list[Hit]:
        if not url:
            raise RequestRefused(f"Serper searches only by a whole picture that is on the web; {ALTERNATIVE}")
        return hits("visual", (await self._post("lens", {"url": url})).get("organic"), "link", "source", "imageUrl")

    def is_refusal(self, reply: Reply) -> bool:
        """Serper also reports spent credit with status 400."""
        return super().is_refusal(reply) and "credit" not in str(reply.json.get("message")).lower()

    async def _post(self, path: str, request: dict[str, Any]) -> dict[str, Any]:
        def read(reply: Reply) -> dict[str, Any]:
            if reply.status != 200 or not reply.content.lstrip().startswith(b"{"):
                raise self.failure(reply, reply.json.get("message"))
            return reply.json

        return await self.http.service(
            "POST", f"{self.url}/{path}", read, json=request, headers={"X-API-KEY": self.key}
        )


class SerpApi(Provider):
    default_url = "https://serpapi.com"
    key_variable = "SERPAPI_API_KEY"
    can_upload = True

    def __init__(self, http: Http) -> None:
        super().__init__(http)
        self._tokens: LRUCache[tuple[str, int], str | None] = LRUCache(10_000)  # that lead to YouTube's pages

    async def batch(self, index: Index, query: str, number: int) -> list[Hit]:
        if index == "text":
            body = await self._get(engine="google", q=query, start=10 * number)
            return hits(index, body.get("organic_results"), "link", "snippet")
        if index == "image":
            body = await self._get(engine="google_images", q=query, ijn=number)
            return hits(index, body.get("images_results"), "link", "source", "original", "thumbnail")
        if number and (query, number) not in self._tokens:  # the page before came from the cache
            await self.batch(index, query, number - 1)
        if not (token := self._tokens.get((query, number))) and number:
            return []
        body = await self._get(engine="youtube", search_query=query, **({"sp": token} if token else {}))
        self._tokens[query, number + 1] = (body.get("serpapi_pagination") or {}).get("next_page_token")
        return hits(index, body.get("video_results"), "link", "description")

    async def like(self, image: Image.Image, url: str | None) -> list[Hit]:
        named = {"url": url} if url else {"image_id": await self._upload(image)}
        body = await self._get(engine="google_lens", type="all", **named)
        matches = [*(body.get("exact_matches") or ()), *(body.get("visual_matches") or ())]
        return hits("visual", matches, "link", "source", "image", "thumbnail")

    async def _upload(self, image: Image.Image) -> str:
        if not self.http.settings.upload_images:
            raise RequestRefused(
                f"this picture would have to be uploaded, which web.upload_images does not allow; {ALTERNATIVE}"
            )
        while len(content := await asyncio.to_thread(as_jpeg, image, 85)) > UPLOAD_BYTES:
            image = image.resize([max(side * 3 // 4, 1) for side in image.size])
        form = {"data": {"api_key": self.key}, "files": {"image": ("image.jpg", content, "image/jpeg")}}
        return await self.http.service("POST", f"{self.url}/image", lambda r: self._read(r)["image_id"], True, **form)

    async def _get(self, **request: Any) -> dict[str, Any]:
        return await self.http.service(
            "GET", f"{self.url}/search.json", self._read, params={**request, "api_key": self.key}
        )

    def _read(self, reply: Reply) -> dict[str, Any]:
        error = reply.json.get("error")
        # Finding nothing is reported as an error too.
        if (
            reply.status == 200
            and reply.json
            and (not error or reply.json.get("search_metadata", {}).get("status") == "Success")
        ):
            return reply.json
        raise self.failure(reply, error, False if "run out of searches" in str(error) else None)
