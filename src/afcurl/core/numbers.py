"""A cell that holds a plain number."""

import re
import unicodedata
from collections.abc import Sequence
from math import isfinite

_PLAIN = re.compile(r"[-+−]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")


def as_number(text: str) -> float | None:
    """A comma groups thousands: a file's decimal commas are points by now."""
    if not _PLAIN.fullmatch(text := unicodedata.normalize("NFKC", text)):
        return None
    return number if isfinite(number := float(text.replace("−", "-").replace(",", ""))) else None


def mostly_numbers(cells: Sequence[str]) -> list[float]:
    """Those of a column. Empty unless nearly all its cells are numbers."""
    numbers = [number for number in map(as_number, cells) if number is not None]
    return numbers if len(numbers) >= 0.9 * len(cells) else []
