"""When two spellings are one label."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from afcurl.grading.maths.notation import without_fonts

_WRAPPERS = ('""', "''", "“”", "**", "``", "$$")


@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    """Remove what carries no meaning: spacing, fonts, quotes and a closing full stop."""
    plain = re.sub(r"\\([_ &#%$])", r"\1", unicodedata.normalize("NFKC", without_fonts(text)))
    plain = " ".join(plain.split()).removesuffix(".")
    # Three stars are a rating, and not one star in italics.
    while plain[:1] + plain[-1:] in _WRAPPERS and plain.strip(plain[0] + plain[-1]):
        plain = plain[1:-1].strip()
    return plain


def fold(text: str) -> str:
    """Tidy the text, and drop its letter case too."""
    return tidy(text).casefold()


def label_of(answer: str, labels: Sequence[str]) -> str | None:
    """Return the label that `answer` is, also in brackets as in (B). Letter case counts only to tell labels apart."""
    for spelled in (tidy, fold):
        spellings = (spelled(answer), spelled(answer).removeprefix("(").removesuffix(")"))
        for label in labels:
            if spelled(label) in spellings:
                return label
    return None
