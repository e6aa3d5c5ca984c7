"""Settings of the pipelines that make tasks."""

from typing import Literal

from pydantic import Field

from farseek.config.section import Count, Section, Share

PIPELINES = ("collage", "regions", "questions", "multihop", "audio", "trajectories")
AudioSetting = Literal["single", "multi", "image", "trace"]


class PosterSettings(Section):
    train: Count = 100
    """Posters to train on."""
    dev: Count = 3
    """Posters to choose between models on."""
    test: Count = 5
    """Posters to score on."""
    questions: Share = 0.3
    """The share of training posters that also carry a question."""


class CollageSettings(Section):
    min_pixels: int = Field(3_000_000, ge=500_000, le=100_000_000)
    """The smallest canvas."""
    max_pixels: int = Field(12_000_000, ge=500_000, le=100_000_000)
    """The largest canvas."""
    target_share: float = Field(0.0002, gt=0, le=1)
    """A picture shrinks until its box covers this share of the canvas, or its short side is 224 pixels."""
    max_box_share: Share = 1.0
    """Tasks whose box covers more of their own image are dropped. The paper has 0.04."""
    copies: Count = 1
    """Collages for each task."""
    panels: int = Field(0, ge=0)
    """How many other panels of a collage also become regions, each described by its label."""
    check_source: bool = False
    """Keep only questions that every solver answers on the original picture."""
    tries: int = Field(3, ge=0)
    """A question that a solver answers on the collage in any of this many tries is dropped."""


class RegionSettings(Section):
    detector: str = "builtin"
    """`builtin`, `none` for text alone, or a transformers object detector: a hub name or a folder."""
    threshold: Share = 0.3
    """The least confidence of a detection."""
    coco: str | None = None
    """A COCO annotation file, whose boxes take the detector's place."""
    labels: int = Field(20, ge=0)
    """The most lines of text that become tasks of their own, for each image or tile."""
    absent: float = Field(0.1, ge=0, le=1)
    """How many "not found" tasks there are for each task with a box."""


class QuestionSettings(Section):
    min_regions: int = Field(8, ge=2)
    """Images with fewer detected regions are dropped."""
    per_image: Count = 5
    """Questions to ask the writer for."""
    none_share: Share = 0.072
    """How often the right option is F, "None of the above"."""


class MultihopSettings(Section):
    hops: Count = 3
    """Edges from the page that a question names to the page with its picture."""
    per_page: Count = 1
    """Questions to try for each page, each on another picture."""


class AudioSettings(Section):
    clips: str | None = None
    """A folder of sounds, or a table of them with `file`, and if known, `label` and `kind`."""
    settings: list[AudioSetting] = Field(["single", "multi", "image", "trace"], min_length=1)
    """The retrieval settings to make tasks for."""
    text_hops: Count = 5
    """Edges in the path of a `single` or `multi` task."""
    image_hops: Count = 3
    """Edges in the path of an `image` task."""
    news: str | None = None
    """A library of news, or `web`. Each text path is then tied to a recent story."""
    news_days: Count = 180
    """How old a story may be."""


class TrajectorySettings(Section):
    mix: list[str] = Field(default_factory=list)
    """Further task files or hub datasets, such as FVQA, taught beside `tasks`."""
    max_turns: Count = 40
    """The teacher must answer correctly within this many turns."""
    tries: Count = 1
    """Episodes for each question, until one is correct."""
