"""Pages through Jina Reader, which runs their scripts."""

import asyncio
import re
from typing import Any

from farseek.config.endpoint import key_in
from farseek.errors import SearchDown, SourceError
from farseek.sources.pages.reading import read_markdown
from farseek.sources.source import Page
from farseek.sources.web.http import Http, Reply

OUTAGE_STATUSES = (401, 402, 429, 503)  # a bad key, no credit, or no capacity: no page can be read


async def read_with_jina(http: Http, url: str) -> Page:
    key = key_in("JINA_API_KEY")

    def read(reply: Reply) -> dict[str, Any]:
        if reply.status != 200:
            kind = SearchDown if reply.status in OUTAGE_STATUSES else SourceError
            raise reply.refusal("Jina", key, reply.json.get("message"), kind=kind)
        data = dict(reply.json["data"])
        # When the page itself fails, the status is still 200.
        if problem := re.search(r"Target URL returned error.*|.*CAPTCHA.*", str(data.get("warning"))):
            raise SourceError(problem[0][:200])
        return data

    headers = {"Accept": "application/json", "X-Timeout": str(int(min(max(http.settings.timeout - 5, 1), 180)))}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    data = await http.service("POST", http.settings.reader_url, read, bool(key), json={"url": url}, headers=headers)
    return await asyncio.to_thread(read_markdown, str(data.get("content") or ""), url, str(data.get("title") or ""))
