"""CSV, TSV and a spreadsheet's text export."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.problems.formats import decimals, rows
from afcurl.problems.formats.rows import Reread, Row, Wanted
from afcurl.problems.formats.text import text_lines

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

    def grid() -> Iterator[Row]:
        lines = islice(_lines(path, columns.encoding, separator), header, None)
        return rows.under_header(chain(first, lines) if first else _with_row_names(lines), wanted, columns)

    used = next((wanted(list(row.values)) for row in grid()), ())
    if decimals.are_commas(Reread(grid), used, separator, columns):
        return Reread(lambda: (decimals.with_points(row, used) for row in grid()))
    return Reread(grid)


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


def _lines(path: Path, encoding: str, separator: str) -> Iterator[Line]:
    # Spaces between a closing quote and the separator are harmless, but strict mode would stop at them.
    spaces = re.compile(rf'(?<=[^\s"{re.escape(separator)}]") +(?={re.escape(separator)}\s*"|$)')
    text = (spaces.sub("", line) if '" ' in line else line for line in text_lines(path, encoding))
    reader, line, name = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True), 1, str(path)
    try:
        for cells in reader:
            yield f"{name}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise AfcurlError(
            f'{path}, line {line}: a quote is not closed where its cell ends ({error}). Inside quotes, write " as "".'
        ) from error


def _with_row_names(lines: Iterator[Line]) -> Iterator[Line]:
    """R writes each row's name first, and no heading for it."""
    start = list(islice(lines, _ROWS_FOR_NAMES))
    body = [cells for _, cells in start[1:] if any(map(str.strip, cells))]
    are_names = len({row[0] for row in body}) == len(body) > 1 and any(row[-1].strip() for row in body)
    # With a heading or two, an unquoted comma in every question would look the same.
    if are_names and (len(start[0][1]) > 2 or all(row[0].isdecimal() for row in body)):
        has_one_more = all(len(row) == len(start[0][1]) + 1 for row in body)
        start[0] = (start[0][0], [*[""] * has_one_more, *start[0][1]])
    return chain(start, lines)
