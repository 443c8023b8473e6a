"""Whether one gold is a number, text, or maths to be worked out."""

import re
from typing import Literal

from afcurl.core.numbers import as_number
from afcurl.grading.maths.compare import is_too_large, is_words
from afcurl.grading.maths.literals import is_literal
from afcurl.grading.maths.notation import normalise
from afcurl.grading.maths.quantity import read_quantity


def form_of(gold: str) -> Literal["number", "maths", "text"]:
    if as_number(gold) is not None and not re.match(r"0\d{3}", gold):
        return "number"
    if is_too_large(gold):
        return "text"
    text = normalise(gold)
    if is_literal(text) or is_words(text):
        return "text"
    return "number" if read_quantity(text) else "maths"
