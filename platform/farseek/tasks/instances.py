"""Positions in words that distinguish the instances of one class in an image."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Sequence
from enum import Enum
from itertools import pairwise

from farseek.assets.geometry import iou
from farseek.types import Box

DUPLICATE_IOU = 0.9
ROW_TOLERANCE = 0.5  # of the shortest box's height, between the top edges in one row
MIN_CENTER_DISTANCE = 0.1  # of the narrower box's width, between neighbors in a row


class Unusable(Enum):
    """Why an instance gets no task. The values are messages for the user."""

    DUPLICATE = "skipped boxes that repeat an earlier box of the same class"
    AMBIGUOUS = "skipped boxes of one class that share a position, so that no description distinguishes them"


def describe_positions(keys: Sequence[Hashable], boxes: Sequence[Box]) -> list[str | Unusable]:
    """For each box, a suffix such as " (2nd from the top)" that no other box with an equal key gets.

    The suffix is empty for a key that occurs once. A key identifies the image and the class.
    """
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    suffixes: dict[int, str | Unusable] = {}
    for indices in indices_by_key.values():
        suffixes.update(zip(indices, _describe_class([boxes[index] for index in indices]), strict=True))
    return [suffixes[index] for index in range(len(boxes))]


def format_ordinal(number: int) -> str:
    if number % 100 in (11, 12, 13):
        return f"{number}th"
    return f"{number}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th') }"


def _describe_class(boxes: Sequence[Box]) -> list[str | Unusable]:
    rows = _group_into_rows(_remove_duplicates(boxes))
    # Once any row holds several boxes, "3rd from the top" could count either boxes or rows.
    row_unit = " row" if any(len(row) > 1 for row in rows) else ""
    suffixes: dict[Box, str | Unusable] = {}
    for row_number, row in enumerate(rows, 1):
        for column_number, box in enumerate(row, 1):
            suffixes[box] = _format_suffix(row_number, column_number, rows, row_unit)
        for left, right in pairwise(row):
            if _get_center_x(right) - _get_center_x(left) < MIN_CENTER_DISTANCE * min(left.width, right.width):
                suffixes[left] = suffixes[right] = Unusable.AMBIGUOUS
    return [suffixes.pop(box, Unusable.DUPLICATE) for box in boxes]


def _remove_duplicates(boxes: Sequence[Box]) -> list[Box]:
    """Keep the first of boxes that reach DUPLICATE_IOU, which only those with a similar `x1 + y1` can."""
    distinct: list[Box] = []  # sorted by _get_corner_sum
    for box in boxes:
        max_offset = (1 / DUPLICATE_IOU - 1) * (box.width + box.height) + 1
        start = bisect_left(distinct, _get_corner_sum(box) - max_offset, key=_get_corner_sum)
        end = bisect_left(distinct, _get_corner_sum(box) + max_offset, key=_get_corner_sum)
        if all(iou(box, other) < DUPLICATE_IOU for other in distinct[start:end]):
            insort(distinct, box, key=_get_corner_sum)
    return distinct


def _get_corner_sum(box: Box) -> float:
    return box.x1 + box.y1


def _group_into_rows(boxes: Sequence[Box]) -> list[list[Box]]:
    """Rows from top to bottom, each from left to right.

    A group is split at the widest gap between its top edges until they are level, so that the clearest gaps
    separate the rows.
    """
    rows = []
    pending_groups = [sorted(boxes, key=lambda box: box.y1)]
    while pending_groups:
        group = pending_groups.pop()
        if group[-1].y1 - group[0].y1 <= ROW_TOLERANCE * min(box.height for box in group):
            rows.append(sorted(group, key=_get_center_x))
            continue
        gaps = [lower.y1 - upper.y1 for upper, lower in pairwise(group)]
        split_index = gaps.index(max(gaps)) + 1
        pending_groups += [group[split_index:], group[:split_index]]
    return rows


def _format_suffix(row_number: int, column_number: int, rows: Sequence[Sequence[Box]], row_unit: str) -> str:
    parts = []
    if len(rows) > 1:
        parts.append(f"{format_ordinal(row_number)}{row_unit} from the top")
    if len(rows[row_number - 1]) > 1:
        parts.append(f"{format_ordinal(column_number)} from the left")
    return f" ({', '.join(parts)})" if parts else ""


def _get_center_x(box: Box) -> float:
    return (box.x1 + box.x2) / 2
