"""Whether two answers are the same: as lists, tuples, intervals, equations, words or values."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate

from afcurl.grading.maths.child import same_by_algebra
from afcurl.grading.maths.literals import is_literal, is_tally, same_literal, spelling
from afcurl.grading.maths.notation import normalise, squeezed
from afcurl.grading.maths.quantity import read_quantity
from afcurl.grading.maths.scales import CJK
from afcurl.grading.maths.units import Unit, read_unit

MAX_CHARACTERS = 12_000
MAX_DEPTH = 100
SECONDS = 5.0

_UNIT_CHARACTERS = 200
_VARIABLE = r"(?:[a-zA-Z]|\\(?!pi\b|infty\b)[a-zA-Z]+)(?: ?_\{[^{}]*\})?"
_NAME = re.compile(
    rf"(?:{_VARIABLE}|\\angle ?[A-Z]+|[A-Z]{{2,4}}|[a-zA-Z][a-z]{{2,}}(?: [a-zA-Z]+)*)(?: ?\([^()]*\))?|\([a-z, ]+\)"
)
_MEMBER = re.compile(rf"^{_VARIABLE} ?\\in\b ?")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '’-]+[^\W\d_]+)*")
# These words after an option's letter take it back, or name another option.
_OTHER_OPTION = re.compile(r"\b(?:(?i:or|not|maybe|perhaps|possibly|wrong|incorrect)|[A-H]+|[b-h]|a$)\b")
_COUNTED = re.compile(r"(?<=\d)(?: [^\W\d_]{2,}+(?: ?/ ?[^\W\d_]++)?){1,4}")
_ORDER = r"(\\le\b|\\ge\b|<|>)"


def equal(answer: str, gold: str) -> bool:
    if answer.strip() == gold.strip():
        return bool(gold.strip())
    if is_too_large(answer) or is_too_large(gold):
        return False
    try:
        return _Comparison().whole(normalise(answer), normalise(gold))
    except RecursionError:
        return False


def is_too_large(text: str) -> bool:
    """To be read in time."""
    depths = accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[(\[{}\])]", text))
    return len(text) > MAX_CHARACTERS or any(depth > MAX_DEPTH for depth in depths)


def list_items(text: str) -> list[str]:
    """The values of a list or a set, with both signs of a plus-minus."""
    text = _MEMBER.sub("", text)
    if text.startswith("\\{") and text.endswith("\\}") and _encloses(text[1:]):
        text = text[2:-2].strip()
    # A comma with spaces after it parts a list even where one without them groups thousands.
    parts = [text] if read_quantity(text) else _split(text, r"(?:[,;] ?)?\b(?:and|or)\b|, |;")
    items = [item for part in parts for item in ([part] if _is_grouped(part) else _split(part, ","))]
    signed = []
    for item in items:
        if re.search(r"\\(pm|mp)\b", item):
            signed += [item.replace("\\pm", a).replace("\\mp", b) for a, b in ("+-", "-+")]
        else:
            signed.append(item)
    return signed


class _Comparison:
    """One comparison, all of whose algebra shares one deadline."""

    def __init__(self) -> None:
        self._seconds_left = SECONDS

    def whole(self, answer: str, gold: str) -> bool:
        if answer == gold or not answer:
            return bool(answer)
        if is_literal(gold) and same_literal(answer, gold):  # whole, as a date or a phrase may hold a comma
            return True
        given, wanted = _as_intervals(answer), _as_intervals(gold)
        if given and wanted and _paired(given, wanted, self._item):
            return True
        given, wanted = list_items(answer), list_items(gold)
        if len(given) > 1 and len(wanted) == 1 and (point := _bracketed(_sides(gold)[-1])):
            # "3, 8" or "x = 3, y = 8" for the point (3, 8). A set, or a list with "or", has no order.
            ordered = point[0] == "()" and not re.search(r"\bor\b|\\\{", answer)
            return ordered and self._in_order(sorted(given, key=_name_of), point[1])
        values = _sides(answer)[-1] if len(given) == 1 else answer
        if len(set(map(_name_of, wanted)) - {""}) == len(wanted) > 1 and "=" not in values:
            point = _bracketed(values)  # and the other way round
            return self._in_order(point[1] if point else given, wanted)
        if len(wanted) == 1:
            return all(self._item(item, wanted[0]) for item in dict.fromkeys(given))
        if is_tally(gold) and not re.search(r"[^\W\d]|°", answer.replace(" and ", " ")):
            # Only their order says what bare numbers count, unless they all count the same thing.
            counts = [*filter(None, map(read_quantity, wanted))]
            if not all(count.has_unit_of(counts[0]) for count in counts):
                return self._in_order(given, wanted)
        return _paired(given, wanted, self._item)

    def _in_order(self, given: Sequence[str], wanted: Sequence[str]) -> bool:
        return len(given) == len(wanted) and all(map(self._item, given, wanted))

    def _item(self, answer: str, gold: str) -> bool:
        if squeezed(answer) == squeezed(gold):
            return bool(answer)
        given, wanted = _sides(answer), _sides(gold)
        if len(given) == len(wanted) == 1:
            return self._value(given[0], wanted[0])
        defined = [re.fullmatch(r"([a-zA-Z]) ?\(([a-z])\)", sides[0]) for sides in (given, wanted)]
        if defined[0] and defined[1] and defined[1][2] not in "".join(given):  # f(x) = 2x is f(n) = 2n
            given = [re.sub(rf"(?<![a-zA-Z\\]){defined[0][2]}(?![a-zA-Z])", defined[1][2], side) for side in given]
        named = [len(sides) > 1 and bool(_NAME.fullmatch(sides[0])) for sides in (given, wanted)]
        if len(given) == len(wanted) == 2 and not (all(named) and squeezed(given[0]) == squeezed(wanted[0])):
            return self._algebra("=".join(given), "=".join(wanted))
        if len(wanted) > 1 and not named[1]:
            return False
        # Every side of a chain must be the gold, or "12 = 16" would be two guesses.
        values = given[1:] if named[0] else given
        if "\\approx" in answer and len(values) == 2:
            return self._approximately(*values) and any(self.whole(value, wanted[-1]) for value in values)
        if len(values) > 1:  # in working, a dash is a minus
            values = [re.sub(r"(?<=\d)-(?=\d)", " - ", value) for value in values]
        *working, result = values
        return self.whole(result, wanted[-1]) and all(self._comes_to(side, wanted[-1]) for side in working)

    def _comes_to(self, side: str, gold: str) -> bool:
        """Working may say what its numbers count, as in "2.5 litres * 3 bottles"."""
        if self.whole(side, gold):
            return True
        bare = _COUNTED.sub("", side)
        return bare != side and bool(read_quantity(gold)) and not read_quantity(side) and self.whole(bare, gold)

    def _value(self, answer: str, gold: str) -> bool:
        given, wanted = read_quantity(answer), read_quantity(gold)
        if given and wanted:
            return same_literal(answer, gold) if is_literal(gold) else given.equals(wanted)
        # A gold in brackets is surely an option, so the option's words may follow its letter.
        option = re.fullmatch(rf"\(?([A-Z])[).:] ?({_WORDS.pattern})", answer)
        if option and gold == f"({option[1]})" and not _OTHER_OPTION.search(option[2]):
            return True
        if any(re.fullmatch(r"\(?[A-Z]\)?", text) for text in (answer, gold)):
            return _option(answer) == _option(gold)
        if any(is_words(text) for text in (answer, gold)):
            return _word(answer) == _word(gold)
        inside = _bracketed(answer), _bracketed(gold)
        if inside[0] and inside[1]:
            brackets = {inside[0][0], inside[1][0]}
            alike = len(brackets) == 1 or (brackets == {"()", "[]"} and len(inside[0][1]) > 2)
            return alike and self._in_order(inside[0][1], inside[1][1])
        cells = _cells(answer), _cells(gold)
        if cells[0] and cells[1]:
            return len(cells[0]) == len(cells[1]) and all(map(self._in_order, cells[0], cells[1]))
        for vector, point in ((cells[0], inside[1]), (cells[1], inside[0])):
            if vector and point and point[0] == "()" and all(len(row) == 1 for row in vector):
                return self._in_order([row[0] for row in vector], point[1])
        if any(inside):
            return False
        if answer.startswith("\\{") and gold.startswith("\\{") and list_items(answer) != [answer]:
            return self.whole(answer, gold)
        bases = [re.fullmatch(r"(\d[0-9A-F.]*)(?:_\{(\d+)\})?", text) for text in (answer, gold)]
        if bases[0] and bases[1]:
            return bases[0][1] == bases[1][1] and len({bases[0][2], bases[1][2]} - {None}) <= 1
        if re.search(r"\d:\d\d|\d ?_", f"{answer} {gold}"):  # a time or a base, which the parser would misread
            return spelling(re.sub(r"\.(?!\d)", "", answer)) == spelling(re.sub(r"\.(?!\d)", "", gold))
        (given_value, unit), (wanted_value, wanted_unit) = _with_unit(answer), _with_unit(gold)
        are_ratios = all(re.fullmatch(r"[\d.]+ ?: ?[\d.]+", text) for text in (answer, gold))  # 2:1 may be a score
        if are_ratios or _is_literal(gold, wanted_value, True) or _is_literal(answer, given_value, False):
            return same_literal(answer, gold)
        return unit.agrees_with(wanted_unit) and self._algebra(given_value, wanted_value)

    def _approximately(self, exact: str, rounded: str) -> bool:
        return self._algebra(_with_unit(exact)[0], _with_unit(rounded)[0], tolerance=0.01)

    def _algebra(self, answer: str, gold: str, tolerance: float = 0.0) -> bool:
        if squeezed(answer) == squeezed(gold):
            return True
        if self._seconds_left <= 0:
            return False
        same, seconds = same_by_algebra(answer, gold, tolerance, self._seconds_left)
        self._seconds_left -= seconds
        return same


def _paired(given: Sequence[str], wanted: Sequence[str], same: Callable[[str, str], bool]) -> bool:
    """Whether the two hold the same items, in any order."""
    if len(given) != len(wanted):
        return False
    left = list(wanted)
    for item in given:
        match = item if item in left else next((other for other in left if same(item, other)), None)
        if match is None:
            return False
        left.remove(match)
    return True


def _split(text: str, separator: str) -> list[str]:
    """Split outside all brackets. An interval's brackets need not match."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"(?P<open>[(\[{{]|\\begin)|(?P<close>[)\]}}]|\\end)|{separator}", text):
        if match["open"] or match["close"]:
            depth += 1 if match["open"] else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def _sides(text: str) -> list[str]:
    return _split(re.sub(r"^(?:=|\\approx) ?", "", text), r"=|\\approx\b")


def _name_of(item: str) -> str:
    sides = _sides(item)
    return sides[0].lstrip("\\") if len(sides) > 1 else ""


def _encloses(text: str) -> bool:
    """Whether the bracket that opens `text` is closed by its last character."""
    depth = 0
    for place, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth == 0:
            return place == len(text) - 1
    return False


def _is_grouped(text: str) -> bool:
    """Whether the commas in `text` group thousands."""
    return "," in text and read_quantity(text.rpartition("=")[2]) is not None and "," not in text.rpartition("=")[0]


def _bracketed(text: str) -> tuple[str, list[str]] | None:
    """The brackets and the members of a tuple or an interval."""
    if not text.startswith(("(", "[")) or not _encloses(text):
        return None
    members = _split(text[1:-1], ", |;")
    if len(members) == 1 or not all(_is_grouped(member) or len(_split(member, ",")) == 1 for member in members):
        members = _split(text[1:-1], "[,;]")
    return (text[0] + text[-1], members) if len(members) > 1 else None


def _cells(text: str) -> list[list[str]] | None:
    matrix = re.fullmatch(r"\\begin\{pmatrix\}(.*?)(?:\\\\ ?)?\\end\{pmatrix\}", text)
    return [_split(row, "&") for row in _split(matrix[1], r"\\\\")] if matrix else None


def _as_intervals(text: str) -> list[str] | None:
    """The intervals of a union, also where it is written as inequalities."""
    text = re.sub(rf"^\\\{{ ?{_VARIABLE} ?(?:\\in ?\\mathbb\{{R\}} ?)?(?:\\mid|[|:])(.*)\\\}}$", r"\1", text)
    text = _MEMBER.sub("", text.strip())
    intervals = [_as_interval(part) for part in _split(text, r"\\cup\b|,? ?\bor\b")]
    return None if None in intervals else [interval for interval in intervals if interval]


def _as_interval(text: str) -> str | None:
    if text in ("\\mathbb{R}", "all real numbers"):
        return "(-\\infty,\\infty)"
    if text.startswith("\\{") or ((inside := _bracketed(text)) and len(inside[1]) == 2):
        return text
    parts = [part.strip() for part in re.split(_ORDER, text)]
    if set(parts[1::2]) <= {">", "\\ge"}:
        parts = [{">": "<", "\\ge": "\\le"}.get(part, part) for part in reversed(parts)]
    if len(parts) == 3 and bool(re.fullmatch(_VARIABLE, parts[0])) != bool(re.fullmatch(_VARIABLE, parts[2])):
        parts = ["-\\infty", "<", *parts] if re.fullmatch(_VARIABLE, parts[0]) else [*parts, "<", "\\infty"]
    if len(parts) != 5 or not re.fullmatch(_VARIABLE, parts[2]) or not set(parts[1::2]) <= {"<", "\\le"}:
        return None
    return f"{'(' if parts[1] == '<' else '['}{parts[0]}, {parts[4]}{')' if parts[3] == '<' else ']'}"


def is_words(text: str) -> bool:
    """Words must not reach the parser, where "east" and "seat" are one product."""
    return bool(_WORDS.fullmatch(text)) and (
        not text.isascii() or any(len(word) > 2 and word not in "abcd xyz" for word in text.split()) or len(text) == 2
    )


def _word(text: str) -> str:
    return text.casefold().replace(" ", "").strip("()")


def _is_literal(text: str, without_unit: str, is_gold: bool) -> bool:
    """A unit's word does not make a phrase of "2x+1 apples"."""
    return is_literal(text, is_gold) and (text == without_unit or not re.search(r"[()/]", without_unit))


def _option(text: str) -> str:
    """The letter of "(D)", "d", "D) 12" or "(D) \\frac{1}{2}". Words after it may say anything, so it is then none."""
    option = re.fullmatch(r"\(?([A-Za-h])\)?|\(?([A-Z])[).:] ?(?=.*[\d\\])((?:[^A-Z]|(?<=[a-z])[A-Z])+)", text)
    if not option or (option[3] and len(list_items(option[3])) > 1):
        return text
    return (option[1] or option[2]).upper()


def _with_unit(text: str) -> tuple[str, Unit]:
    """An expression, and the unit or the per cent sign after it."""
    ending = text[-_UNIT_CHARACTERS:]
    tail = re.search(rf"(?<!\\[a-z])(?: (?=[a-zA-Z]{{2}})[^\d=+]*(?:\^\{{\d\}})?|°|%| ?{CJK}+)$", ending)
    unit = tail and read_unit(" percent" if tail[0] == "%" else tail[0])
    if not tail or not unit or (tail[0] == "°" and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", text)):
        return text, Unit()
    return text.removesuffix(tail[0]), unit
