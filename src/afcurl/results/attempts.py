"""A model's attempts at a set of problems."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from afcurl.core.types import Problem
from afcurl.grading.labels import fold
from afcurl.grading.rewards import Rewards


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

    @property
    def boxed(self) -> bool:
        return self.extracted is not None


ByProblem = Sequence[Sequence[Attempt]]


def with_rewards(attempt: Attempt, problem: Problem, rewards: Rewards) -> Attempt:
    terms = rewards.terms(problem, attempt.completion)
    return replace(attempt, terms=terms, reward=rewards.total(terms) if rewards.are_whole else None)


def by_problem(attempts: Sequence[Attempt], k: int) -> ByProblem:
    return [attempts[start : start + k] for start in range(0, len(attempts), k)]


def shares(problems: ByProblem, measure: str) -> list[float]:
    return [sum([getattr(one, measure) for one in attempts]) / len(attempts) for attempts in problems]


def budgets(cap: int) -> list[int]:
    return sorted({max(1, cap * part // 32) for part in (1, 2, *range(4, 33, 4))})


def only_answer(problems: ByProblem) -> str | None:
    """The one answer that it gives whenever it gives any, if it mostly does, and the golds differ."""
    answers = [one.extracted for attempts in problems for one in attempts if one.extracted is not None]
    if len(answers) < max(2, sum(map(len, problems)) / 2) or len({attempts[0].answer for attempts in problems}) < 2:
        return None
    return answers[0] if len(set(map(fold, set(answers)))) == 1 else None


def guess_accuracy(problems: ByProblem) -> float:
    """The score of always giving the commonest answer."""
    return max(Counter(attempts[0].answer for attempts in problems).values()) / len(problems)
