"""Settings of the server."""

from typing import Annotated

from pydantic import Field

from farseek.config.section import Count, Section, Variable

Origin = Annotated[str, Field(pattern=r"^https?://[^/@\s]+$")]


class ServeSettings(Section):
    api_key_env: Variable = "FARSEEK_API_KEY"
    """The variable that holds the key that clients must send. Any address but loopback needs one."""
    origins: list[Origin] = Field(default_factory=list)
    """Other sites whose pages may call the server, such as `https://maps.example.org`."""
    fetch_urls: bool = True
    """A request may give an image by its public address. Private ones need `web.hosts`."""
    megabytes: float = Field(256, gt=0)
    """The largest request body. All bodies in progress may hold four times as much."""
    max_pixels: int = Field(1_000_000_000, ge=1, le=1_000_000_000)
    """The largest image."""
    max_descriptions: Count = 64
    """The most descriptions in one request."""
    max_messages: Count = 200
    """The most messages in one conversation."""
    max_media: Count = 64
    """The most images and clips in one conversation."""
    queue: Count = 256
    """The most requests in progress at each front."""
    timeout: float = Field(1800, gt=0)
    """Seconds for one search or answer."""
    min_replicas: Count = 1
    """The fewest copies of each model."""
    max_replicas: Count | None = None
    """The most copies of each model. Unset, as many as the GPUs hold, or one for each machine."""
    max_fronts: Count = 4
    """The most copies of the HTTP front."""
    poll_seconds: float = Field(30, gt=0)
    """How often a model given by an alias is checked for a new version."""
    traces: bool = False
    """Send each search and answer to MLflow as a trace."""
