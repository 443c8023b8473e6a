"""CSV, TSV and a spreadsheet's text export."""

import csv
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.problems.formats import rows
from afcurl.problems.formats.rows import Reread, Row, Wanted
from afcurl.problems.formats.text import text_lines

log = logging.getLogger(__name__)

Line = tuple[str, list[str]]  # its place, and its cells

_SEPARATORS = ",;\t|"
_ROWS_FOR_NAMES = 500


def read_delimited(path: Path, wanted: Wanted, columns: Columns) -> Iterable[Row]:
    csv.field_size_limit(rows.MAX_FILE_BYTES)  # our own limit is applied to the fields that are used
    heads = {separator: _head(path, columns.encoding, separator) for separator in _SEPARATORS}
    found = [(s, header) for s in heads if (header := rows.find_header(heads[s], wanted)) is not None]
    first: list[Line] = []
    if found:
        separator, header = min(found, key=lambda pair: pair[1])
    else:
        separator = max(heads, key=lambda s: _evenness(heads[s], s))
        header = rows.likeliest_header(heads[separator])
        if wanted(numbers := rows.numbered_header(heads[separator])):
            first, header = [(str(path), numbers)], 0
            rows.warn_of_no_header(path)

    width = len(first[0][1] if first else heads[separator][header]) if heads[separator] else 0

    doubted: set[int] = set()  # The rows are read more than once, and each doubt is to be told once.

    def grid() -> Iterator[Row]:
        lines = islice(_lines(path, columns.encoding, separator, width, doubted), header, None)
        return rows.under_header(chain(first, lines) if first else _with_row_names(lines, separator), wanted)

    return Reread(grid, separator)


def _head(path: Path, encoding: str, separator: str) -> list[list[str]]:
    def start() -> Iterator[str]:
        room = 10 * rows.MAX_FIELD_CHARACTERS
        for line in text_lines(path, encoding):
            yield line[:room]
            if (room := room - len(line)) <= 0:
                return

    with suppress(csv.Error):
        return list(islice(csv.reader(start(), delimiter=separator, skipinitialspace=True), rows.HEADER_ROWS))
    return []


def _evenness(head: Sequence[Sequence[str]], separator: str) -> tuple[int, bool, int]:
    """Without a known header, the separator is the one that cuts most lines alike. Text seldom holds a tab."""
    widths = [len(cells) for cells in head if len(cells) > 1]
    return max(map(widths.count, widths), default=0), separator != ",", max(widths, default=0)


def _lines(path: Path, encoding: str, separator: str, width: int, doubted: set[int]) -> Iterator[Line]:
    # Spaces between a closing quote and the separator are harmless, but strict mode would stop at them.
    spaces = re.compile(rf'(?<=[^\s"{re.escape(separator)}]") +(?={re.escape(separator)}\s*"|$)')
    source = (spaces.sub("", line) if '" ' in line else line for line in text_lines(path, encoding))
    taken: list[str] = []  # the lines of the row in hand
    put_back: deque[str] = deque()

    def take() -> str | None:
        line = put_back.popleft() if put_back else next(source, None)
        if line is not None:
            taken.append(line)
        return line

    def are_rows(lines: Sequence[str]) -> bool:
        return all(line.count(separator) == width - 1 for line in lines if line.strip())

    def is_unquoted(lines: Sequence[str]) -> bool:
        """Programs often write tabs and bars with no quoting, so a quote is text if each line is a whole row."""
        return separator in "\t|" and are_rows(lines)

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(iter(take, None), delimiter=separator, skipinitialspace=True, strict=True)

    reader, number, name = new_reader(), 1, str(path)
    while True:
        taken.clear()
        try:
            cells = next(reader)
            has_stray_quote = len(taken) > 1 and is_unquoted(taken)
        except StopIteration:
            return
        except csv.Error as error:
            if not (has_stray_quote := is_unquoted(taken[:1])):
                raise AfcurlError(
                    f"{path}, line {number}: a quote is not closed where its cell ends ({error}). "
                    'Inside quotes, write " as "".'
                ) from error
        if has_stray_quote:
            cells = taken[0].rstrip("\n").split(separator)
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = new_reader()
        if len(taken) > 2 and width > 1 and number not in doubted and are_rows(taken):
            doubted.add(number)
            log.warning(
                "%s, line %d: a quote makes one cell of %d lines that look like rows.", path, number, len(taken)
            )
        yield f"{name}, line {number}", cells
        number += len(taken)


def _with_row_names(lines: Iterator[Line], separator: str) -> Iterator[Line]:
    """R writes each row's name first, and no heading for it."""
    start = list(islice(lines, _ROWS_FOR_NAMES))
    body = [cells for _, cells in start[1:] if any(map(str.strip, cells))]
    are_names = len({row[0] for row in body}) == len(body) > 1 and any(row[-1].strip() for row in body)
    # With a heading or two, an unquoted comma in every question would look the same.
    if are_names and (separator == "\t" or len(start[0][1]) > 2 or all(row[0].isdecimal() for row in body)):
        origin, header = start[0]
        if all(len(row) == len(header) + 1 for row in body):
            start[0] = (origin, ["", *header])
    return chain(start, lines)
