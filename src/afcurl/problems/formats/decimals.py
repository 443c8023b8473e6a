"""Whether 3,5 in a text file is three and a half."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from afcurl.core.errors import AfcurlError
from afcurl.problems.formats.rows import Row

log = logging.getLogger(__name__)

_COMMA_DECIMAL = re.compile(r"[-+−]?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?(?:\s?[%€])?")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}(?:\s?[%€])?")
_POINT_DECIMAL = re.compile(r"[-+−]?[\d,]*\.\d+%?|\d{1,3}(,\d{3}){2,}")
_LIST = re.compile(r"-?\d+(?:,-?\d+){2,}|-?\d+,-\d+|[(\[]-?\d+,-?\d+[)\]]")
_REMEDY = "Say which mark this file uses, with --set columns.decimal=, or --set columns.decimal=."
_ROWS_WARNED_OF = 10_000


class _Evidence(NamedTuple):
    doubt: str  # the first comma that may be a decimal mark
    comma: str  # the first comma that cannot group thousands
    against_commas: bool
    has_point: bool


def decimal_mark(rows: Iterable[Row], used: Sequence[str], separator: str, in_training: str) -> str:
    """Return the file's mark, or nothing if it has none. Where its numbers leave doubt, training's mark holds."""
    found = _evidence(islice(rows, _ROWS_WARNED_OF) if separator == "," else rows, used)
    if in_training == "," and not found.against_commas:
        return ","
    if found.comma and not found.against_commas:
        # Spreadsheets give up the comma as a separator where it is the decimal mark.
        if separator != ",":
            return ","
        log.warning("%s is read as a list, and not as a number. %s", found.comma, _REMEDY)
    is_settled = not found.comma and (found.against_commas or in_training)
    if found.doubt and separator != "," and not is_settled:
        raise AfcurlError(f"{found.doubt} may or may not be a decimal mark. {_REMEDY}")
    return "." if found.has_point or found.against_commas else ""


def with_points(row: Row, used: Sequence[str]) -> Row:
    changed = {name: _with_point(row.values[name]) for name in used if name in row.values}
    return row._replace(values={**row.values, **changed})


def _evidence(rows: Iterable[Row], used: Sequence[str]) -> _Evidence:
    doubt = comma = ""
    against_commas = has_point = False
    for row in rows:
        for name in used:
            cell = (row.values.get(name) or "").strip()
            if "," in cell and _COMMA_DECIMAL.fullmatch(cell):
                doubt = doubt or f"{row.origin}: the comma in {cell}"
                comma = comma or ("" if _EITHER.fullmatch(cell) else f"{row.origin}: {cell}")
            elif _EITHER.fullmatch(cell):
                has_point = True
            elif not against_commas:
                against_commas = bool(_POINT_DECIMAL.fullmatch(cell) or _LIST.fullmatch(cell))
    return _Evidence(doubt, comma, against_commas, has_point)


def _with_point(cell: str | None) -> str | None:
    if cell and _COMMA_DECIMAL.fullmatch(cell.strip()):
        return re.sub(r"[. \xa0\u202f](?=\d)", "", cell.strip()).replace(",", ".")
    return cell
