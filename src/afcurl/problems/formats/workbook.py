"""Excel workbooks."""

import datetime
import re
import warnings
import zipfile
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
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _read(path, openpyxl.load_workbook(file, read_only=True, data_only=True), wanted, columns)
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
    heads = {}
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        heads[sheet] = list(islice(sheet.values, rows.HEADER_ROWS))
    found = {s: header for s in sheets if (header := rows.find_header(heads[s], wanted)) is not None}
    found = {s: header for s, header in found.items() if s.sheet_state == "visible"} or found
    if len(found) > 1:
        titles = ", ".join(sheet.title for sheet in found)
        raise AfcurlError(f"{path} has problems on several sheets ({titles}). Choose with --set columns.sheet=NAME.")
    is_headless = not found and wanted(rows.numbered_header(heads[sheets[0]]))
    sheet, header = found.popitem() if found else (sheets[0], rows.likeliest_header(heads[sheets[0]]))
    lines = (
        (f"{path}, row {number}", [_value(cell) for cell in cells]) for number, cells in enumerate(sheet.iter_rows(), 1)
    )
    if is_headless:
        rows.warn_of_no_header(path)
        return list(rows.under_header(chain([(str(path), rows.numbered_header(heads[sheet]))], lines), wanted, columns))
    return list(rows.under_header(islice(lines, header, None), wanted, columns))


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
