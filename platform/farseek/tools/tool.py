"""What a tool is, and how a call of one is checked and run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from farseek.errors import InputError, ModelError, SearchDown, SourceError
from farseek.types import Evidence, Look, Sound

if TYPE_CHECKING:
    from farseek.tools.seen import Seen

MAX_TEXT = 2000  # characters in one argument

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    text: str
    images: tuple[str, ...] = ()  # asset ids, shown after the text
    shown_as: str | None = None  # the id that the model knows a fetched picture by
    max_pixels: int | None = None  # for the images, if less than the reasoner's own
    sound: Sound | None = None
    remains: str = ""  # what stays in the context once the result is dropped: ids, captions and URLs
    sources: tuple[str, ...] = ()  # URLs or paths, best first
    evidence: tuple[Evidence, ...] = ()
    look: Look | None = None
    error: str | None = None
    outage: bool = False  # the error is the service's, whatever was asked


class Tool(ABC):
    schema: dict[str, Any]

    def __init__(self, seen: Seen) -> None:
        self.seen = seen

    @abstractmethod
    async def __call__(self, arguments: dict[str, Any]) -> Result:
        """Raises InputError or SourceError, with a message that the model can act on."""


def schema(name: str, description: str, required: list[str], /, **properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": parameters}


def field(kind: str, description: str) -> dict[str, Any]:
    return {"type": kind, "description": description}


def failed(why: str, outage: bool = False) -> Result:
    return Result(f"Error: {why[:500].rstrip('.')}.", error=why[:500], outage=outage)


async def call_tool(tools: Mapping[str, Tool], name: str, arguments: object) -> Result:
    if name not in tools or not isinstance(arguments, dict):
        return failed(f"call one of [{', '.join(tools)}] with a JSON object of arguments")
    try:
        return await tools[name](arguments)
    except (InputError, SourceError) as error:
        return failed(str(error), isinstance(error, SearchDown))
    except ModelError as error:
        log.warning("%s failed: %s", name, error)
        return failed(f"the model behind this call is unavailable, so try another way ({error})", outage=True)


def text_of(arguments: dict[str, Any], name: str) -> str:
    value = arguments.get(name)
    if type(value) not in (str, int, float) or not (text := str(value).strip()):
        raise InputError(f"give `{name}` as text")
    if len(text) > MAX_TEXT or "\0" in text:
        raise InputError(f"`{name}` must be plain text of at most {MAX_TEXT:,} characters")
    return text.encode(errors="replace").decode()  # JSON can carry half a surrogate pair


def count_of(arguments: dict[str, Any], name: str) -> int | None:
    """Models also write 2 as "2" and as 2.0."""
    if arguments.get(name) in (None, ""):
        return None
    text = str(arguments[name]).removesuffix(".0")
    if not (text.isdecimal() and len(text) < 6 and int(text)):
        raise InputError(f"`{name}` must be a whole number from 1")
    return int(text)


def clipped(text: str, limit: int) -> str:
    """On one line, and no longer than `limit`."""
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"
