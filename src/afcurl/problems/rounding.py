"""How many decimals of a table's numbers go into the question. Each costs a token, but one that decides stays."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import floor, log10
from statistics import quantiles

from afcurl.core.numbers import as_number, mostly_numbers

_MOST_PLACES = 12
_STEPS = 20  # across the usual range of a column, at least
_CROWDED = 0.15  # of the rows in one rounded value
_TOLERATED = 0.005  # of a label's rows, which noise may account for


def decimal_places(columns: Mapping[str, Sequence[str]], golds: Sequence[str]) -> dict[str, int]:
    """Return the places for each column of numbers, but for those that hold only whole numbers."""
    exact = {name: [*map(_value, cells)] for name, cells in columns.items()}
    places, in_file = {}, {}
    for name, cells in columns.items():
        numbers = mostly_numbers([cell for cell in cells if cell])
        if len(set(numbers)) < 2 or all(re.fullmatch("-?[0-9]*", cell) for cell in cells):
            continue
        in_file[name] = next((n for n in range(_MOST_PLACES) if all(round(x, n) == x for x in numbers)), _MOST_PLACES)
        places[name] = min(in_file[name], _usual_places(numbers))
        while places[name] < in_file[name] and _is_crowded(exact[name], places[name], golds):
            places[name] += 1

    def loss(places: Mapping[str, int]) -> float:
        rounded = (_rounded(exact[name], places.get(name)) for name in exact)
        return _unlearnable(zip(*rounded, strict=True), golds)

    least = loss({})
    while loss(places) > least + _TOLERATED:
        finer = [places | {name: places[name] + 1} for name in places if places[name] < in_file[name]]
        if not finer:
            break
        places = min(finer, key=loss)
    return places


def _usual_places(numbers: Sequence[float]) -> int:
    low, *_, high = quantiles(numbers, n=20, method="inclusive")
    return max(0, -floor(log10((high - low or max(numbers) - min(numbers)) / _STEPS)))


def _is_crowded(values: Sequence[float | str], places: int, golds: Sequence[str]) -> bool:
    """An outlier, or a code such as -999, stretches the range, and the real readings fall into one step."""
    steps = defaultdict(list)
    for step, value, gold in zip(_rounded(values, places), values, golds, strict=True):
        steps[step].append((value, gold))
    for rows in steps.values():
        counts = Counter(value for value, _ in rows)
        hidden = len(rows) - max(counts.values())
        if hidden > _CROWDED * len(values) and len({gold for _, gold in rows}) > 1:
            return True
    return False


def _unlearnable(questions: Iterable[Hashable], golds: Sequence[str]) -> float:
    """Return the balanced error of the best answer to each question."""
    counts = Counter(golds)
    shares: dict[Hashable, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for question, gold in zip(questions, golds, strict=True):
        shares[question][gold] += 1 / counts[gold]
    return 1 - sum(max(by_gold.values()) for by_gold in shares.values()) / len(counts)


def _value(cell: str) -> float | str:
    return cell if (number := as_number(cell)) is None else number


def _rounded(values: Sequence[float | str], places: int | None) -> list[float | str]:
    return [value if places is None or isinstance(value, str) else round(value, places) for value in values]
