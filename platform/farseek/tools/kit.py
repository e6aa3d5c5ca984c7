"""What the tools of all episodes share, and which tools an episode gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from farseek.assets.store import kind_of
from farseek.config.tools import ToolName, ToolSettings
from farseek.errors import InputError
from farseek.plugins import imported
from farseek.sources.source import Index, Source
from farseek.tools.clips import Ears, Listen, WatchVideo
from farseek.tools.fetch import FetchImage
from farseek.tools.scrape import Scrape, Summarise
from farseek.tools.search import VisualSearch, WordSearch
from farseek.tools.seen import Seen
from farseek.tools.tool import Tool
from farseek.tools.zoom import Locate, ZoomIn

WORD_INDEXES: tuple[Index, ...] = ("text", "image", "video")
WEB_IMAGE_TOOLS = {"image_search", "scrape_website"}  # their results name images by URL


def _own_tool(name: str, seen: Seen) -> Tool:
    tool: Tool = imported(name, Tool)(seen)
    if "name" not in getattr(tool, "schema", {}):
        raise InputError(f"{name} needs a `schema`, with the tool's name")
    return tool


@dataclass(frozen=True)
class Kit:
    settings: ToolSettings = field(default_factory=ToolSettings)
    sources: Sequence[Source] = ()
    summarise: Summarise | None = None
    ears: Ears | None = None  # None for a reasoner that hears

    def with_only(self, tools: Sequence[str]) -> Kit:
        return replace(self, settings=self.settings.model_copy(update={"only": list(tools)}))

    def every_tool(
        self, seen: Seen, question: str = "", locate: Locate | None = None, boxes: bool = True
    ) -> dict[str, Tool]:
        first_image = next((given for given in seen.items if kind_of(given) == "image"), None)
        tools = [
            *(WordSearch(index, seen, self.settings.results) for index in WORD_INDEXES),
            VisualSearch(seen, self.settings.results),
            Scrape(seen, self.settings.page_chars, question, self.summarise),
            FetchImage(seen),
            ZoomIn(seen, first_image, locate, boxes),
            WatchVideo(seen, self.settings),
            Listen(seen, self.settings, self.ears),
        ]
        tools += [_own_tool(name, seen) for name in self.settings.extra]
        by_name = {tool.schema["name"]: tool for tool in tools}
        self.settings.check_names(by_name)
        return by_name

    def tools(self, seen: Seen, question: str, locate: Locate | None, boxes: bool) -> dict[str, Tool]:
        """Those that have something to work on: a source, or the question's own media in `seen`."""
        given = {kind_of(asset) for asset in seen.items} | ({"image"} if seen.any_id else set())
        useful = {f"{index}_search" for source in self.sources for index in source.indexes}
        useful |= {"zoom_in"} if "image" in given else set()
        useful |= {"listen"} if "audio" in given else set()
        useful |= {"watch_video", "listen", "fetch_image", "zoom_in"} if "video" in given or self.sources else set()
        useful |= {"scrape_website"} if self.sources else set()
        idle = {*get_args(ToolName)} - useful | {name for name, budget in self.settings.budgets.items() if not budget}
        every, only = self.every_tool(seen, question, locate, boxes).items(), self.settings.only
        offered = {name: tool for name, tool in every if name not in idle and (only is None or name in only)}
        if not (seen.any_id or WEB_IMAGE_TOOLS & offered.keys() or self._accepts_local_images()):
            offered.pop("visual_search", None)  # it would refuse every image that the episode can have
        return offered

    def _accepts_local_images(self) -> bool:
        return any("visual" in source.indexes and source.accepts_local_images for source in self.sources)
