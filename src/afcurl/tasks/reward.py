"""Completions that the user's own functions score. The rows need no golds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from afcurl.core.attempts import Attempt, ByProblem
from afcurl.core.stats import Estimate, paired_change
from afcurl.core.types import Problem
from afcurl.grading.grader import Grader
from afcurl.grading.labels import fold
from afcurl.problems.layouts import Example
from afcurl.tasks.kind import Kind, MainChange, MainScore, Reading

_NEARLY_ALL = 0.9
_FEW_PROBLEMS = 4


@dataclass(frozen=True)
class NoGolds(Kind):
    name = "none"
    description = "none, so only a reward function can judge"

    def read(self, example: Example) -> Problem:
        return replace(example.problem, answer="", choices=(), also=())


@dataclass(frozen=True)
class UserReward(Kind):
    """The reward gives the verdict. Where every row has a gold, accuracy is measured beside it."""

    name = "reward"
    description = "whatever your reward functions score"
    score_name = "reward"
    needs_marker = False
    writes_working = False

    golds: Kind

    @property
    def of_golds(self) -> Kind:
        return self.golds

    def read(self, example: Example) -> Problem:
        return self.golds.read(example)

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "golds": self.golds.record()}

    def grader(self) -> Grader:
        return self.golds.grader()

    def prompt_defaults(self, system: str) -> dict[str, Any]:
        return {"prompt.system": ""}

    def credit(self, attempt: Attempt, reading: Reading) -> float:
        return attempt.reward or 0.0

    def main_score(self, problems: ByProblem) -> MainScore:
        rewards = self.credits(problems)
        mean = fmean(rewards)
        spread = paired_change([reward - mean for reward in rewards], [0.0] * len(rewards))
        return MainScore(self.score_name, mean, mean + spread.low, mean + spread.high, guess=None)

    def change(self, after: Sequence[float], before: Sequence[float], problems: ByProblem) -> Estimate:
        return paired_change(after, before)

    def only_answer(self, problems: ByProblem) -> str | None:
        """A reward that ignores the question is often best earned by one text."""
        completions = [attempts[0].completion for attempts in problems]
        ((text, count),) = Counter(map(fold, completions)).most_common(1)
        if len(problems) < _FEW_PROBLEMS or count < _NEARLY_ALL * len(problems):
            return None
        return next(completion for completion in completions if fold(completion) == text)

    def improvement(self, details: Mapping[str, Any]) -> str:
        return "train for more --steps, or give a reward that also pays for coming close"

    def comparison_details(self, change: MainChange) -> dict[str, Any]:
        ends = dict(zip(("difference", "low", "high"), change.difference, strict=True))
        return {"reward_change": {"base": change.base, "trained": change.trained.value, **ends}}
