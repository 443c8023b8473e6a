"""Whether a data set's golds are labels, and which."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from afcurl.core.config.schema import Grading
from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import as_number
from afcurl.grading.labels import fold

MAX_LABELS = 1000
_MOST_SPELLINGS = 100 * MAX_LABELS
_MAX_WORDS = 20  # with grader.find_labels=words
_MAX_BARE_NUMBERS = 10  # where nothing says that they are labels, as the answers to sums recur too


class Labels(NamedTuple):
    choices: tuple[str, ...]
    of_gold: Mapping[str, str]  # a gold that is not here is no label


def find_labels(golds: Iterable[str], settings: Grading, known: Sequence[str], declared: bool) -> Labels | None:
    """`known` are those of training. `declared` says that the column is named as a table's target, or as labels."""
    counts, finds_any = Counter(golds), settings.find_labels == "any"
    if len(counts) > _MOST_SPELLINGS and not (declared or settings.choices or settings.kind == "choice"):
        return None
    keys = {text: _key(text) if finds_any else fold(text) for text in (*counts, *known, *settings.choices)}
    if settings.choices:
        labels = {keys[label]: label for label in settings.choices}
    elif settings.kind in ("auto", "choice"):
        of_training = {keys[label]: label for label in known}
        strays = {gold for gold in _strays(counts) if keys[gold] not in of_training} if finds_any else set()
        counts = Counter({gold: count for gold, count in counts.items() if gold not in strays})
        labels = dict(sorted({keys[gold]: gold for gold, _ in reversed(counts.most_common())}.items()))
        if labels.keys() & of_training.keys():  # a small test file may lack some
            labels |= of_training
        elif settings.kind == "auto" and not _recur(counts, len(labels), finds_any, declared):
            return None
    else:
        return None
    of_gold = {gold: labels[keys[gold]] for gold in counts if keys[gold] in labels}
    return Labels(tuple(labels.values()), of_gold) if labels else None


def _key(text: str) -> str:
    """1 and 1.0 are one label. 01 is a code."""
    return re.sub(r"(?<=\d)\.0+$", "", fold(text))


def _recur(counts: Counter[str], labels: int, finds_any: bool, declared: bool) -> bool:
    if not 2 <= labels <= counts.total() / 2:
        return False
    if not finds_any:
        return labels <= _MAX_WORDS and all(re.fullmatch(r"[^\W\d_][\w '/-]*", gold) for gold in counts)
    kind = _usual_kind(counts)
    if labels > MAX_LABELS and declared:
        raise AfcurlError(f"There are {labels:,} different labels, over the limit of {MAX_LABELS:,}. Merge rare ones.")
    if declared or kind == "word":
        return labels <= MAX_LABELS
    return kind == "number" and labels <= min(_MAX_BARE_NUMBERS, max(2, counts.total() / 10))


def _strays(counts: Counter[str]) -> set[str]:
    """Cells that stand alone and are not of the others' kind."""
    usual = _usual_kind(counts)
    return {gold for gold, count in counts.items() if count == 1 and usual and _kind(gold) != usual}


def _usual_kind(counts: Counter[str]) -> str | None:
    kinds: Counter[str] = Counter()
    for gold, count in counts.items():
        kinds[_kind(gold)] += count
    ((kind, count),) = kinds.most_common(1) or [("", 0)]
    return kind if count > 1 and counts.total() - count <= max(1, counts.total() / 10) else None


def _kind(gold: str) -> str:
    if as_number(gold) is not None:
        return "number"
    # \w lacks the vowel signs of Indian and other scripts.
    letters = "".join(character for character in gold if not unicodedata.category(character).startswith("M"))
    return "word" if re.fullmatch(r"[^\W\d_][\w '’/&,.:?!\u200c\u200d-]*", letters) else "other"
