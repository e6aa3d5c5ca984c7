"""Settings of the live web."""

from typing import Literal

from pydantic import Field, field_validator

from farseek.config.section import Count, Section, Url


class WebSettings(Section):
    search: Literal["serper", "serpapi", "searxng", "mediawiki", "none"] | None = None
    """The search provider; `none` only opens pages. Unset, and with no library, a search key that is set decides."""
    search_url: Url | None = None
    """The provider's address: needed for SearXNG, and a wiki's `api.php` if it is not English Wikipedia."""
    reader: Literal["direct", "jina"] = "direct"
    """What fetches pages and extracts their text."""
    reader_url: Url = "https://r.jina.ai"
    """Jina's address. It gets `JINA_API_KEY`, if that is set."""
    contact: str | None = Field(None, pattern=r"^[ -~]+$")
    """An email address or site for the User-Agent. Wikimedia requires one."""
    hosts: list[str] = Field(default_factory=list)
    """Private or loopback hosts that tools may reach all the same, each as `host` or `host:port`."""
    proxy: Url | None = None
    """An HTTP proxy for all requests. Proxy variables in the environment are not read."""
    upload_images: bool = False
    """Let `visual_search` send your own images, and crops, to the provider."""
    video_sites: list[str] = Field(["youtube", "vimeo", "dailymotion", "bilibili", "archive.org"])
    """The yt-dlp extractors that may run. They make their own connections, outside the address check."""
    per_second: float = Field(3, gt=0)
    """Requests to one host from one process. Serper, SerpApi and Jina get five times as many."""
    timeout: float = Field(60, gt=0)
    """Seconds for one request, to its last byte. A video has ten times as long."""
    megabytes: float = Field(50, gt=0)
    """The largest page or picture. A clip may be ten times as large."""
    attempts: Count = 4
    """Tries for a request that fails in a way that may pass."""
    cache_hours: float = Field(24, ge=0)
    """How long searches and pages are reused, by all processes that share farseek's home."""
    record: str | None = None
    """A folder that keeps every reply for good, and answers repeated requests."""
    replay: str | None = None
    """A recording to answer from, with no network."""
    retry_failed: bool = False
    """While recording, try again the requests that are on record as failures."""

    @property
    def is_enabled(self) -> bool:
        """Whether a setting asks for the web. The others, such as `hosts`, only configure it."""
        return bool(self.search or self.reader != "direct" or self.record or self.replay)

    @field_validator("hosts", "video_sites", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [item.strip() for item in value.split(",")] if isinstance(value, str) else value
