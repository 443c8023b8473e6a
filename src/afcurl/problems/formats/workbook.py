"""Excel workbooks."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import Any

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, first_line, lacking_extra
from afcurl.problems.formats import rows
from afcurl.problems.formats.rows import Row, Unusable, Wanted


def read_workbook(path: Path, wanted: Wanted, columns: Columns) -> list[Row]:
    try:
        import openpyxl
    except ImportError as error:
        raise lacking_extra(f"Reading {path}", "xlsx") from error
    try:
        with zipfile.ZipFile(path) as archive:
            rows.check_size(f"{path}, unpacked,", sum(member.file_size for member in archive.infolist()))
            # Only the slower mode of openpyxl knows merged cells.
            has_merged = any(b"mergeCell " in archive.read(name) for name in archive.namelist() if "sheet" in name)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _read(path, openpyxl.load_workbook(file, read_only=not has_merged, data_only=True), wanted, columns)
    except AfcurlError:
        raise
    except Exception as error:  # zip, XML and each part of openpyxl raise their own kinds
        raise AfcurlError(
            f"{path} cannot be read as a workbook: {first_line(error)}. Save it again as .xlsx."
        ) from error


def _read(path: Path, book: Any, wanted: Wanted, columns: Columns) -> list[Row]:
    name = columns.sheet
    sheets = [sheet for sheet in book.worksheets if sheet.title.casefold() == name.casefold() or not name]
    if not sheets:
        raise AfcurlError(f"{path} has no sheet '{name}'. Its sheets are {', '.join(book.sheetnames)}.")
    heads = {sheet: list(islice(_grid(sheet), rows.HEADER_ROWS)) for sheet in sheets}
    found = {s: header for s in sheets if (header := rows.find_header(heads[s], wanted)) is not None}
    found = {s: header for s, header in found.items() if s.sheet_state == "visible"} or found
    if len(found) > 1:
        titles = ", ".join(sheet.title for sheet in found)
        raise AfcurlError(f"{path} has problems on several sheets ({titles}). Choose with --set columns.sheet=NAME.")
    is_headless = not found and wanted(rows.numbered_header(heads[sheets[0]]))
    sheet, header = found.popitem() if found else (sheets[0], rows.likeliest_header(heads[sheets[0]]))
    lines = ((f"{path}, row {number}", cells) for number, cells in enumerate(_grid(sheet), 1))
    if is_headless:
        rows.warn_of_no_header(path)
        return list(rows.under_header(chain([(str(path), rows.numbered_header(heads[sheet]))], lines), wanted))
    return list(rows.under_header(islice(lines, header, None), wanted))


def _grid(sheet: Any) -> Iterable[list[Any]]:
    """Return the sheet's values. Every cell of a merged range has the value of its first."""
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # Some programs record a wrong size.
        return ([*map(_value, cells)] for cells in sheet.iter_rows())
    grid = [[*map(_value, cells)] for cells in sheet.iter_rows()]
    # A range across the whole sheet is a title.
    width = sheet.max_column - sheet.min_column + 1
    ranges = [merged for merged in sheet.merged_cells.ranges if merged.size["columns"] < width or width == 1]
    for merged in ranges:
        for row, column in merged.cells:
            grid[row - 1][column - 1] = grid[merged.min_row - 1][merged.min_col - 1]
    # A header that spans columns is the first full row, with the names of those columns beneath it.
    filled = [sum(cell is not None for cell in cells) for cells in grid[: rows.HEADER_ROWS]]
    top = next((number for number, count in enumerate(filled[:-1]) if 2 * count > max(filled)), None)
    if top is not None and any(merged.min_row == top + 1 and merged.size["columns"] > 1 for merged in ranges):
        upper, lower = grid[top], grid[top + 1]
        names = [cell for cell in lower if cell is not None]
        is_header_alone = len(set(names)) == max(filled) and not set(names) & set(upper)
        joined = [
            " ".join(str(part) for part in dict.fromkeys(pair) if part) for pair in zip(upper, lower, strict=True)
        ]
        grid[top], grid[top + 1] = [], lower if is_header_alone else joined
    return grid


def _value(cell: Any) -> Any:
    """As the sheet shows it, where the format carries meaning: 047, 12.5%, 1/2."""
    value, style = cell.value, cell.number_format or ""
    if cell.data_type == "e":
        return Unusable(f"a cell holds the error {value}", str(value))
    if isinstance(value, datetime.datetime):
        if "y" not in style.lower():
            return Unusable(
                "the spreadsheet turned a cell into a date, as it does 1/2; format the column as text", str(value)
            )
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{value * 100:.15g}%"
    if value == int(value) and abs(value) < 1e15:
        return str(int(value)).zfill(len(style) if re.fullmatch("0+", style) else 0)
    return f"{value:.15g}"  # all the digits that a spreadsheet keeps
