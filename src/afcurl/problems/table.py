"""A table with a target column: which of the others make the question, and how their numbers are written."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import ceil, floor, log10
from statistics import quantiles
from typing import NamedTuple

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import mostly_numbers
from afcurl.problems.fields import BadRow, as_text, without_error, without_gap
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.layouts import lacking_column
from afcurl.problems.survey import Survey

_ROWS_LOOKED_AT = 4000
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"\b({'|'.join(_MONTHS)})[a-z]*\.?", re.IGNORECASE)
_DATE = r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}|(?:\d\d?[ -]MONTH[ -]|MONTH \d\d?,? )\d{2,4}".replace("MONTH", _MONTH.pattern)
_MOMENT = re.compile(rf"(?:{_DATE})(?:[T ,]+\d\d?:\d\d.*)?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?", re.IGNORECASE)
_NAMES_A_TIME = re.compile(r"(?:^|_)(?:time|timestamp|date|datetime|epoch|ts)(?:_|$)")
_NAMES_AN_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|uuid|guid)$|^(?:idx|row|unnamed.*)$)|[a-z]I[dD]$")
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])[\w-]+")
_FEW_VALUES, _TELLING_ROWS = 10, 5


class Question(NamedTuple):
    template: str
    notes: list[str]  # what was left out, and why
    warnings: list[str]


def question_for(source: str, surveyed: Survey, columns: Columns) -> Question:
    table = surveyed.sample
    target, headings = fold_name(columns.target), _headings(table)
    for name in map(fold_name, (columns.target, *columns.use, *columns.drop)):
        if name not in headings:
            raise lacking_column(source, name, list(headings))
    kept, notes, sample = {}, [], _sample(table)
    for name in dict.fromkeys(map(fold_name, columns.use)) or headings:
        if name == target or name in map(fold_name, columns.drop):
            continue
        values = [value for value in _column(sample, name) if value]
        if reason := _why_unusable(headings[name], values, table) or (
            not columns.use and _why_useless(headings[name], values, surveyed)
        ):
            notes.append(f"'{headings[name]}', {reason}")
        else:
            kept[name] = values
    if not kept:
        left_out = f" Left out: {'; '.join(notes)}. Name columns with --set columns.use=A,B." if notes else ""
        raise AfcurlError(f"{source} has no column to write a question from, beside '{headings[target]}'.{left_out}")
    fields = {name: f"{{{headings[name]}{_rounding(values)}}}" for name, values in kept.items()}
    is_one_text = len(kept) == 1 and not mostly_numbers(*kept.values())
    template = ", ".join(field if is_one_text else f"{headings[name]} {field}" for name, field in fields.items())
    golds = _column(table, target)
    telling = [
        headings[n]
        for n, values in kept.items()
        if len(kept) > 1 and _may_tell(values, golds) and _gives_away(_column(table, n), golds)
    ]
    warning = (
        f"{', '.join(telling)} may give '{headings[target]}' away. Leave out what is not known when you predict: "
        f"--set 'columns.drop={','.join(telling)}'"
    )
    return Question(template, notes, [warning] if telling else [])


def time_order(table: Sequence[Row]) -> int:
    """1 for a log that runs forward in time, -1 for one that runs back, and 0 for any other table."""
    sample = _sample(table)
    for name, heading in _headings(table).items():
        values = [value for value in _column(sample, name) if value]
        if _is_time(heading, values):
            for moments in _readings_of(values):
                if direction := _direction(moments):
                    return direction
    return 0


def _sample(table: Sequence[Row]) -> Sequence[Row]:
    return table[:: ceil(len(table) / _ROWS_LOOKED_AT)]


def _headings(table: Sequence[Row]) -> dict[str, str]:
    """As the file spells them, by their folded names."""
    headers = dict.fromkeys(tuple(row.header) for row in table)
    spelled = (
        " ".join(str(heading or "").split()).strip("\ufeff\u200b:*# ") for header in headers for heading in header
    )
    return {fold_name(heading): heading for heading in spelled if heading}


def _column(table: Sequence[Row], name: str) -> list[str]:
    def text(row: Row) -> str:
        try:
            return "" if row.fault else without_gap(without_error(as_text(row.values.get(name))))
        except BadRow:
            return ""

    return [text(row) for row in table]


def _why_unusable(heading: str, values: Sequence[str], table: Sequence[Row]) -> str | None:
    if re.search("[{}]", heading):
        return "whose name has a brace"
    return None if values or any(_column(table, fold_name(heading))) else "which holds no text or number"


def _why_useless(heading: str, values: Sequence[str], table: Survey) -> str | None:
    if _is_time(heading, values):
        return "a timestamp"
    numbers, are_distinct = mostly_numbers(values), len(set(values)) == len(values) >= _FEW_VALUES
    counts_rows = numbers and all(number.is_integer() for number in numbers) and _direction(numbers)
    is_code = not numbers and all(map(_CODE.fullmatch, values))
    if _NAMES_AN_ID.search(heading) or (
        are_distinct and (is_code or (counts_rows and _is_dense(numbers, table.length)))
    ):
        return "an identifier"
    if len(set(values)) == 1 and len(set(_column(table.sample, fold_name(heading)))) == 1:
        return "which never changes"
    return None


def _is_dense(numbers: Sequence[float], rows: int) -> bool:
    """Row numbers have gaps where some rows went to a test file."""
    return max(numbers) - min(numbers) < 2 * rows


def _is_time(heading: str, values: Sequence[str]) -> bool:
    if values and sum(bool(_MOMENT.fullmatch(value)) for value in values) >= 0.9 * len(values):
        return True
    if not _NAMES_A_TIME.search(fold_name(heading)) or not (numbers := mostly_numbers(values)):
        return False
    return min(numbers) > 1e9 or (
        len(numbers) >= _FEW_VALUES and bool(_direction(numbers))
    )  # seconds since 1970, or a clock


def _readings_of(values: Sequence[str]) -> Iterator[Sequence[Sequence[float]]]:
    """With the year, the month or the day first."""
    if numbers := mostly_numbers(values):
        yield [[number] for number in numbers]
        return
    numbered = (_MONTH.sub(lambda month: str(_MONTHS.index(month[1].lower()) + 1), value) for value in values)
    parts = [[*map(int, re.findall(r"\d+", value))] for value in numbered]
    yield parts
    yield [[*part[2:3], *part[:2], *part[3:]] for part in parts]
    yield [[*part[2::-1], *part[3:]] for part in parts]


def _direction(series: Sequence[float] | Sequence[Sequence[float]]) -> int:
    """A few rows may be out of order, as around a change of the clocks."""
    moves = Counter(1 if a < b else -1 for a, b in pairwise(series) if a != b)  # type: ignore[operator]
    return next((way for way, count in moves.items() if count >= 0.99 * moves.total()), 0)


def _rounding(values: Sequence[str]) -> str:
    """20 to 200 steps across the usual range, and no digit that the file lacks. Every digit costs a token."""
    numbers = mostly_numbers(values)
    if len(set(numbers)) < 2:
        return ""
    own = next((places for places in range(12) if all(round(n, places) == n for n in numbers)), 12)
    low, *_, high = quantiles(numbers, n=20, method="inclusive")
    enough = max(0, -floor(log10((high - low or max(numbers) - min(numbers)) / 20)))
    return f":.{min(own, enough)}f" if own or not all(re.fullmatch("-?[0-9]+", value) for value in values) else ""


def _may_tell(values: Sequence[str], golds: Sequence[str]) -> bool:
    return len(set(values)) <= max(_FEW_VALUES, len(set(golds)))


def _gives_away(values: Sequence[str], golds: Sequence[str]) -> bool:
    """One of its few values nearly always comes with a label that is not the commonest, too often for chance."""
    by_value: Mapping[str, Counter[str]] = defaultdict(Counter)
    for value, gold in zip(values, golds, strict=True):
        by_value[value][gold] += 1
    overall = Counter(golds)
    for seen in by_value.values():
        ((gold, count),) = seen.most_common(1)
        is_pure = count >= max(_TELLING_ROWS, 0.95 * seen.total()) and gold != overall.most_common(1)[0][0]
        if is_pure and (overall[gold] / len(golds)) ** count < 1e-3:
            return True
    return False
