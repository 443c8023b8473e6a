"""What follows a number: a unit, which Pint knows, or the name of what is counted."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product
from math import isclose, prod
from typing import Any, NamedTuple

from afcurl.grading.maths.scales import CJK, is_scale

# These only look like numbers: 千克 is a kilogram, 三角形 a triangle, and 조각 a piece.
CJK_NOUN = "[百千兆](?:[克米瓦卡焦帕伏赫升牛欧]|字节|比特)|.[角边邊]形|조각"

_MAX_WORDS = 12
_WORD = re.compile(r"(/|[°¢]|[^\W\d_]+(?:['’-][^\W\d_]+)*)(?: ?\^ ?\{ ?(-?[1-4]) ?\})?")
# Words that change or blur the number before them.
_HEDGE = re.compile(
    r"(?:or|and|not|no|plus|minus|negative|least|most|over|under|above|below|than|maybe|perhaps|possibly|wrong"
    r"|incorrect|false|factorial|root|power|choose|mod|divided|halved|halves|half|twice|doubled?|tripled?|pi)s?"
)
# Hedges that may begin a compound noun, as in "power tools" and "wrong answers".
_COMPOUND = re.compile(r"(?:power|root|double|triple) \w{3,}|(?:negative|wrong|incorrect|false) \w+[^isu]s")
# Chinese, Japanese and Korean join their numerals and hedges to the counter.
_CJK_HEDGE = re.compile(
    r"[零一二三四五六七八九十百两兩半打多余餘几幾或和加减不非没错负約约超之乘乗弱強백십반쯤]|^[成割折来여할]|[平立次]方$|[かや]$"
    r"|以[上下内]|左右|上下|前後|未満|程度|至少|可能|根号|[くぐ]らい|ほど|ない|または|ダース|이[상하내]|초과|정도|또는|아[니님]|다스|제곱$"
)
_DATA_UNIT = re.compile(r"((?i:[kmgtp]))(i?)(bit|b|B)(ps)?")
_CARDINAL = re.compile(
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|\w*illion|dozen|lakh|crore|bn|grand)s?"
)
_ORDINAL = re.compile(r"third|fifth|eighth|ninth|twelfth|(?:four|six|seven|ten|eleven|\w+teen|\w+tie|hundred)th")
_PART = re.compile(rf"(?:{_ORDINAL.pattern})s|(?:thousand|\w*illion)ths?")
_FILLERS = {"a", "an", "the", "of", "each", "total", "all", "altogether", "left", "more", "old", "long", "unit"}
_POWERS_BEFORE, _POWERS_AFTER = {"square": 2, "sq": 2, "cubic": 3, "cu": 3}, {"squared": 2, "cubed": 3}
_LETTERS = "mgshlLNJWVAKCF"  # any other letter is a variable
_PREFIXES = {"", "peta", "tera", "giga", "mega", "kilo", "hecto", "deci", "centi", "milli", "micro", "nano", "pico"}
_PREFIXES |= {"kibi", "mebi", "gibi", "tebi"}
_IRREGULAR = {"people": "person", "children": "child", "men": "man", "women": "woman", "mice": "mouse"}
_IRREGULAR |= {"geese": "goose", "teeth": "tooth"}
_CURRENCIES = {"dollar": ("usd",), "cent": ("¢",), "euro": ("eur",), "gbp": (), "yen": ("jpy",), "rupee": ("inr",)}
# Where everyday writing means something else than Pint does, or may mean two things.
_READINGS: dict[str, tuple[str, ...]] = {
    **{spelling: (name,) for name, others in _CURRENCIES.items() for spelling in (name, *others)},
    **dict.fromkeys(("°", "degree", "deg"), ("degree", "celsius", "fahrenheit")),
    "C": ("celsius", "coulomb"),
    "F": ("fahrenheit", "farad"),
    "pound": ("pound", "gbp"),
    "amp": ("ampere",),
    "ton": ("ton", "tonne"),
    "Nm": ("joule",),
    "kmh": ("kph",),
    "hz": ("hertz",),
    "ev": ("eV",),
    "kwh": ("kWh",),
    "bps": ("bit/s",),
    "Bps": ("byte/s",),
    **dict.fromkeys(("am", "pm", "at", "an", "as", "unit"), ()),
}


class _Size(NamedTuple):
    factor: float
    dimensions: frozenset[tuple[str, float]]


@dataclass(frozen=True)
class Unit:
    """Words with their powers. They are looked up only when two must be compared, as loading Pint takes a second."""

    words: tuple[tuple[str, int], ...] = ()

    def agrees_with(self, other: "Unit") -> bool:
        """A unit or a noun may be left out, but it may not be another. Nothing is converted."""
        if not self.words or not other.words or self == other:
            return True
        (sizes, nouns), (other_sizes, other_nouns) = self._meaning(), other._meaning()
        if sizes and other_sizes:
            alike = any(a.dimensions == b.dimensions and isclose(a[0], b[0]) for a in sizes for b in other_sizes)
            return alike and (nouns <= other_nouns or other_nouns <= nouns)
        return (not sizes and nouns <= other_nouns) or (not other_sizes and other_nouns <= nouns)

    def _meaning(self) -> tuple[list[_Size], set[str]]:
        """Every size that its units may have together, and its nouns."""
        units = [[_raised(size, power) for size in _sizes(word)] for word, power in self.words if _sizes(word)]
        nouns = {_stem(word) for word, _ in self.words if not _sizes(word) and word.lower() not in _FILLERS}
        return [*map(_product, product(*units))] if units else [], nouns - {"unit"}


def read_unit(text: str) -> Unit | None:
    """None unless all of normalised `text`, which follows a number, is a unit or the name of what is counted."""
    text = re.sub(r"(?i)\b([ap])\.m\b", r"\1m", text)
    text = re.sub(r"(?<=[a-zA-Z}]) ?\\cdot(?= ?[a-zA-Z])", " ", text)
    text = re.sub(r"(?:\\mu|μ) ?", " u", re.sub(r"\\Omega|Ω", " ohm", text)).replace(" umeter", " um")
    text = re.sub(r"(?i:°|\bdeg(?:rees?)?) ?(C|F|K|(?i:celsius|fahrenheit|kelvin))\b", _temperature, text)
    if not text.strip():
        return Unit()
    if _WORD.sub("", text).strip(" ().。-") or text.rstrip().endswith(("/", "-")):
        return None
    found = _WORD.findall(text)
    if not 0 < len(found) <= _MAX_WORDS or re.match(r" ?[/\\-]|[a-zA-Z](?![a-zA-Z/])", text):
        return None  # 5m, without a space, is a product
    words = [word for word, _ in found]
    if any(map(_changes_number, words, [*words[1:], ""])) or not _may_lead(words[0], text[0] == " "):
        return None
    return Unit(tuple(_with_powers(found)))


def _temperature(scale: re.Match[str]) -> str:
    return {"c": " celsius", "f": " fahrenheit", "k": " kelvin"}[scale[1][0].lower()]


def _changes_number(word: str, following: str) -> bool:
    """ "7 fifths" is not 7, but "7 fifth graders" and "7 five-dollar bills" are."""
    parts = word.lower().split("-")
    if _ORDINAL.fullmatch(parts[-1]):
        return not following or bool(_sizes(following)) or following.lower() in _FILLERS
    if re.search(CJK, word):
        word = re.sub(CJK_NOUN, "_", word)
        return bool(_CJK_HEDGE.search(word)) or any(map(is_scale, word))
    if _CARDINAL.fullmatch(parts[-1]) or _PART.fullmatch(parts[-1]) or is_scale(parts[-1]) or is_scale(word.lower()):
        return True
    noun = [*parts, following.lower()][1].partition("-")[0]
    if _COMPOUND.fullmatch(f"{parts[0]} {noun}") and noun not in _FILLERS:
        parts = parts[1:]
    return any(map(_HEDGE.fullmatch, parts))


def _may_lead(word: str, is_apart: bool) -> bool:
    """Short words and those that touch the number are variables, unless they are units."""
    if word.lower() in _POWERS_AFTER:
        return False
    is_noun = bool(re.match(CJK, word)) or (is_apart and max(map(len, word.split("-"))) > 2)
    return is_noun or word.lower() in ("am", "pm", *_POWERS_BEFORE) or word in _READINGS or bool(_sizes(word))


def _with_powers(found: Sequence[tuple[str, str]]) -> Iterator[tuple[str, int]]:
    names = [word.lower() for word, _ in found]
    sign, power = 1, 1
    for place, (word, exponent) in enumerate(found):
        is_last = place == len(found) - 1
        if names[place] in ("/", "per") or (names[place] in ("a", "an") and place and not is_last):
            sign = -1
        elif names[place] in _POWERS_BEFORE and not is_last:
            power = _POWERS_BEFORE[names[place]]
        elif names[place] not in _POWERS_AFTER and not (names[place] == "in" and place and not is_last):
            after = 1 if is_last else _POWERS_AFTER.get(names[place + 1], 1)
            if not place or _stem(word) != _stem(names[place - 1]):  # as in "$5 dollars"
                yield word, sign * power * after * int(exponent or 1)
            power = 1


def _stem(noun: str) -> str:
    """The same for a singular and its plural."""
    noun = re.sub("['’-]", "", noun.lower())
    noun = _IRREGULAR.get(noun, noun)
    return re.sub(r"(?:ves?|fe?s?)$", "f", re.sub(r"(?:ies?|y)$", "i", noun)).rstrip("es") or noun


@lru_cache(maxsize=4096)
def _sizes(word: str) -> tuple[_Size, ...]:
    """What the word may be as a unit. Pint is only ever given one word, so it evaluates nothing."""
    if data := _DATA_UNIT.fullmatch(word):  # Pint would read Mb as megabarns
        prefix = (data[1].upper() + data[2]) if data[2] or data[1] not in "kK" else "k"
        name = prefix + ("B" if data[3] == "B" else "bit")
        return (_size(f"{name}/s" if data[4] else name),)
    spellings = [word] if len(word) == 1 else [word, word.lower()]
    for spelling in (*spellings, *([word.lower().removesuffix("s")] if len(word) > 3 else ())):
        if spelling in _READINGS:
            return tuple(map(_size, _READINGS[spelling]))
    if len(word) == 1 and word not in _LETTERS:
        return ()
    for spelling in spellings:
        for prefix, name, _ in sorted(_registry().parse_unit_name(spelling)):
            # Pint would read "cats" as hundredths of an atmosphere, and "ab" as attobarns.
            is_symbol = spelling.endswith(symbol := _registry().get_symbol(name)) and (
                not symbol.islower() or symbol in ("m", "g", "s", "l", "mol", "cal", "bar", "psi")
            )
            if prefix in _PREFIXES and (spelling.startswith(prefix) or is_symbol or name in ("gram", "meter")):
                return (_size(prefix + name),)
    return ()


def _size(name: str) -> _Size:
    if name in _CURRENCIES:
        return _Size(1.0, frozenset({(name, 1.0)}))
    zero, one = (_registry().Quantity(value, name).to_root_units() for value in (0.0, 1.0))
    if zero.magnitude:  # a scale with a zero of its own, such as Celsius or the decibel
        return _Size(1.0, frozenset({(_registry().get_name(name), 1.0)}))
    return _Size(one.magnitude, frozenset(one.unit_items()))


def _raised(size: _Size, power: int) -> _Size:
    return _Size(size.factor**power, frozenset((name, own * power) for name, own in size.dimensions))


def _product(sizes: Sequence[_Size]) -> _Size:
    powers: Counter[str] = Counter()
    for size in sizes:
        powers.update(dict(size.dimensions))
    return _Size(prod(size.factor for size in sizes), frozenset(pair for pair in powers.items() if pair[1]))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
