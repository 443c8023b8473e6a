"""Numbers and mathematics, which are worked out before they are compared. Any golds that fit no other kind end here."""

from dataclasses import dataclass
from typing import Self

from afcurl.core.errors import AfcurlError
from afcurl.grading.forms import form_of
from afcurl.tasks.kind import Golds, Kind


@dataclass(frozen=True)
class Maths(Kind):
    name = "maths"
    description = "numbers or maths, compared by value"

    @classmethod
    def fit(cls, golds: Golds) -> Self:
        forms = [*map(form_of, {example.problem.answer for example in golds.sample()})]
        is_amount = len(golds.counts) > 2 and forms.count("number") >= 0.9 * len(forms)
        names_grader = golds.grading.kind != "auto" or golds.grading.function
        if golds.is_declared and is_amount and not names_grader and golds.column not in ("answer", "result"):
            raise AfcurlError(
                f"'{golds.column}' holds {len(golds.counts):,} different amounts, and afcurl does no regression: sort "
                "them into a few labels, or set grader.kind to choice if they are codes, or to math if each is exact."
            )
        return cls()
