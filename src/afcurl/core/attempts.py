"""A model's attempts at a set of problems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from afcurl.core.types import question_key


@dataclass(frozen=True)
class Attempt:
    """Stored as JSON under these names."""

    prompt: str
    answer: str
    completion: str
    tokens: int
    finished: bool
    extracted: str | None
    correct: bool
    lenient: bool
    forced: bool
    think_chars: int = 0
    regions: Sequence[Sequence[int]] = ()  # the start and end of each marked answer, in characters
    correct_within: Sequence[int] = ()  # the budgets at which it would have been correct, had it been cut off
    terms: Mapping[str, float] = field(default_factory=dict)  # of the user's reward functions
    reward: float | None = None  # their weighted sum, where they are the whole reward
    lenient_answer: str | None = None  # what `lenient` was judged by, where no answer is marked
    forced_answer: str | None = None  # likewise for `forced`

    @property
    def boxed(self) -> bool:
        return self.extracted is not None


ByProblem = Sequence[Sequence[Attempt]]


def by_problem(attempts: Sequence[Attempt], k: int) -> ByProblem:
    return [attempts[start : start + k] for start in range(0, len(attempts), k)]


def shares(problems: ByProblem, measure: str) -> list[float]:
    return [sum([getattr(one, measure) for one in attempts]) / len(attempts) for attempts in problems]


def budgets(cap: int) -> list[int]:
    return sorted({max(1, cap * part // 32) for part in (1, 2, *range(4, 33, 4))})


def problem_of(attempts: Sequence[Attempt]) -> tuple[str, str]:
    return question_key(attempts[0].prompt), attempts[0].answer


def golds_of(problems: ByProblem) -> list[str]:
    return [attempts[0].answer for attempts in problems]
