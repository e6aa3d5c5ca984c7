"""95% intervals. Scores in one cluster, such as a task's trials or the tasks of one image, are not independent."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence

Z = statistics.NormalDist().inv_cdf(0.975)


def mean_interval(
    values: Sequence[float], clusters: Sequence[Hashable], signed: bool = False
) -> tuple[float, float] | None:
    """Student's, with a cluster-robust standard error, for scores or their differences. One cluster gives none."""
    from scipy.special import stdtrit

    variance, count = _variance_of_mean(values, clusters)
    if count < 2:
        return None
    mean, reach = statistics.fmean(values), float(stdtrit(count - 1, 0.975)) * math.sqrt(variance)
    if variance < 1e-24:  # no spread in a sample is no certainty: the rule of three
        reach = 3 / count
    return max(mean - reach, -1.0 if signed else 0.0), min(mean + reach, 1.0)


def share_interval(hits: Sequence[bool], clusters: Sequence[Hashable]) -> tuple[float, float]:
    """Wilson's, for as many independent tasks as would vary as much."""
    variance, count = _variance_of_mean(hits, clusters)
    share = statistics.fmean(hits)
    n = count if count == len(hits) or variance < 1e-12 else min(max(share * (1 - share) / variance, count), len(hits))
    centre, reach = share + Z**2 / (2 * n), Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2))
    return max((centre - reach) / (1 + Z**2 / n), 0.0), min((centre + reach) / (1 + Z**2 / n), 1.0)


def _variance_of_mean(values: Sequence[float], clusters: Sequence[Hashable]) -> tuple[float, int]:
    mean, residuals = statistics.fmean(values), defaultdict[Hashable, float](float)
    for value, cluster in zip(values, clusters, strict=True):
        residuals[cluster] += value - mean
    count = len(residuals)
    return count / max(count - 1, 1) * math.fsum(r**2 for r in residuals.values()) / len(values) ** 2, count
