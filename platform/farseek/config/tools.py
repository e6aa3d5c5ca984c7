"""Settings of the reasoner's tools."""

from collections.abc import Collection
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from farseek.config.section import Count, Imported, Section
from farseek.errors import InputError

ToolName = Literal[
    "text_search",
    "image_search",
    "visual_search",
    "video_search",
    "scrape_website",
    "fetch_image",
    "zoom_in",
    "watch_video",
    "listen",
]


class ToolSettings(Section):
    extra: list[Imported] = Field(default_factory=list)
    """[Your own](extending.md) tools."""
    only: list[str] | None = None
    """Offer no other tools than these; `[]` for none."""
    budgets: dict[str, Annotated[int, Field(ge=0)]] = Field(default_factory=dict)
    """The most calls of a tool in one episode, as in `tools.budgets.watch_video=3`. 0 takes the tool away."""
    results: Count = 5
    """Hits for each search."""
    page_chars: int = Field(8000, ge=100)
    """How much of a page or a transcript one call returns."""
    sparse_frames: Count = 16
    """The most frames over a whole video."""
    dense_frames: Count = 32
    """The most frames over a chosen span."""
    frame_pixels: int = Field(512 * 512, ge=1024)
    """The largest area at which those frames are shown. `fetch_image` shows one in full."""
    listen_seconds: float = Field(120, gt=0)
    """The most sound that one call, or one clip of a question, gives."""
    speech_model: str = "openai/whisper-base"
    """The Whisper model that writes transcripts."""
    reranker: str | None = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """A cross-encoder that reorders a library's best passages; `null` for faster searches."""

    @model_validator(mode="after")
    def _check_builtin_names(self) -> Self:
        """The names of `extra` tools are known only once they are imported; `Kit` then calls `check_names`."""
        if not self.extra and (problem := self._find_unknown_name(get_args(ToolName))):
            raise ValueError(problem)
        return self

    def check_names(self, tool_names: Collection[str]) -> None:
        """Raise InputError if `budgets` or `only` has a name that is not in `tool_names`."""
        if problem := self._find_unknown_name(tool_names):
            raise InputError(problem)

    def _find_unknown_name(self, tool_names: Collection[str]) -> str | None:
        for key, names in ("budgets.", self.budgets), ("only=", self.only or ()):
            if unknown := sorted({*names} - {*tool_names}):
                return f"tools.{key}{unknown[0]} names no tool; they are {', '.join(tool_names)}"
        return None
