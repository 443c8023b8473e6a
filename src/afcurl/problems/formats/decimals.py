"""Whether 3,5 in a text file is three and a half."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.problems.formats.rows import Row

log = logging.getLogger(__name__)

_COMMA_DECIMAL = re.compile(r"[-+−]?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?(?:\s?[%€])?")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}(?:\s?[%€])?")
_POINT_DECIMAL = re.compile(r"[-+−]?[\d,]*\.\d+%?|\d{1,3}(,\d{3}){2,}")
_LIST = re.compile(r"-?\d+(?:,-?\d+){2,}|-?\d+,-\d+|[(\[]-?\d+,-?\d+[)\]]")
_REMEDY = "Say which mark this file uses, with --set columns.decimal=, or --set columns.decimal=."
_ROWS_WARNED_OF = 10_000


def are_commas(table: Iterable[Row], used: Sequence[str], separator: str, columns: Columns) -> bool:
    """Spreadsheets leave the comma as a separator where it is the decimal mark, but people do so elsewhere too."""
    if columns.decimal:
        return columns.decimal == ","
    if separator == "," or not (separator == ";" or columns.reads_all):
        _, commas, points = _evidence(islice(table, _ROWS_WARNED_OF), used, True)
        if commas and not points:
            log.warning("%s is read as a list, and not as a number. %s", commas, _REMEDY)
        return False
    doubt, commas, points = _evidence(table, used, columns.reads_all)
    if doubt and bool(commas) == points:
        raise AfcurlError(f"{doubt} may or may not be a decimal mark. {_REMEDY}")
    return bool(commas)


def with_points(row: Row, used: Sequence[str]) -> Row:
    return row._replace(values={**row.values, **{name: _with_point(row.values[name]) for name in used}})


def _evidence(table: Iterable[Row], used: Sequence[str], minds_lists: bool) -> tuple[str, str, bool]:
    """The first comma that may be a decimal mark, the first that cannot group thousands, and any sign against both."""
    doubt, commas, points = "", "", False
    for row in table:
        for name in used:
            cell = (row.values[name] or "").strip()
            if "," in cell and _COMMA_DECIMAL.fullmatch(cell):
                doubt = doubt or f"{row.origin}: the comma in {cell}"
                commas = commas or ("" if _EITHER.fullmatch(cell) else f"{row.origin}: {cell}")
            elif not points and not _EITHER.fullmatch(cell):
                points = bool(_POINT_DECIMAL.fullmatch(cell) or (minds_lists and _LIST.fullmatch(cell)))
    return doubt, commas, points


def _with_point(cell: str | None) -> str | None:
    if cell and _COMMA_DECIMAL.fullmatch(cell.strip()):
        return re.sub(r"[. \xa0\u202f](?=\d)", "", cell.strip()).replace(",", ".")
    return cell
