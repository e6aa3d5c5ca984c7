"""Joining the scores of several searches."""

from collections import defaultdict
from collections.abc import Sequence


def fuse(weighted: Sequence[tuple[float, dict[int, float]]]) -> list[int]:
    """Best first, by a weighted sum of scores that each run from their search's last hit (0) to its first (1).

    Unlike fusing ranks, this keeps the lead of a hit that one search is sure of.
    """
    totals: defaultdict[int, float] = defaultdict(float)
    for weight, scores in weighted:
        # A search with few hits has ranked everything else at 0.
        low, high = min(scores.values()) if len(scores) >= 20 else 0.0, max(scores.values(), default=0.0)
        for number, score in scores.items():
            totals[number] += weight * (score - low) / max(high - low, 1e-6)
    return sorted(totals, key=lambda number: (-totals[number], number))
