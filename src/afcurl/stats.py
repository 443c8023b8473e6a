"""Uncertainty of a measured rate."""

from math import sqrt
from statistics import NormalDist


def wilson_interval(rate: float, count: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate seen over `count` independent problems."""
    z = NormalDist().inv_cdf(0.975)
    shrink = 1 + z * z / count
    centre = (rate + z * z / (2 * count)) / shrink
    reach = z * sqrt(rate * (1 - rate) / count + (z / (2 * count)) ** 2) / shrink
    # Rounding must not push an end past the rate, or past 0 or 1.
    return max(0.0, min(rate, centre - reach)), min(1.0, max(rate, centre + reach))
