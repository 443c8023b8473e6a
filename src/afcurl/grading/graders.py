"""The graders by name, and the small ones: exact text, a choice among labels, a number, and the user's function."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from math import isfinite
from numbers import Real
from typing import Any

from afcurl.core.config.schema import Grading
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem
from afcurl.grading.grader import Grader, Verdict
from afcurl.grading.labels import fold, label_of
from afcurl.grading.maths.compare import equal, is_too_large
from afcurl.grading.maths.grader import MathGrader, with_decimal_points
from afcurl.grading.maths.literals import same_literal
from afcurl.grading.maths.notation import normalise
from afcurl.grading.maths.quantity import read_quantity
from afcurl.grading.structured import JsonGrader
from afcurl.grading.user_code import load_function

_BEFORE_ANSWER = r"(?:\b(?:is|are|was|were)(?: the| an?)?|:)"


class ExactGrader(Grader):
    def same(self, answer: str, gold: str) -> bool:
        return fold(answer) == fold(gold)

    def fits(self, answer: str, problem: Problem) -> bool:
        return True

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        return text.strip().rpartition("\n")[2] or None


class TextGrader(ExactGrader):
    """Also forgives how dashes, ranges and the spaces around punctuation are written."""

    def same(self, answer: str, gold: str) -> bool:
        if super().same(answer, gold):
            return True
        return not (is_too_large(answer) or is_too_large(gold)) and same_literal(*map(_as_words, (answer, gold)))

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        """Its last line, or the gold if that line ends in it, as in "The part is the main bearing."."""
        line = super().read_unmarked(text, problem)
        if line and not problem.answer:  # In predicting, the last such ending is the answer.
            return re.split(f"{_BEFORE_ANSWER} ", line)[-1].strip(' .!*"')
        for gold in (problem.answer, *problem.also):
            ending = rf"{_BEFORE_ANSWER} \W*{re.escape(fold(gold))}\W*$"
            if line and re.search(ending, fold(line)):
                return gold
        return line


def _as_words(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", normalise(text))


class ChoiceGrader(Grader):
    def same(self, answer: str, gold: str) -> bool:
        return label_of(answer, [gold]) is not None

    def judge(self, answer: str, problem: Problem, completion: str) -> Verdict:
        """A label that is a number may be written as any number may, as a few answers to sums can look like labels."""
        golds = (problem.answer, *problem.also)
        verdict = Verdict(label_of(answer, (*golds, *problem.choices)) in golds)
        if verdict.correct or as_number(problem.answer) is None or self.fits(answer, problem):
            return verdict
        return Verdict(bool(re.search(r"\d", answer)) and equal(answer, problem.answer))

    def fits(self, answer: str, problem: Problem) -> bool:
        return label_of(answer, (*problem.choices, *problem.also)) is not None

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        """The one label that the text names. "not safe" does not also name "safe", nor the article "a" "A"."""
        labels = sorted(problem.choices, key=len, reverse=True)
        case_matters = len(set(map(fold, labels))) < len(labels)
        words = [
            re.escape(label) if len(label) == 1 or case_matters else f"(?i:{re.escape(label)})" for label in labels
        ]
        pattern = r"(?<!\w)(?<!\d\.)(?:" + "|".join(f"({word})" for word in words) + r")(?!\w|\.\d)"
        named = {match.lastindex for match in re.finditer(pattern, text)}
        return labels[(named.pop() or 1) - 1] if len(named) == 1 else None


class NumberGrader(MathGrader):
    def __init__(self, relative: float, absolute: float) -> None:
        self._relative, self._absolute = Fraction(str(relative)), Fraction(str(absolute))

    def same(self, answer: str, gold: str) -> bool:
        if is_too_large(answer):
            return False
        answer = with_decimal_points(answer, gold)
        given, wanted = read_quantity(normalise(answer)), read_quantity(normalise(gold))
        if given is None or wanted is None or not given.has_unit_of(wanted):
            return False
        return abs(given.value - wanted.value) <= max(self._absolute, self._relative * abs(wanted.value))


class FunctionGrader(ExactGrader):
    """`function(answer, problem, completion)` returns a bool, or a dict of "correct" and further reward terms."""

    def __init__(self, name: str) -> None:
        self._function = load_function(name, "grader.function")

    def judge(self, answer: str, problem: Problem, completion: str) -> Verdict:
        result = self._function(answer, problem, completion)
        terms: dict[str, Any] = dict(result) if isinstance(result, Mapping) else {"correct": result}
        correct = terms.pop("correct", None)
        if correct not in (True, False) or not all(isinstance(x, Real) and isfinite(x) for x in terms.values()):
            raise TypeError(f"it returned {result!r:.80}, not True, False or a dict of 'correct' and finite numbers")
        return Verdict(bool(correct), {str(name): float(value) for name, value in terms.items()})

    def fits(self, answer: str, problem: Problem) -> bool:
        return not problem.choices or ChoiceGrader().fits(answer, problem)

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        if problem.choices:
            return ChoiceGrader().read_unmarked(text, problem)
        reader = MathGrader() if read_quantity(normalise(problem.answer)) else ExactGrader()
        return reader.read_unmarked(text, problem)


GRADERS: dict[str, Callable[[Grading], Grader]] = {
    "math": lambda _: MathGrader(),
    "exact": lambda _: ExactGrader(),
    "choice": lambda _: ChoiceGrader(),
    "number": lambda settings: NumberGrader(settings.relative_tolerance, settings.absolute_tolerance),
    "json": lambda _: JsonGrader(),
    "function": lambda settings: FunctionGrader(settings.function),
}


def named_grader(settings: Grading) -> Grader | None:
    """Return the grader that the settings name. With `auto`, the kind of task brings its own."""
    kind = "function" if settings.function else settings.kind
    return None if kind == "auto" else GRADERS[kind](settings)
