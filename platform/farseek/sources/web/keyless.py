"""The providers that need no key: a SearXNG instance, and any MediaWiki."""

import re
from typing import Any
from urllib.parse import urlsplit

from farseek.errors import InputError
from farseek.sources.source import Hit, Index, Media
from farseek.sources.web.http import Http, Reply, is_wikimedia_host
from farseek.sources.web.provider import Provider, hits, plain

BATCH = 10
PICTURE_WIDTH = 1920  # Wikimedia makes thumbnails only at some widths
COMMONS = "https://commons.wikimedia.org/w/api.php"
# MediaWiki's error codes for a query that is empty, too long or not well formed.
BAD_QUERY_CODES = re.compile(r"missingparam|no\w*search|too.long|syntax|parse-error|offset-too-large")


class SearXNG(Provider):
    indexes = frozenset(("text", "image", "video"))

    async def batch(self, index: Index, query: str, number: int) -> list[Hit]:
        def read(reply: Reply) -> list[Hit]:
            if reply.status == 403:
                raise self.failure(reply, "add json to search.formats in its settings.yml")
            if reply.status != 200:
                raise self.failure(reply, reply.json.get("error"))
            if not reply.json["results"] and (down := reply.json.get("unresponsive_engines")):
                raise self.failure(reply, f"its engines failed: {down}", True)
            return hits(index, reply.json["results"], "url", "content", "img_src", "thumbnail_src")

        # A word that starts with one of these would choose an engine, a language or a time limit.
        words = " ".join(word.lstrip("!:<") for word in query.split())
        request = {
            "q": words,
            "format": "json",
            "pageno": number + 1,
            "categories": "general" if index == "text" else f"{index}s",
        }
        return await self.http.service("GET", f"{self.url.removesuffix('/search')}/search", read, False, params=request)


class MediaWiki(Provider):
    indexes = frozenset(("text", "image", "video"))
    default_url = "https://en.wikipedia.org/w/api.php"

    def __init__(self, http: Http) -> None:
        super().__init__(http)
        self.wikimedia = is_wikimedia_host(urlsplit(self.url).hostname or "")
        if self.wikimedia and not http.settings.contact:
            raise InputError("Wikimedia asks who is calling: set web.contact to an email address or a site")

    async def batch(self, index: Index, query: str, number: int) -> list[Hit]:
        if index != "text":
            return await self._files(index, query, number)
        # The list has the snippets and the generator has the addresses.
        request = {"list": "search", **self._search("sr", query, number), "prop": "info", "inprop": "url"}
        found = await self._query(self.url, request | {"generator": "search", **self._search("gsr", query, number)})
        urls = {page["title"]: page["fullurl"] for page in found.get("pages", ())}
        listed = (hit for hit in found.get("search", ()) if hit["title"] in urls)
        return [Hit(urls[hit["title"]], hit["title"], plain(hit.get("snippet"))) for hit in listed]

    def is_refusal(self, reply: Reply) -> bool:
        """MediaWiki reports errors with status 200."""
        error = reply.json.get("error")
        return bool(BAD_QUERY_CODES.search(error["code"])) if error else super().is_refusal(reply)

    async def _files(self, index: Index, query: str, number: int) -> list[Hit]:
        if self.wikimedia:  # its search engine can filter by type
            query += " filetype:video" if index == "video" else " filetype:bitmap|drawing"
        request = {"generator": "search", **self._search("gsr", query, number), "gsrnamespace": 6, "prop": "imageinfo"}
        request |= {"iiprop": "url|size|mime|mediatype|extmetadata"}
        if index == "image":
            request |= {"iiurlwidth": PICTURE_WIDTH}
        elif not self.wikimedia:  # videos must be picked out from among all its files
            request |= {"gsrlimit": 500, "gsroffset": 500 * number}
        pages = (await self._query(COMMONS if self.wikimedia else self.url, request)).get("pages", ())
        found = []
        for page in sorted(pages, key=lambda page: page["index"]):
            about = (page.get("imageinfo") or [{}])[0]
            if about.get("mediatype") in (("VIDEO",) if index == "video" else ("BITMAP", "DRAWING")):
                media = Media("video" if index == "video" else "image", about.get("thumburl") or about["url"])
                description = (about.get("extmetadata") or {}).get("ImageDescription", {}).get("value")
                found.append(Hit(about["descriptionurl"], page["title"], plain(description), media))
        return found

    @staticmethod
    def _search(prefix: str, query: str, number: int) -> dict[str, Any]:
        request = {"search": query, "what": "text", "limit": BATCH, "offset": BATCH * number}
        return {prefix + name: value for name, value in request.items()}

    async def _query(self, url: str, request: dict[str, Any]) -> dict[str, Any]:
        def read(reply: Reply) -> dict[str, Any]:
            if error := reply.json.get("error"):
                may_pass = error["code"] in ("maxlag", "ratelimited")
                raise self.failure(reply, f"{error['code']}: {error.get('info')}", may_pass)
            if reply.status != 200 or not reply.json:
                raise self.failure(reply, "is web.search_url the wiki's api.php?" if reply.status < 429 else "")
            return dict(reply.json.get("query", {}))

        common = {"action": "query", "format": "json", "formatversion": 2, "maxlag": 5}
        return await self.http.service("GET", url, read, False, params=common | request)
