"""The searcher's protocol, which is that of the published InSight-o3 checkpoint."""

import json
import re
from typing import NamedTuple

from farseek.assets.geometry import as_box
from farseek.models.text_tools import describe_tools, parse_json, write_call
from farseek.types import LATEST_PROMPT_VERSION, Box

ZOOM = "image_zoom_in_tool"
NOT_FOUND = Box(0, 0, 0, 0)

_SCHEMA = {
    "name": ZOOM,
    "description": "Crop a region of the first image and see it enlarged.",
    "parameters": {
        "type": "object",
        "properties": {
            "bbox_2d": {
                "type": "array",
                "items": {"type": "integer"},
                "minItems": 4,
                "maxItems": 4,
                "description": "[x1, y1, x2, y2]: the top-left corner, then the bottom-right one.",
            },
            "label": {"type": "string", "description": "What the region holds."},
        },
        "required": ["bbox_2d"],
    },
}
_ANSWER = "give the region's box as <answer>[x1, y1, x2, y2]</answer>, or [0, 0, 0, 0] if it is not there."
_ZOOM_FORM = "<think>...</think><tool_call>...</tool_call>"
_ANSWER_FORM = "<think>...</think><answer>...</answer>"

USER_PROMPT = "Locate {description}.\n"
INVALID_ZOOM = (
    f"Error: that is not a valid zoom. Call {ZOOM} with bbox_2d as [x1, y1, x2, y2] in the first image, where "
    "0 <= x1 < x2 <= {width} and 0 <= y1 < y2 <= {height}."
)

_TAG = re.compile(r"(</?(?:think|tool_call|answer)>)")


class Move(NamedTuple):
    """A zoom or an answer, with its box in the model's own frame."""

    zooms: bool
    box: Box


def build_system_prompt(prompt_version: int, tools_prompt: str | None = None) -> str:
    example = write_call(ZOOM, {"bbox_2d": [40, 60, 220, 180], "label": "the legend"}, prompt_version)
    return f"You are a helpful assistant.\n\n{describe_tools([_SCHEMA], tools_prompt)}\n\nFor example:\n{example}"


def build_reminder(prompt_version: int, may_zoom: bool) -> str:
    """Return the instructions that end each user turn. From version 2, a last line spells out the reply's form."""
    if may_zoom:
        reminder = f"Think in <think></think> first. Then call {ZOOM} if you need a closer look, or {_ANSWER}"
        form = f"{_ZOOM_FORM} or {_ANSWER_FORM}"
    else:
        reminder = f"You cannot zoom any more. Think in <think></think> first, then {_ANSWER}"
        form = _ANSWER_FORM
    return f"{reminder}\nReply with only {form}" if prompt_version > 1 else reminder


def read_move(reply: str) -> Move | None:
    """The strict parser, for rewards: None unless the reply is one thought and exactly one valid zoom or answer."""
    pieces = _TAG.split(reply)
    tags, texts = pieces[1::2], pieces[::2]
    if any(text.strip() for text in texts[::2]):  # text outside the tags
        return None
    match tags, parse_json(texts[3]) if len(tags) == 4 else None:
        case ["<think>", "</think>", "<answer>", "</answer>"], value if box := as_box(value):
            return Move(False, box)
        case ["<think>", "</think>", "<tool_call>", "</tool_call>"], {
            "name": name,
            "arguments": {"bbox_2d": value},
        } if name == ZOOM and (box := as_box(value)):
            return Move(True, box)
    return None


def write_move(move: Move, thought: str = "", prompt_version: int = LATEST_PROMPT_VERSION) -> str:
    box = [round(x) for x in move.box]
    action = write_call(ZOOM, {"bbox_2d": box}, prompt_version) if move.zooms else f"<answer>{json.dumps(box)}</answer>"
    return f"<think>{_TAG.sub('', thought)}</think>{action}"
