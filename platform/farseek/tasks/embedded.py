"""Images that a row holds itself, as bytes, base64 text or a data URL."""

import base64
import re

from farseek.assets.media import data_url_bytes
from farseek.assets.store import open_store
from farseek.errors import InputError

# The base64 of the signatures of JPEG, PNG, GIF, WebP, TIFF (two byte orders), BMP and AVIF or HEIF. No path is
# this long without a dot.
_BASE64_IMAGE = re.compile(r"(/9j/|iVBORw0K|R0lGOD|UklGR|SUkqA|TU0AK|Qk|AAAA..Z0eX)[A-Za-z0-9+/=\s]{40}[^.]*")


def is_embedded_image(item: object) -> bool:
    content = item.get("bytes") if isinstance(item, dict) else item
    if isinstance(content, str):
        return content.startswith("data:image/") or bool(_BASE64_IMAGE.fullmatch(content))
    return isinstance(content, bytes)


def store_embedded_image(item: object) -> str:
    """Copy an image that satisfies `is_embedded_image` to the asset store, and return its path there."""
    content = item["bytes"] if isinstance(item, dict) else item
    if isinstance(content, str):
        try:
            content = data_url_bytes(content) if content.startswith("data:") else base64.b64decode(content)
        except ValueError:
            raise InputError("the embedded image is not valid base64") from None
    assert isinstance(content, bytes)
    store = open_store()
    return str(store.path(store.add(content, "the embedded image", cache_pixels=False)))
