"""Uncertainty of measured rates. Intervals are 95%, and count problems: attempts at one are not independent."""

from collections import Counter
from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson_interval(rate: float, count: float) -> tuple[float, float]:
    """The Wilson score interval of a rate seen over `count` independent problems."""
    shrink = 1 + _Z * _Z / count
    centre = (rate + _Z * _Z / (2 * count)) / shrink
    reach = _Z * sqrt(rate * (1 - rate) / count + (_Z / (2 * count)) ** 2) / shrink
    # Rounding must not push an end past the rate, or past 0 or 1.
    return max(0.0, min(rate, centre - reach)), min(1.0, max(rate, centre + reach))


def paired_difference(
    after: Sequence[float], before: Sequence[float], k: int = 1, weights: Sequence[float] = ()
) -> Estimate:
    """Of two rates on the same problems, each given as the share of its `k` attempts at every problem.

    Bonett and Price's interval: one problem won and one lost are added, so that it never has no width.
    `weights` are those of `balancing`.
    """
    differences = [new - old for new, old in zip(after, before, strict=True)]
    weighted = list(zip(weights or [1.0] * len(differences), differences, strict=True))
    count, value = sum(w for w, _ in weighted) + 2, fmean(differences, weights or None)
    centre = sum(w * d for w, d in weighted) / count
    reach = _Z * sqrt(((sum(w * d * d for w, d in weighted) + 2 / k) / count - centre**2) / count)
    return Estimate(value, max(-1.0, min(value, centre - reach)), min(1.0, max(value, centre + reach)))


def paired_change(after: Sequence[float], before: Sequence[float]) -> Estimate:
    """Of two scores on any scale. The problem won and the one lost are as large as the largest change seen."""
    changes = [new - old for new, old in zip(after, before, strict=True)]
    scale = max(map(abs, changes))
    shrunk = [change / (scale or 1.0) for change in changes]
    return Estimate(*(scale * end for end in paired_difference(shrunk, [0.0] * len(shrunk))))


def balancing(golds: Sequence[str]) -> list[float]:
    """A weight for each problem that makes every label count alike. They add up to Kish's effective sample size."""
    counts = Counter(golds)
    effective = len(counts) ** 2 / sum(1 / count for count in counts.values())
    return [effective / (len(counts) * counts[gold]) for gold in golds]


def balanced_rate(rates: Sequence[float], golds: Sequence[str]) -> Estimate:
    """The mean over labels. Its interval is Wilson's, widened where the rare labels are also the uncertain ones."""
    weights, counts, right = balancing(golds), Counter(golds), dict.fromkeys(golds, 0.0)
    for gold, rate in zip(golds, rates, strict=True):
        right[gold] += rate
    value, size = min(1.0, fmean(rates, weights)), sum(weights)
    spreads = (right[gold] / count * (1 - right[gold] / count) / count for gold, count in counts.items())
    if (variance := sum(spreads) / len(counts) ** 2) > 0:
        size = min(size, value * (1 - value) / variance)
    return Estimate(value, *wilson_interval(value, size))


def pass_at(k: int, right: int, attempts: int) -> float:
    """The unbiased estimate of the chance that one of `k` attempts is right."""
    return 1 - comb(attempts - right, k) / comb(attempts, k)
