"""Scores of a searcher."""

from farseek.assets.geometry import iou
from farseek.types import Box, Search


def box_score(box: Box | None, truth: Box | None) -> float:
    """IoU; where there is nothing to find, 1 for finding nothing."""
    return iou(box, truth) if box and truth else float(box is None and truth is None)


def search_score(search: Search, truth: Box | None) -> float:
    """A search that gave no valid answer did not say "not found", and scores 0."""
    return 0.0 if search.failure else box_score(search.box, truth)
