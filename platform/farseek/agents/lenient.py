"""The lenient parser of a searcher's replies, for `locate`, serving and evaluation. Rewards use the strict one."""

import re

from farseek.agents.protocol import NOT_FOUND, ZOOM, Move, read_move
from farseek.assets.geometry import as_box
from farseek.types import Box

_NUMBER = r"\s*(-?\d{1,9}(?:\.\d+)?)\s*"
_FOUR_NUMBERS = ",".join([_NUMBER] * 4)
_BOX = rf"[\[(]{_FOUR_NUMBERS}[\])]"
_NATIVE_BOX = re.compile(rf"""bbox_2d["']?\s*[:=]\s*{_BOX}""")
_CODE_FENCE = re.compile(r"```(?:json)?")


def read_move_leniently(reply: str) -> Move | None:
    """Return the first of these that the text outside the thought holds, or None.

    1. The box in the last answer tag.
    2. The first zoom. Its box is NOT_FOUND, which is no valid crop, if the call cannot be read.
    3. Without an answer tag, the first `bbox_2d`, which is how Qwen answers a grounding request without tools.
    4. A box, or an empty list, that is the whole text.
    """
    if move := read_move(reply):
        return move
    text = reply.rpartition("</think>")[2]
    answer = text.rpartition("<answer>")[2].partition("</answer>")[0] if "<answer>" in text else ""
    if box := _read_answer(answer):
        return Move(False, box)
    if "<tool_call>" in text:
        call = text.partition("<tool_call>")[2].partition("</tool_call>")[0]
        return Move(True, (ZOOM in call and _to_box(_NATIVE_BOX.search(call))) or NOT_FOUND)
    if answer.strip():  # such as "not visible": a box elsewhere in the text is a rejected candidate
        return None
    untagged = text.partition("<think>")[0]  # an untagged box in an unclosed thought is not an answer
    if box := _to_box(_NATIVE_BOX.search(untagged)):
        return Move(ZOOM in untagged, box)
    box = _read_bare_box(untagged)
    return Move(False, box) if box else None


def _read_answer(content: str) -> Box | None:
    return _read_bare_box(content) or _to_box(re.search(_BOX, content))


def _read_bare_box(text: str) -> Box | None:
    bare = _CODE_FENCE.sub("", text).strip()
    if bare == "[]":
        return NOT_FOUND
    return _to_box(re.fullmatch(_FOUR_NUMBERS, bare.strip("[]().")))


def _to_box(match: re.Match[str] | None) -> Box | None:
    return as_box([float(number) for number in match.groups()]) if match else None
