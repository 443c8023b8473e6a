"""A table with a target column: which of the other columns make the question."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from dateutil import parser as dates

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.numbers import as_number, mostly_numbers
from afcurl.problems.fields import as_text, without_error, without_gap
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.layouts import Cells, lacking_column
from afcurl.problems.leaks import is_empty_for_one_label, may_give_away
from afcurl.problems.rounding import decimal_places
from afcurl.problems.survey import Survey

log = logging.getLogger(__name__)

_ROWS_LOOKED_AT, _TIMES_LOOKED_AT = 4000, 500
# dateutil would also take "3-4" and "May" for dates.
_MAY_BE_TIME = re.compile(r"\d:\d\d|\d([-/.])\d\d?\1\d|\d\W+[a-z]{3}\w*\W+\d\d|[a-z]{3}\W+\d\d?\W+\d\d", re.IGNORECASE)
_NAMES_A_TIME = re.compile(r"(?:^|_)(?:time|timestamp|date|datetime|epoch|ts)(?:_|$)")
_NAMES_AN_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|uid|uuid|guid)$|^(?:idx|row|unnamed.*)$)|[a-z]I[dD]$")
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])[\w-]+")
_FEW_VALUES = 10


class Question(NamedTuple):
    template: str
    cells: dict[str, Cells]
    left_out: list[str]  # each column with its reason
    leaks: list[str]  # columns that the user must keep or drop


def question_for(source: str, table: Survey, columns: Columns) -> Question:
    target, headings = fold_name(columns.target), _headings(table.sample)
    for name in map(fold_name, (columns.target, *columns.use, *columns.drop, *columns.keep)):
        if name not in table.names:
            raise lacking_column(source, name, list(headings))
    hidden = {target, *map(fold_name, (*columns.drop, columns.solution))}
    kept, left_out = {}, _unnamed_columns(table.sample)
    for name in dict.fromkeys(map(fold_name, columns.use)) or headings:
        if name in hidden:
            continue
        cells = _column(table.sample, name)
        reason = _why_unusable(headings[name], cells)
        if not reason and not columns.use:
            reason = _why_useless(headings[name], cells, table.length)
        if reason:
            left_out.append(f"'{headings[name]}', {reason}")
        else:
            kept[headings[name]] = cells
    if not kept:
        hint = f" Left out: {'; '.join(left_out)}. Name columns with --set columns.use=A,B." if left_out else ""
        raise AfcurlError(f"{source} has no column to write a question from, beside '{columns.target}'.{hint}")
    golds = [str(row.values.get(target)) for row in table.sample]
    described = {fold_name(heading): _described(cells) for heading, cells in kept.items()}
    return Question(_template(kept, golds), described, left_out, _leaks(kept, golds, columns))


def cells_with(known: Mapping[str, Cells], table: Survey) -> dict[str, Cells]:
    """Add what this table's columns hold to what an earlier one's did."""
    return {name: cells.merged(_described(_column(table.sample, name))) for name, cells in known.items()}


def time_order(table: Sequence[Row]) -> int:
    """Return 1 for a log that runs forward in time, -1 for one that runs back, and 0 for any other table."""
    sample = table[:: ceil(len(table) / _TIMES_LOOKED_AT)]
    for name, heading in _headings(table).items():
        values = [value for value in _column(sample, name) if value]
        if _is_time(heading, values):
            by_date = (_direction(_moments(values, day_first)) for day_first in (False, True))
            if direction := _direction(mostly_numbers(values)) or next(filter(None, by_date), 0):
                return direction
    return 0


def _template(columns: dict[str, list[str]], golds: Sequence[str]) -> str:
    stride = ceil(len(golds) / _ROWS_LOOKED_AT)
    places = decimal_places({heading: cells[::stride] for heading, cells in columns.items()}, golds[::stride])
    fields = {name: f"{{{name}:.{places[name]}f}}" if name in places else f"{{{name}}}" for name in columns}
    (first, cells), *others = columns.items()
    if not others and not mostly_numbers([cell for cell in cells if cell]):
        return fields[first]  # A single column of text is the question as it stands.
    return ", ".join(f"{heading} {field}" for heading, field in fields.items())


def _described(cells: Sequence[str]) -> Cells:
    values = set(cells) - {""}
    are_numbers = all(as_number(value) is not None for value in values)
    words = sorted(values) if not are_numbers and len(values) <= min(_FEW_VALUES, len(cells) / 2) else []
    return Cells(are_numbers, has_gaps="" in cells, words=tuple(words))


def _leaks(columns: dict[str, list[str]], golds: Sequence[str], settings: Columns) -> list[str]:
    """Return the columns that surely need a decision, and warn of those that may."""
    wanted = set(map(fold_name, (*settings.use, *settings.keep)))
    doubted = {name: cells for name, cells in columns.items() if len(columns) > 1 and fold_name(name) not in wanted}
    leaks = [name for name, cells in doubted.items() if is_empty_for_one_label(cells, golds)]
    if telling := [name for name, cells in doubted.items() if name in leaks or may_give_away(cells, golds)]:
        log.warning(
            "%s may give '%s' away. Leave out what is not known when you predict: --set 'columns.drop=%s'",
            ", ".join(telling),
            settings.target,
            ",".join(telling),
        )
    if leaks:
        log.warning("`train` stops until %s is in columns.drop or columns.keep.", ", ".join(leaks))
    return leaks


def _headings(table: Sequence[Row]) -> dict[str, str]:
    """Return the headings as the file spells them, by their folded names."""
    headers = dict.fromkeys(tuple(row.header) for row in table)
    spelled = (
        " ".join(str(heading or "").split()).strip("\ufeff\u200b:*# ") for header in headers for heading in header
    )
    return {fold_name(heading): heading for heading in spelled if heading}


def _unnamed_columns(table: Sequence[Row]) -> list[str]:
    """Distinct values in a first column without a heading are row names. Any other may be a reading."""
    places = {
        place
        for row in table
        for place, (heading, cell) in enumerate(zip(row.header, row.cells, strict=False), 1)
        if not heading and str(cell or "").strip()
    }
    if len({str(row.cells[:1]) for row in table}) > len(table) / 2 + 1:
        places.discard(1)
    for place in sorted(places):
        log.warning("Column %d has values and no heading, so it is left out. Name every column in one row.", place)
    return [f"column {place}, which has no heading" for place in sorted(places)]


def _column(table: Sequence[Row], name: str) -> list[str]:
    def text(row: Row) -> str:
        try:
            return "" if row.fault else without_gap(without_error(as_text(row.values.get(name))))
        except BadRow:
            return ""

    return [text(row) for row in table]


def _why_unusable(heading: str, cells: Sequence[str]) -> str | None:
    if re.search("[{}]", heading):
        return "whose name has a brace"
    return None if any(cells) else "which holds no text or number"


def _why_useless(heading: str, cells: Sequence[str], rows: int) -> str | None:
    values = [cell for cell in cells[:: ceil(len(cells) / _ROWS_LOOKED_AT)] if cell]
    if _is_time(heading, values):
        return "a timestamp"
    if _NAMES_AN_ID.search(heading) or _is_identifier(values, rows):
        return "an identifier"
    return "which never changes" if len(set(cells)) == 1 else None


def _is_identifier(values: Sequence[str], rows: int) -> bool:
    if not len(set(values)) == len(values) >= _FEW_VALUES:
        return False
    if not (numbers := mostly_numbers(values)):
        return all(map(_CODE.fullmatch, values))
    # Row numbers have gaps where some rows went to a test file.
    is_dense = max(numbers) - min(numbers) < 2 * rows
    return is_dense and all(number.is_integer() for number in numbers) and bool(_direction(numbers))


def _is_time(heading: str, values: Sequence[str]) -> bool:
    if numbers := mostly_numbers(values):
        # They are seconds since 1970, or a clock.
        counts_time = min(numbers) > 1e9 or (len(numbers) >= _FEW_VALUES and bool(_direction(numbers)))
        return counts_time and bool(_NAMES_A_TIME.search(fold_name(heading)))
    some = values[:: len(values) // 50 + 1]
    return bool(some) and len(_moments(some, day_first=False)) >= 0.9 * len(some)


def _moments(values: Sequence[str], day_first: bool) -> list[datetime]:
    moments = []
    for value in values:
        with suppress(ValueError, OverflowError):
            if len(value) < 60 and _MAY_BE_TIME.search(value):
                moments.append(dates.parse(value, default=datetime(2000, 1, 1), dayfirst=day_first, ignoretz=True))
    return moments


def _direction(series: Sequence[float] | Sequence[datetime]) -> int:
    """A few rows may be out of order, as around a change of the clocks."""
    moves = Counter(1 if a < b else -1 for a, b in pairwise(series) if a != b)  # type: ignore[operator]
    return next((way for way, count in moves.items() if count >= 0.99 * moves.total()), 0)
