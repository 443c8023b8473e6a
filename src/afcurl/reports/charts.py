"""The geometry of the page's charts. page.html draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from statistics import fmean
from typing import NamedTuple

Points = Sequence[tuple[float, float]]

_MOST_POINTS = 120


class Series(NamedTuple):
    name: str
    style: str  # its CSS class
    points: Points
    dotted: bool = False  # each point is a measurement of its own


class Phase(NamedTuple):
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class LineChart:
    left, right, top, bottom = 42, 326, 26, 160  # in a picture of 340 by 196, which a phone shows unscaled

    title: str
    x_name: str
    series: Sequence[Series]
    is_rate: bool = False
    phases: Sequence[Phase] = ()

    def x_ticks(self) -> list[float]:
        ends = [*(x for one in self.series for x, _ in one.points), *(phase.end for phase in self.phases)]
        return _ticks(0, max(ends), whole=True)

    def y_ticks(self) -> list[float]:
        values = [y for one in self.series for _, y in one.points]
        return _ticks(min(0, *values), max(0.04 if self.is_rate else 0, *values))

    def y_label(self, value: float) -> str:
        return f"{100 * value:g}%" if self.is_rate else f"{value:g}"

    def xs(self, values: Sequence[float]) -> list[float]:
        return _scaled(values, self.x_ticks(), self.left, self.right)

    def ys(self, values: Sequence[float]) -> list[float]:
        return _scaled(values, self.y_ticks(), self.bottom, self.top)

    def placed(self, points: Points) -> Points:
        return list(zip(self.xs([x for x, _ in points]), self.ys([y for _, y in points]), strict=True))


def smoothed(points: Points, window: int) -> Points:
    """Centred moving means, and no more of them than a chart can show."""
    stride, reach = ceil(len(points) / _MOST_POINTS), window // 2
    places = sorted({*range(0, len(points), stride), len(points) - 1})
    return [(points[n][0], fmean(y for _, y in points[max(0, n - reach) : n + reach + 1])) for n in places]


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """Round values that span the range in at most five steps."""
    rough = (high - low or 1) / 5
    unit = 10.0 ** floor(log10(rough))
    step = max(next(size * unit for size in (1, 2, 5, 10) if size * unit >= rough * 0.999), whole)
    first = floor(low / step)
    return [round(n * step, 10) for n in range(first, max(first + 1, ceil(high / step - 1e-9)) + 1)]


def _scaled(values: Sequence[float], ticks: Sequence[float], start: int, end: int) -> list[float]:
    return [round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1) for value in values]
