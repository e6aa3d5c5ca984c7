"""The nouns that every part of farseek shares."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from farseek.errors import EndpointError

Kind = Literal["image", "audio", "video"]

# Incremented whenever the same messages would give a model other tokens. A trained model keeps its own version.
LATEST_PROMPT_VERSION = 2


class Size(NamedTuple):
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height


class Box(NamedTuple):
    """Top-left and bottom-right corners: pixels of the upright original, unless a frame is named."""

    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def area(self) -> float:
        return max(self.width, 0) * max(self.height, 0)


@dataclass(frozen=True)
class Task:
    """A question with its accepted answers, a region description with its box, or both.

    Media are absolute paths or URLs. A description without a box names something that is not there.
    """

    id: str
    question: str | None = None
    images: tuple[str, ...] = ()
    audio: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    description: str | None = None
    box: Box | None = None
    category: str | None = None
    trajectory: str | None = None  # the file of a teacher's episode
    provenance: str | None = None  # JSON: what a pipeline made it from
    checklist: tuple[str, ...] = ()  # what a thorough answer's reasoning covers
    secret: bool = False  # it came encrypted, to keep it out of training data; its text is not to be written down

    @property
    def about(self) -> dict[str, Any]:
        """The provenance as an object. In a user's own file it can be any text."""
        with suppress(ValueError, RecursionError):
            if isinstance(about := json.loads(self.provenance or "{}"), dict):
                return about
        return {"source": self.provenance}


class View(NamedTuple):
    """An image as a model sees it: an asset, resized."""

    asset: str
    size: Size


class Sound(NamedTuple):
    """Seconds `start` to `end` of a clip, as a model hears them."""

    asset: str
    start: float
    end: float


Part = str | View | Sound


class Speech(NamedTuple):
    """What is said from `start` to `end`, in seconds."""

    start: float
    end: float
    text: str


class Span(NamedTuple):
    """The tokens `start:end` of a prompt, which stand for one view."""

    view: View
    start: int
    end: int


@dataclass(frozen=True)
class Tokens:
    """The exact ids that a local model read and wrote in one turn."""

    prompt: list[int]
    spans: list[Span]
    reply: list[int]
    logprobs: list[float] = field(default_factory=list)  # the sampler's; none for a teacher's reply
    version: int = 0  # how many updates the sampling policy had taken


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so possibly invalid


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    calls: tuple[Call, ...] = ()
    call_id: str | None = None  # the call that a tool message answers
    sampled: list[int] | None = None  # a local model's ids, which later prompts repeat exactly
    echo: dict[str, Any] | None = None  # an endpoint's own message, which it wants back untouched

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def said(self) -> str:
        """The text after any thinking."""
        return self.text.rpartition("</think>")[2]


class Usage(NamedTuple):
    """Tokens, as an endpoint counted them."""

    prompt: int
    reply: int


NO_USAGE = Usage(0, 0)


def sum_usage(usages: Sequence[Usage]) -> Usage:
    return Usage(sum(usage.prompt for usage in usages), sum(usage.reply for usage in usages))


@dataclass(frozen=True)
class Turn:
    """One reply of a model."""

    message: Message
    truncated: bool = False
    tokens: Tokens | None = None
    usage: Usage | None = None
    reasoning: str = ""  # what an endpoint sent apart from the reply
    context: tuple[Message, ...] = ()  # what the model was shown, if that was not all the messages before
    time: tuple[float, float] = field(default=(0.0, 0.0), compare=False)  # of request and reply, since the epoch

    @property
    def shown(self) -> str:
        return "\n".join(filter(None, [self.reasoning, self.message.text]))

    @property
    def thought(self) -> str:
        """The reasoning, whether the server returned it separately or it precedes `</think>` in the reply."""
        inline_thought = self.message.text.rpartition("</think>")[0].replace("<think>", "")
        return "\n".join(filter(None, [self.reasoning.strip(), inline_thought.strip()]))

    @property
    def counted(self) -> Usage:
        return Usage(len(self.tokens.prompt), len(self.tokens.reply)) if self.tokens else self.usage or NO_USAGE


class Stop(StrEnum):
    """Why an episode ended."""

    ANSWERED = "answered"
    MALFORMED = "malformed"
    TRUNCATED = "truncated"
    OUT_OF_TURNS = "out_of_turns"
    CONTEXT_FULL = "context_full"
    INTERRUPTED = "interrupted"


_SEARCH_FAILURES = {
    Stop.MALFORMED: "its reply has no usable box",
    Stop.TRUNCATED: "its reply reached sampling.max_new_tokens",
    Stop.OUT_OF_TURNS: "it was still zooming at searcher.max_turns",
    Stop.CONTEXT_FULL: "the prompt filled the context; lower searcher.max_pixels or raise sampling.context",
    Stop.INTERRUPTED: "the search was interrupted",
}


@dataclass(frozen=True)
class Trajectory:
    """All that happened in one episode. It holds asset ids, never pixels."""

    messages: list[Message]
    turns: list[Turn]
    stop: Stop
    tools: tuple[dict[str, Any], ...] = ()  # the schemas of the functions on offer

    @property
    def usage(self) -> Usage:
        return sum_usage([turn.counted for turn in self.turns])


class Said(NamedTuple):
    """A message of a conversation with the reasoner."""

    role: Literal["system", "user", "assistant"]
    text: str
    media: tuple[str, ...] = ()  # asset ids


class Mark(NamedTuple):
    """A box to draw on an image."""

    kind: Literal["zoom", "answer"]
    image: str
    box: Box


@dataclass(frozen=True)
class Step:
    """A reply or a tool's result, as it is shown to whoever watches an episode."""

    name: str  # `model`, `searcher`, or a tool's
    text: str
    calls: tuple[Call, ...] = ()
    images: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()
    sources: tuple[str, ...] = ()
    time: float = field(default_factory=time.time, compare=False)


Watch = Callable[[Step], None]


def unwatched(_step: Step) -> None:
    pass


@dataclass(frozen=True)
class Search:
    """A searcher's episode. If `box` is None, `failure` tells "not found" from a search that gave no valid answer."""

    image: str
    size: Size
    description: str
    box: Box | None
    crops: list[Box]
    trajectory: Trajectory
    model: str | None = None
    # A tiled search keeps only the trajectory that decided its result. These count all its other looks.
    other_usage: Usage = NO_USAGE
    other_turn_count: int = 0

    @property
    def usage(self) -> Usage:
        """Tokens over all looks."""
        return sum_usage([self.trajectory.usage, self.other_usage])

    @property
    def turn_count(self) -> int:
        """Turns over all looks."""
        return len(self.trajectory.turns) + self.other_turn_count

    @property
    def failure(self) -> str | None:
        """None if the searcher answered, with a box or "not found"; otherwise a message with the stop reason."""
        stop = self.trajectory.stop
        if stop is Stop.ANSWERED:
            return None
        return f"the searcher gave no valid answer ({stop}): {_SEARCH_FAILURES[stop]}"

    def summary(self) -> dict[str, Any]:
        """What a caller of `locate` is told. After a failure `found` is None, and `error` gives the reason."""
        box = list(self.box) if self.box else None
        summary = {"found": box is not None, "box": box, "image_id": self.image, "stop": self.trajectory.stop}
        return summary | {"found": None, "error": self.failure} if self.failure else summary


@dataclass
class Look:
    """One `zoom_in` of a reasoner."""

    crop: str | None  # None if the region was not found
    search: Search | None = None  # set when the region was a description
    helpful: bool | None = None  # the reasoner's rating, in training


@dataclass(frozen=True)
class Evidence:
    """Something that an answer may rest on."""

    source: str  # a URL or a path; the id of one of the question's own media
    page: str | None = None  # where a picture or clip was shown
    asset: str | None = None
    box: Box | None = None  # in pixels of `asset`
    crop: str | None = None  # the id of that box
    start: float | None = None  # seconds into a clip
    end: float | None = None
    opened: bool = True  # or only listed by a search
    cited: bool = False  # the final reply names it


@dataclass(frozen=True)
class Inquiry:
    """A reasoner's episode."""

    answer: str | None
    looks: list[Look]
    trajectory: Trajectory
    evidence: list[Evidence]
    outage: str | None = None  # of a tool that never worked, so that the answer says little about the reasoner

    def raise_for_outage(self) -> None:
        if self.outage:
            raise EndpointError(self.outage)

    def summary(self) -> dict[str, Any]:
        return {"answer": self.answer, "turns": len(self.trajectory.turns), "stop": self.trajectory.stop}
