"""What kind of answer a data set has, which decides how it is graded."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.grading.maths.compare import is_too_large, is_words
from afcurl.grading.maths.literals import is_literal
from afcurl.grading.maths.notation import normalise
from afcurl.grading.maths.quantity import read_quantity
from afcurl.grading.structured import is_structured

Kind = Literal["numbers", "maths", "text", "json"]

GRADED = {
    "labels": "labels",
    "numbers": "numbers, compared by value",
    "maths": "maths, worked out where it is maths",
    "text": "text, compared letter by letter but for case and spacing",
    "json": "JSON, compared by value",
    "none": "none, so only a reward function can judge",
}
_LOOKED_AT = 2000
_MOSTLY = 0.8


def kind_of(gold: str) -> Kind:
    if as_number(gold) is not None and not re.match(r"0\d{3}", gold):
        return "numbers"
    if is_too_large(gold):
        return "text"
    text = normalise(gold)
    if is_literal(text) or is_words(text):
        return "text"
    return "numbers" if read_quantity(text) else "maths"


def are_structured(problems: Sequence[Problem]) -> bool:
    some = problems[:: len(problems) // _LOOKED_AT + 1]
    return 2 * sum(is_structured(problem.answer) for problem in some) > len(some)


def kind_of_all(problems: Sequence[Problem]) -> Kind:
    """In a column of codes, 007 and 1E5 are codes too. Any mixture is maths, which tells each gold's kind itself."""
    if are_structured(problems):
        return "json"
    kinds = Counter(kind_of(problem.answer) for problem in problems[:: len(problems) // _LOOKED_AT + 1])
    if kinds["text"] >= _MOSTLY * kinds.total():
        return "text"
    return "numbers" if kinds["numbers"] == kinds.total() else "maths"
