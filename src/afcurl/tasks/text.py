"""Words, dates and codes. Nothing is worked out, so 007 is not 7."""

from dataclasses import dataclass
from typing import Self

from afcurl.grading.forms import form_of
from afcurl.grading.grader import Grader
from afcurl.grading.graders import TextGrader
from afcurl.tasks.kind import Golds, Kind

_MOSTLY = 0.8


@dataclass(frozen=True)
class Text(Kind):
    name = "text"
    description = "text, compared letter by letter but for case and spacing"

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        forms = [form_of(example.problem.answer) for example in golds.sample()]
        return cls() if forms and forms.count("text") >= _MOSTLY * len(forms) else None

    def grader(self) -> Grader:
        return TextGrader()
