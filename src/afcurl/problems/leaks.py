"""Columns of a table that give its target away, as they are filled in only once the outcome is known."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from afcurl.core.numbers import as_number

_NOTHING = ("", "none", "-")
_FEW_VALUES, _TELLING_ROWS = 10, 5
_NEARLY_ALL = 0.95


def is_empty_for_one_label(cells: Sequence[str], golds: Sequence[str]) -> bool:
    """Return whether the column is empty or zero in the rows of one label and in no others, or the reverse."""
    empty: Counter[str] = Counter()
    filled: Counter[str] = Counter()
    values = Counter(cells)
    # Among many values, one that fills whole labels' rows is a code for nothing, such as -1.
    code = values.most_common(1)[0][0] if len(values) > _FEW_VALUES else ""
    nothing = {cell for cell in values if cell.casefold() in _NOTHING or as_number(cell.strip("$€£% ")) == 0} or {code}
    for cell, gold in zip(cells, golds, strict=True):
        (empty if cell in nothing else filled)[gold] += 1
    if min(empty.total(), filled.total()) < 2 * _TELLING_ROWS:
        return False
    for gold, rows in (empty + filled).items():
        if rows < len(golds):
            among_own, among_others = empty[gold] / rows, (empty.total() - empty[gold]) / (len(golds) - rows)
            if abs(among_own - among_others) >= _NEARLY_ALL and rows >= 2 * _TELLING_ROWS:
                return True
    return False


def may_give_away(cells: Sequence[str], golds: Sequence[str]) -> bool:
    """Return whether one of its few values nearly always comes with a rarer label, too often for chance."""
    overall = Counter(golds)
    if len(set(cells) - {""}) > max(_FEW_VALUES, len(overall)):
        return False
    by_value: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, gold in zip(cells, golds, strict=True):
        by_value[cell][gold] += 1
    for seen in by_value.values():
        ((gold, count),) = seen.most_common(1)
        is_pure = count >= max(_TELLING_ROWS, 0.95 * seen.total()) and gold != overall.most_common(1)[0][0]
        if is_pure and (overall[gold] / len(golds)) ** count < 1e-3:
            return True
    return False
