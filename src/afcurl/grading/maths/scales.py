"""Scale words, such as "million", "Millionen" and "万". Those of other languages come from CLDR, through Babel."""

import pickle
import re
import unicodedata
from functools import cache
from pathlib import Path

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
SCALES |= {"billion": 10**9, "bn": 10**9, "trillion": 10**12, "quadrillion": 10**15}
CJK = "[\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3]"
# These are scale words in one language and singular nouns in another, as in the Turkish "5 bin" and "1 bin".
ALSO_NOUNS = ("bin", "bill", "mill", "mano")

# CLDR has no dozens, tens or hundreds, nor the Thai hundred thousand joined to its noun.
_SMALL_SCALE = re.compile(
    r"(?:dutzend|douzaine|docena|dozzin|d[uú]zia|dozijn|duss?in|tusina|tuzin|tucet|tuct|düzine|lusin|дюжин"
    r"|dizaine|decena|dezena|decin|десят[ко]|hundert|honderd|hundra|hundrede|centaine|centena|centinai|сот[ен])\w{0,2}"
    r"|cien|cientos?|cento|cem|сот|yüz|ratus|trăm|chục|แสน\w*"
)


def scale_of(word: str) -> int | None:
    """Return the number that the word multiplies by, or None if there is none or languages disagree on it."""
    word = word.casefold()
    if english := SCALES.get(word.removesuffix("s")):
        return english
    values = _cldr_scales().get(word, set())
    return min(values) if len(values) == 1 else None


def is_scale(word: str) -> bool:
    """Return whether a lower-case word is a scale in some language. A long one may have a case ending."""
    stems = [word, *(stem for stem in (word[:-1], word[:-2]) if len(stem) > 5)]
    in_cldr = word not in ALSO_NOUNS and any(stem.casefold() in _cldr_scales() for stem in stems)
    return in_cldr or bool(_SMALL_SCALE.fullmatch(word))


@cache
def _cldr_scales() -> dict[str, set[int]]:
    from babel import localedata

    scales: dict[str, set[int]] = {}
    for locale in localedata.locale_identifiers():
        # Babel's own loader would merge each locale with its parents, and keep them all in memory.
        formats = pickle.loads(Path(localedata.resolve_locale_filename(locale)).read_bytes())
        for by_plural in formats.get("compact_decimal_formats", {}).values():
            for patterns in by_plural.values() if isinstance(by_plural, dict) else ():
                for magnitude, form in patterns.items():
                    pattern = unicodedata.normalize("NFKC", form.pattern.partition(";")[0])  # such as "00 Mio'.'"
                    word = re.sub("[0'.\u200e\u200f]", "", pattern).strip().casefold()
                    # Shorter forms, such as "m" and "mi", are more often units.
                    if (len(word) > 2 or re.fullmatch(CJK, word)) and word not in ("min", "mile") and "0" in pattern:
                        scales.setdefault(word, set()).add(int(magnitude) // 10 ** (pattern.count("0") - 1))
    return scales
