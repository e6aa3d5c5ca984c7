"""The rewards of InSight-o3 (arXiv 2512.18745), with the gates of its released code."""

from itertools import pairwise

from farseek.assets.geometry import coverage, iou, whole
from farseek.config.settings import Gates
from farseek.types import Box, Search, Stop

FORMAT_SHARE = 0.2


def reward(search: Search, quality: float, gates: Gates) -> float:
    """1[gates pass] * (0.2 + 0.8 * quality). A format error anywhere ends a search without an answer."""
    seen = [whole(search.size), *search.crops]
    repeats = any(iou(a, b) > gates.max_repeat_iou for a, b in pairwise(seen))
    if search.trajectory.stop is not Stop.ANSWERED or repeats or (gates.require_crop and not search.crops):
        return 0.0
    return FORMAT_SHARE + (1 - FORMAT_SHARE) * quality


def out_of_loop_quality(box: Box | None, truth: Box | None, gates: Gates) -> float:
    if box is None or truth is None:
        return float(box == truth)
    covered = coverage(box, truth)
    if covered <= gates.min_coverage and covered < 1:
        return 0.0
    return max(0.0, iou(box, truth) - gates.iou_floor) / (1 - gates.iou_floor)


def in_loop_quality(found: bool, helpful: bool | None, correct: bool, gates: Gates) -> float | None:
    """None when a rating is needed and missing: that is the reasoner's error, not the searcher's."""
    if not found:
        return 0.0
    if gates.require_helpful and helpful is None:
        return None
    return float((bool(helpful) or not gates.require_helpful) and (correct or not gates.require_correct))
