"""Plain numbers, with their scale words and units, as exact fractions."""

import re
from dataclasses import dataclass
from fractions import Fraction

from afcurl.grading.maths.scales import ALSO_NOUNS, CJK, scale_of
from afcurl.grading.maths.units import CJK_NOUN, Unit, read_unit

RELATIVE_TOLERANCE = Fraction(1, 10**6)
_FLOAT_DIGITS = 15

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,2}(?: \d{3})+|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d*)?|\.\d+)"
_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<whole>\d+) ?\\frac\{(?P<top>\d+)\}\{(?P<bottom>\d+)\}",
        r"(?P<whole>\d+)(?: | and )(?P<top>\d+) ?/ ?(?P<bottom>\d+)",
        rf"\\frac\{{ ?(?P<top>-? ?{_DECIMAL}) ?\}}\{{ ?(?P<bottom>-? ?{_DECIMAL}) ?\}}",
        rf"(?P<top>{_DECIMAL}) ?/ ?(?P<bottom>-?{_DECIMAL})",
        r"(?P<decimal>\d*\.\d*)\\(?:overline|bar)\{(?P<repeat>\d+)\}",
        rf"(?P<decimal>{_DECIMAL}) ?[eE](?P<power>[-+]?\d{{1,3}})(?!\d)",
        rf"(?:(?P<decimal>{_DECIMAL}) ?(?:\\cdot|x) ?)?10 ?\^ ?\{{ ?(?P<power>[-+]?\d{{1,3}}) ?\}}",
        rf"(?P<decimal>{_DECIMAL})",
    )
]
_NEXT_WORD = re.compile(rf" ?(?!{CJK_NOUN})({CJK}|[^\s\d.,;()/%^-]{{2,}})\.?")


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    last_place: Fraction | None = None  # of a decimal that may have been rounded
    percent: bool = False
    unit: Unit = Unit()  # noqa: RUF009 (immutable)

    def has_unit_of(self, other: "Quantity") -> bool:
        if self.percent != other.percent and (other if self.percent else self).unit.words:
            return False
        return self.unit.agrees_with(other.unit)

    def equals(self, other: "Quantity") -> bool:
        # 12.5% is both 12.5, to a question that asks for a percentage, and 0.125.
        readings = [(self, other)]
        if self.percent != other.percent:
            readings.append((self._as_share(), other._as_share()))
        same = any(a.value == b.value or a.rounds(b.value) or b.rounds(a.value) for a, b in readings)
        return same and self.has_unit_of(other)

    def rounds(self, exact: Fraction) -> bool:
        """Whether this is `exact`, rounded or cut short by no more than the tolerance."""
        gap = abs(self.value - exact)
        return self.last_place is not None and gap < self.last_place and gap <= RELATIVE_TOLERANCE * abs(exact)

    def _as_share(self) -> "Quantity":
        return Quantity(self.value / 100, self.last_place and self.last_place / 100) if self.percent else self


def read_quantity(text: str) -> Quantity | None:
    """The number that normalised `text` is, or None if it is anything more."""
    sign, text = re.fullmatch(r" ?([-+]?) ?(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    match = next(filter(None, (form.match(text) for form in _FORMS)), None)
    if match is None:
        return None
    try:
        value, last_place = _value(match.groupdict())
    except (ValueError, ZeroDivisionError):
        return None
    rest = text[match.end() :]
    if "top" in match.groupdict() and re.match(r" ?[a-zA-Z]\b", rest):
        return None  # a fraction of a variable
    while (word := _NEXT_WORD.match(rest)) and (scale := scale_of(word[1])):
        if value == 1 and word[1].lower() in ALSO_NOUNS:
            break
        value, last_place, rest = value * scale, None, rest[word.end() :]
    percent = re.match(r" ?(?:%|per ?cent\b)", rest)
    unit = read_unit(rest[percent.end() :] if percent else rest)
    if unit is None:
        return None
    return Quantity(-value if sign == "-" else value, last_place, bool(percent), unit)


def _value(parts: dict[str, str | None]) -> tuple[Fraction, Fraction | None]:
    numbers = {name: re.sub("[, ]", "", text) for name, text in parts.items() if text is not None}
    if "top" in numbers:
        return int(numbers.get("whole", 0)) + Fraction(numbers["top"]) / Fraction(numbers["bottom"]), None
    decimal = numbers.get("decimal", "1")
    places = decimal.partition(".")[2]
    scale = Fraction(10) ** int(numbers.get("power", 0))
    value, last_place = Fraction("0" + decimal) * scale, scale / 10 ** len(places)
    if repeat := numbers.get("repeat"):
        return value + last_place * Fraction(int(repeat), 10 ** len(repeat) - 1), None
    significant = len(decimal.replace(".", "").strip("0"))
    # 34.0 and 2.5e4 are whole numbers, not roundings.
    if not places.strip("0") or (value.denominator == 1 and significant < 6):
        return value, None
    if significant > _FLOAT_DIGITS:
        last_place = value / 10 ** (_FLOAT_DIGITS - 1)  # the digits after these are a float's noise
    return value, last_place
