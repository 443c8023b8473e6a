"""Multiple choice: a row's options, how they are put in its question, and which of them its gold names."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.numbers import as_number
from afcurl.grading.labels import fold
from afcurl.problems.fields import as_list, as_text, without_error

_LISTS = ("choices", "options", "answer_choices", "answer_options", "possible_answers", "candidates")
_ONE_EACH = re.compile(r"((?:option|choice|answer|opt?)_?)?([a-z]|\d)")
_OWN_LETTER = re.compile(r"\(?([A-Za-z])(?: ?\)|[.:] ) ?")
_NAMED_LETTER = re.compile(r"(?i)(?:(?:option|choice)[ _]?)?\(?([a-z\d])[).]?")


class Options(NamedTuple):
    texts: Sequence[str]
    marks: Sequence[str]  # what the file calls each

    @property
    def letters(self) -> tuple[str, ...]:
        return tuple(ascii_uppercase[: len(self.texts)])

    def after(self, question: str) -> str:
        """Unless the question lists them itself."""
        pairs = list(zip(self.letters, self.texts, strict=True))
        if all(text in question and re.search(rf"\b{letter} ?[).:]", question) for letter, text in pairs):
            return question
        return "\n".join([question, *(f"{letter}) {text}" for letter, text in pairs)])

    def spellings(self, index: int) -> tuple[str, ...]:
        """Other ways to give that option. Its text alone is one, unless it could be taken for a letter."""
        letter, text = self.letters[index], self.texts[index]
        alone = [] if fold(text).strip("()").upper() in self.letters else [text]
        return (*(form.format(letter, text) for form in ("{}) {}", "({}) {}", "{}. {}")), *alone)


def option_columns(names: Sequence[str]) -> list[str]:
    """One that holds a list, or one for each option, as in A, B, C or option_1, option_2."""
    if listed := [name for name in _LISTS if name in names]:
        return listed[:1]
    groups: dict[str, dict[str, str]] = {}
    for match in filter(None, map(_ONE_EACH.fullmatch, names)):
        groups.setdefault(match[1] or "", {})[match[2]] = match[0]
    for start, group in groups.items():
        marks = "".join(sorted(group))
        orders = [ascii_uppercase.lower()]
        if start and "answer" not in start:
            orders += ["123456789", "0123456789"]
        if len(marks) > (1 if start else 2) and any(order.startswith(marks) for order in orders):
            return [group[mark] for mark in marks]
    return []


def options_in(values: Mapping[str, Any], columns: Sequence[str]) -> Options | None:
    field = [values.get(name) for name in columns] if len(columns) > 1 else values.get(*columns or ["question"])
    if not columns:
        field = field.get("choices") if isinstance(field, Mapping) else None
    if isinstance(field, str):
        field = _listed_in(field.strip())
    if isinstance(field, Mapping):
        is_by_part = isinstance(field.get("text"), list)
        marks, field = (field.get("label"), field["text"]) if is_by_part else (list(field), list(field.values()))
    elif isinstance(field, list) and all(isinstance(option, Mapping) for option in field):
        marks, field = [option.get("label") for option in field], [option.get("text") for option in field]
    else:
        marks = None
    return _options(field, marks) if isinstance(field, list) else None


def _options(cells: Sequence[Any], marks: Any) -> Options | None:
    texts = [without_error(as_text(cell)) for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) > len(ascii_uppercase):
        raise BadRow(f"it has {len(texts)} options, over the limit of {len(ascii_uppercase)}")
    if not all(texts):
        raise BadRow("one of its options is empty")
    letters = list(ascii_uppercase[: len(texts)])
    leads = [_OWN_LETTER.match(text) for text in texts]
    if [lead and lead[1].upper() for lead in leads] == letters:
        texts = [text[lead.end() :].strip() for text, lead in zip(texts, leads, strict=True) if lead]
    has_marks = isinstance(marks, list) and len(marks) >= len(texts) and all(marks)
    return Options(texts, [*map(as_text, marks)] if has_marks else letters) if len(texts) > 1 else None


def _listed_in(cell: str) -> Any:
    """Of one cell, as pandas writes a list or as people letter one."""
    if cell.startswith(("[", "{")) and (wrapped := as_list(f"[{cell}]")):
        return wrapped[0]
    parts, rest = list[str](), cell
    for letter in ascii_uppercase:
        before, *after = re.split(rf"(?:^|[\s,;|]+)\(?(?i:{letter})(?: ?\)|[.:] )", rest, maxsplit=1)
        if not after:
            break
        parts, rest = [*parts, before], after[0]
    if len(parts) > 1:
        return [*parts[1:], rest]
    return next((cell.split(separator) for separator in "\n|;," if separator in cell), None)


def _by_letter(gold: str, options: Options) -> int | None:
    named = _NAMED_LETTER.fullmatch(gold)
    marks = [mark.casefold() for mark in options.marks]
    if (mark := (named[1] if named else gold).casefold()) in marks:
        return marks.index(mark)
    lead = _OWN_LETTER.match(gold)
    index = _by_text(gold[lead.end() :], options) if lead else None
    return index if lead and index is not None and options.letters[index] == lead[1].upper() else None


def _by_text(gold: str, options: Options) -> int | None:
    if gold in options.texts:
        return options.texts.index(gold)
    return next((index for index, text in enumerate(options.texts) if fold(text) == fold(gold)), None)


def _counted_from(first: int) -> Callable[[str, Options], int | None]:
    def index_of(gold: str, options: Options) -> int | None:
        number = as_number(gold)
        return int(number) - first if number is not None and number - first in range(len(options.texts)) else None

    return index_of


_WAYS = {"letter": _by_letter, "text": _by_text, "index0": _counted_from(0), "index1": _counted_from(1)}
_IN_WORDS = {"letter": "letter", "text": "text", "index0": "number, from 0", "index1": "number, from 1"}


def way_of_naming(cases: Iterable[tuple[str, str, Options]], known: str = "") -> str | None:
    """Return the way, if any, that fits most of these places, golds and options. The `known` way wins a tie."""
    cases = list(cases)
    read = {way: [index_of(gold, options) for _, gold, options in cases] for way, index_of in _WAYS.items()}
    fits = {way: len(cases) - indices.count(None) for way, indices in read.items()}
    best, *others = (way for way in fits if fits[way] == max(fits.values()))
    if known in (best, *others) and fits[known]:
        return known
    for other in others:
        for (origin, gold, _), one, two in zip(cases, read[best], read[other], strict=True):
            if one != two:
                raise AfcurlError(
                    f"{origin}: the answer {gold!r:.40} may be an option's {_IN_WORDS[best]}, or its "
                    f"{_IN_WORDS[other]}. Say which, with --set columns.option_by={best} or "
                    f"--set columns.option_by={other}"
                )
    # Columns called a, b and c may hold a sum's numbers, which a few golds equal by chance.
    return best if fits[best] and (best == "letter" or 2 * fits[best] >= len(cases)) else None


def index_named(gold: str, options: Options, way: str) -> int:
    """A row may differ from the rest, as long as it is not a number."""
    ways = [way] if as_number(gold) is not None else [way, "letter", "text"]
    for index in (_WAYS[own](gold, options) for own in ways):
        if index is not None:
            return index
    raise BadRow(f"its answer {gold!r:.40} names none of its {len(options.texts)} options")
