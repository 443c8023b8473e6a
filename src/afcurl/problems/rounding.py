"""How many decimals of a table's numbers go into the question. Each costs a token, but one that decides stays."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from math import comb, floor, log10
from statistics import quantiles

from afcurl.core.numbers import as_number, mostly_numbers

Values = Sequence[float | str]  # A cell that is no number stays text.

_MOST_PLACES = 12
_MOST_COMPARED = 20  # columns
_WORTH_A_DIGIT = 0.01  # of the rows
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
        while places[name] < in_file[name] and _hides_too_much(exact[name], places[name], golds):
            places[name] += 1

    for first, second in combinations(list(places)[:_MOST_COMPARED], 2):
        # The label may say which of two readings is the larger.
        while places[first] < in_file[first] and _ties_decide(exact[first], exact[second], places[first], golds):
            places[first] += 1
            places[second] = min(in_file[second], max(places[first], places[second]))

    def loss(places: Mapping[str, int]) -> float:
        rounded = (_rounded(exact[name], places.get(name)) for name in exact)
        return unlearnable(zip(*rounded, strict=True), golds)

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


def _hides_too_much(values: Values, places: int, golds: Sequence[str]) -> bool:
    """Return whether one rounded value holds the point where the label changes, or a crowd of different readings.

    Such a crowd comes from an outlier or a code such as -999, which stretches the range.
    """
    steps = defaultdict(list)
    for step, value, gold in zip(_rounded(values, places), values, golds, strict=True):
        steps[step].append((value, gold))
    for rows in steps.values():
        counts = Counter(value for value, _ in rows)
        hidden = len(rows) - max(counts.values())
        if hidden > _CROWDED * len(values) and len({gold for _, gold in rows}) > 1:
            return True
        if _decides(rows, golds):
            return True
    return False


def _ties_decide(first: Values, second: Values, places: int, golds: Sequence[str]) -> bool:
    pairs = ((a, b, gold) for a, b, gold in zip(first, second, golds, strict=True) if type(a) is type(b) is float)
    return _decides(
        [(float(a) - float(b), gold) for a, b, gold in pairs if f"{a:.{places}f}" == f"{b:.{places}f}"], golds
    )


def _decides(rows: Sequence[tuple[float | str, str]], golds: Sequence[str]) -> bool:
    """Return whether one threshold parts the labels of enough rows to matter, too cleanly for chance."""
    counts = Counter(gold for _, gold in rows)
    fewer = min(counts.values(), default=0)
    if len(counts) != 2 or len(set(rows)) < 3 or fewer < _WORTH_A_DIGIT * len(golds) or comb(len(rows), fewer) < 1e5:
        return False
    first, second = (sorted(value for value, gold in rows if gold == label) for label in counts)
    return bool(first[-1] < second[0] or second[-1] < first[0])  # type: ignore[operator]


def unlearnable(questions: Iterable[Hashable], golds: Sequence[str]) -> float:
    """Return the balanced error of the best answer to each question."""
    counts = Counter(golds)
    shares: dict[Hashable, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for question, gold in zip(questions, golds, strict=True):
        shares[question][gold] += 1 / counts[gold]
    return 1 - sum(max(by_gold.values()) for by_gold in shares.values()) / len(counts)


def _value(cell: str) -> float | str:
    return cell if (number := as_number(cell)) is None else number


def _rounded(values: Values, places: int | None) -> list[float | str]:
    return [value if places is None or isinstance(value, str) else round(value, places) for value in values]
