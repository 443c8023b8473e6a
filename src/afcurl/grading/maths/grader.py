"""The maths grader. Notation, structure and plain numbers are settled here; algebra goes to a child process."""

import re

from afcurl.core.types import Problem
from afcurl.grading.grader import Grader, Verdict
from afcurl.grading.maths.compare import equal, is_too_large, list_items
from afcurl.grading.maths.notation import normalise, squeezed
from afcurl.grading.maths.quantity import read_quantity

_MATHS = re.compile(
    r"\$\$([^$]+)\$\$|(?<!\\)\$(?!\s)([^$\n]+)(?<![\s\\])\$(?!\d)|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL
)
_NUMBER = re.compile(
    r"(?:(?<![\w)}])[-−])?(?:\\[dt]?frac\{\d+\}\{\d+\}|(?<![\^_\d])(?<![\^_]\{)"
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)|(?<!\d,)\d+,\d\d?(?![.,]?\d)|\d+|(?<![\w.])(?=\.\d))(?:\.\d+)?(?:/\d+|[eE][-+]?\d+)?(?:\\?%)?)"
)
_DIGITS = re.compile(r"\d+(?:\.\d+)?")
# A comma before three digits groups thousands, unless what stands before it cannot begin a group.
_DECIMAL_COMMA = re.compile(
    r"(?<![\d.,])(?![1-9]\d{0,2}(?:,|\{,\})\d{3}(?!\d))([1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,|\{,\})(\d++)(?![.,]\d)"
)
_SUM = re.compile(r"[\d)}](?:[-+^]|\\cdot)[-\d({]|\d\(-?\d")
_QUOTIENT = re.compile(r"[\d)]/[-\d(]|\\frac")
_READ_CHARACTERS = 2000


class MathGrader(Grader):
    def same(self, answer: str, gold: str) -> bool:
        return equal(with_decimal_points(answer, gold), gold)

    def judge(self, answer: str, problem: Problem, completion: str) -> Verdict:
        return Verdict(super().judge(answer, problem, completion).correct and not _copies_question(answer, problem))

    def fits(self, answer: str, problem: Problem) -> bool:
        """As many values as the gold has, each a plain number if the gold's are, and no working."""
        if is_too_large(answer) or is_too_large(problem.answer):
            return answer == problem.answer
        answer = with_decimal_points(answer, problem.answer)
        given, wanted = list_items(normalise(answer)), list_items(normalise(problem.answer))
        if all(map(read_quantity, wanted)):
            values = [re.sub(r"^[a-zA-Z]\s*=", "", item) for item in given]
            return len(set(given)) <= len(wanted) and all(map(read_quantity, values))
        equations = max(1, problem.answer.count("="))
        brief = len(answer) <= 3 * len(problem.answer) + 40
        return brief and len(set(given)) <= len(wanted) and all(item.count("=") <= equations for item in given)

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        """The last number, or the last formula if that comes later."""
        text = text[-_READ_CHARACTERS:]
        numbers, formulas = list(_NUMBER.finditer(text)), list(_MATHS.finditer(text))
        if formulas and (not numbers or formulas[-1].end() >= numbers[-1].end()):
            return next(filter(None, formulas[-1].groups())).rpartition("=")[2].strip() or None
        if numbers:
            return numbers[-1][0]
        words = re.findall(r"\w+", text)
        return words[-1] if words else None


def with_decimal_points(answer: str, gold: str) -> str:
    """Where the gold is one number, `8,50` is eight and a half, and no list."""
    if "," not in answer or is_too_large(answer) or is_too_large(gold) or not read_quantity(normalise(gold)):
        return answer
    return _as_points(answer)


def _as_points(text: str) -> str:
    return _DECIMAL_COMMA.sub(lambda number: f"{number[1].replace('.', '')}.{number[2]}", text)


def _copies_question(answer: str, problem: Problem) -> bool:
    """Return whether the answer is only a sum of the question's own numbers, where the gold has worked it out."""
    if not (gold := re.fullmatch(r"-?[$€£]?[\d,]+(\.\d+)?", problem.answer)):
        return False
    written = normalise(_as_points(answer))
    # A fraction is a fair way to write a number that is not whole.
    is_unworked = _SUM.search(squeezed(written)) or (not gold[1] and _QUOTIENT.search(squeezed(written)))
    if not is_unworked or "=" in written:
        return False
    question = normalise(_as_points(problem.prompt))
    if "^" in written or read_quantity(written):  # A power or a fraction is a number, unless the question wrote it.
        return squeezed(written) in squeezed(question)
    return {*_DIGITS.findall(written)} <= {*_DIGITS.findall(question)}
