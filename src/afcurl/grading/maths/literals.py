"""Dates, codes, ranges, ratios and phrases. They have digits and signs, but nothing in them is to be worked out."""

import re

from afcurl.grading.maths.notation import squeezed
from afcurl.grading.maths.quantity import read_quantity
from afcurl.grading.maths.units import Unit, read_unit

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
_RANGE = re.compile(rf"(-?{_NUMBER})( ?[%°]| ?[a-zA-Z]{{1,12}})? ?(?:-| to |\\to |\\sim )( ?-?{_NUMBER})(\D.*)?")
_OPERATOR = re.compile(r"[\\^_{}=<>!|]|(?<=.)\+")
_SIMPLE_TERM = re.compile(r"-?\d*[A-Z](?:[-/]\d)?|\d[-/][A-Z]")
_FORMS = re.compile(
    r"\d([-/.])\d+\1\d"  # a date, a version or a telephone number
    r"|\d ?: ?[\d.]+ ?: ?\d"  # a ratio of three
    r"|\d\)? \d+-\d"
    r"|(?<![\d.,])0\d+[-/]|[-/]0\d"  # a padded part
    r"|[a-zA-Z]\d"
    r"|[a-zA-Z]{2}[-/ ]\d"
    r"|^#?(?=.*\d)(?=.*[A-Z])[A-Z\d]+(?:[-/.][A-Z\d]+)*$"
    r"|(?<![\w.])(?!abc|xyz|and\b)[^\W\d_]{3,}(?!\w)"  # a word
)
_PADDED = re.compile(r"0\d{3,}|0\d+/\d+|\d+/0\d+")  # competitions pad their answers to three digits


def is_literal(text: str, is_gold: bool = True) -> bool:
    """Of normalised text. A gold is never a sum still to be done, but an answer such as 10-3 may be."""
    if _PADDED.fullmatch(text):
        return is_gold
    if read_quantity(text) or _SIMPLE_TERM.fullmatch(text) or is_tally(text):
        return False
    if span := _range(text):
        low, high = (float(end) for end in span[0])
        return is_gold or " to " in text or ("- " not in text and low < high)
    return not _OPERATOR.search(text) and bool(_FORMS.search(text))


def is_tally(text: str) -> bool:
    """Return whether the text lists numbers that each name what they count, as "4 cats, 9 dogs" does."""
    counts = [read_quantity(part.strip()) for part in re.split(r",? and |, |(?<!\d),|;", text)]
    return len(counts) > 1 and all(count and count.unit.words for count in counts)


def same_literal(answer: str, gold: str) -> bool:
    given, wanted = _range(answer), _range(gold)
    if given and wanted:
        return given[0] == wanted[0] and all(unit.agrees_with(other) for unit in given[1] for other in wanted[1])
    return spelling(answer) == spelling(gold)


def spelling(text: str) -> str:
    """Without letter case and spacing, and with H_{2}O as H2O."""
    return squeezed(re.sub(r"_\{(\d+)\}", r"\1", text).casefold())


def _range(text: str) -> tuple[tuple[str, ...], list[Unit]] | None:
    """Its two ends as they are written, and the unit after each."""
    if not (match := _RANGE.fullmatch(text)):
        return None
    units = [read_unit(re.sub("^ ?%", " percent", tail or "")) for tail in match.group(2, 4)]
    ends = tuple(re.sub("[, ]", "", end) for end in match.group(1, 3))
    return None if None in units else (ends, [unit for unit in units if unit])
