"""What every reader gives: rows of named values, each with its place in the file."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import as_number

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 500_000_000
MAX_FIELD_CHARACTERS = 200_000
HEADER_ROWS = 50  # how far down a header is looked for
# A spreadsheet writes its errors in the user's language. Any other word after a # may be a hashtag.
SPREADSHEET_ERROR = re.compile(
    r"#(?:N/[ADB]|NV|Н/Д|[¡¿]?(?:\w+/0|VALUE|REF|NAME|N[UÚ]M|NULL?|NULO|SPILL|CALC|ERROR|FIELD|WERT|BEZUG|ZAHL|VALEUR"
    r"|NOM|NOMBRE|VALORE?|RIF|NOME|WAARDE|VERW|NAAM|GETAL|ЗНАЧ|ССЫЛКА|ИМЯ|ЧИСЛО)[!?])|Err:5\d\d"
)
BLANK = "it is blank"  # Such a row counts only in `predict`, whose results must line up with the file.

_SUMMING_UP = re.compile(
    r"(?i)(?:(?P<part>grand|sub)[ -]?)?(?:totals?|sum|average|mean|summe|gesamt|totale|totaal|итого|合计|合計) ?:?"
)
_SKIPS_SHOWN = 10


class Row(NamedTuple):
    origin: str
    values: Mapping[str, Any]  # by folded column name
    fault: str = ""  # why the row cannot be used
    header: Sequence[Any] = ()  # with `cells`, the row as the file has it
    cells: Sequence[Any] = ()


class Unusable(NamedTuple):
    """A cell that spoils its row only if it is used."""

    why: str
    shown: str | None = None


@dataclass(frozen=True)
class Reread:
    """Rows that are read anew on each pass, as a large file's would not fit in memory."""

    read: Callable[[], Iterator[Row]]
    separator: str = ""  # of a text file, whose numbers may have a decimal comma

    def __iter__(self) -> Iterator[Row]:
        return self.read()


# Takes folded column names. Gives those that it would use, or nothing if the names are no header.
Wanted = Callable[[Sequence[str]], Sequence[str]]


@lru_cache(maxsize=4096)  # it is asked for every cell
def fold_name(name: object) -> str:
    """Column names match whatever their letter case, spacing and trailing colon."""
    return re.sub(r"[\s_-]+", "_", str(name).strip("\ufeff\u200b\xa0 \t\r\n:*#").casefold())


def check_size(name: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise AfcurlError(f"{name} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")


def warn_of_skipped(what: str, reasons: Sequence[str]) -> None:
    for reason in reasons[:_SKIPS_SHOWN]:
        log.warning("%s %s.", what, reason)
    if len(reasons) > _SKIPS_SHOWN:
        log.warning("%s %d more rows.", what, len(reasons) - _SKIPS_SHOWN)


def warn_of_no_header(name: object) -> None:
    log.warning("Columns are named by number, so %s is read without a header. Every line is a row.", name)


def record(origin: str, value: Any) -> Row:
    if isinstance(value, list) and value:  # A list of messages is a chat, and any other list has numbered columns.
        is_chat = all(isinstance(turn, Mapping) and turn.keys() & {"role", "from"} for turn in value)
        value = {"messages": value} if is_chat else dict(zip(numbered_header([value]), value, strict=True))
    if not isinstance(value, Mapping):
        return Row(origin, {}, "it is not an object with named fields")
    values: dict[str, Any] = {}
    for name, field in value.items():
        folded = fold_name(name)
        values[folded] = Unusable(f"it has two fields named '{folded}'") if folded in values else field
    return Row(origin, values, header=tuple(value), cells=tuple(value.values()))


def find_header(lines: Sequence[Sequence[Any]], wanted: Wanted) -> int | None:
    """Return the first line that names the wanted columns. Titles and notes may stand above it."""
    if wanted(numbers := numbered_header(lines)):
        # The user names columns by position, and a row of data may hold those numbers by chance.
        is_numbered = _names(lines[0]) in (numbers, ["0", *numbers[:-1]]) and wanted(_names(lines[0]))
        return 0 if is_numbered else None
    return next((number for number, cells in enumerate(lines) if wanted(_names(cells))), None)


def numbered_header(lines: Sequence[Sequence[Any]]) -> list[str]:
    """For a file that has none."""
    return [str(number) for number in range(1, max(map(len, lines), default=0) + 1)]


def likeliest_header(lines: Sequence[Sequence[Any]]) -> int:
    """For the message that lists a file's columns when none is known."""
    widths = [sum(not _is_empty(cell) for cell in cells) for cells in lines]
    return widths.index(max(widths)) if widths else 0


def under_header(lines: Iterable[tuple[str, Sequence[Any]]], wanted: Wanted) -> Iterator[Row]:
    """The rows of a grid whose first line is its header."""
    return _with_totals_marked(_named(lines, wanted))


def _named(lines: Iterable[tuple[str, Sequence[Any]]], wanted: Wanted) -> Iterator[Row]:
    lines = iter(lines)
    origin, header = next(lines, ("", ()))
    names = _names(header)
    while names and not names[-1]:
        names.pop()
    named, empty = tuple(header[: len(names)]), dict.fromkeys(names)
    for name in wanted(names):
        if names.count(name) > 1:
            raise AfcurlError(f"{origin} has two columns named '{name}'. Rename one.")
    is_numbered = names == numbered_header([names])
    blanks: list[Row] = []
    for origin, cells in lines:
        if len(cells) == 1 and cells[0] == "```":  # The table was pasted from a chat.
            continue
        repeats_header = cells[:1] == header[:1] and not is_numbered and _names(cells)[: len(names)] == names
        if repeats_header or all(map(_is_empty, cells)):
            blanks.append(Row(origin, {}, BLANK, named, cells))
            continue
        yield from blanks
        blanks.clear()
        spills = len(cells) > len(names) and not all(map(_is_empty, cells[len(names) :]))
        fault = "it has more cells than the header (is a separator unquoted?)" if spills else ""
        yield Row(origin, empty | dict(zip(names, cells, strict=False)), fault, named, cells)
    # Empty lines at the end are no rows, but a line of empty cells was written as one.
    yield from (row for row in blanks if "" in row.cells)


def _with_totals_marked(rows: Iterable[Row]) -> Iterator[Row]:
    """A row such as "Total, 9" at the end. A word that also begins an earlier row, such as "average", is data."""
    held: list[tuple[str, Row]] = []
    earlier: set[str] = set()
    for row in rows:
        if row.fault == BLANK:
            if held:
                held.append(("", row))
            else:
                yield row
            continue
        first, *rest = (str(cell).strip() for cell in row.cells if not _is_empty(cell))
        word = _SUMMING_UP.fullmatch(first)
        is_new = word and (word["part"] or first.casefold() not in earlier)
        if is_new and all(as_number(re.sub(r"[%$€£ ,]", "", cell)) is not None for cell in rest):
            held.append((first.casefold(), row))
            continue
        for text, before in held:
            earlier.add(text)
            yield _as_total(before) if text.startswith(("grand", "sub")) else before
        held.clear()
        if word:
            earlier.add(first.casefold())
        yield row
    yield from (_as_total(row) for _, row in held)


def _as_total(row: Row) -> Row:
    return row._replace(fault=row.fault or "it sums up the rows above")


def _names(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else fold_name(cell) for cell in cells]


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
