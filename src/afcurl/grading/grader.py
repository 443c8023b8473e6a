"""What every grader does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from afcurl.core.types import Completion, Problem
from afcurl.grading.boxes import Span


@dataclass(frozen=True)
class Verdict:
    correct: bool
    terms: Mapping[str, float] = field(default_factory=dict)  # added to the reward


class Grader(Protocol):
    def same(self, answer: str, gold: str) -> bool:
        """Whether `answer` says what `gold` says."""

    def judge(self, answer: str, problem: Problem, completion: str) -> Verdict:
        """Whether `answer`, which was extracted from `completion`, is right."""
        return Verdict(any(self.same(answer, gold) for gold in (problem.answer, *problem.also)))

    def answers(self, spans: list[Span], completion: Completion) -> list[Span]:
        """Return the answers of a completion in which a JSON region has found these spans."""
        return spans

    def fits(self, answer: str, problem: Problem) -> bool:
        """Whether `answer` is of the task's kind: one of the labels, or a value without working."""

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        """The answer that a text gives without marking it."""
