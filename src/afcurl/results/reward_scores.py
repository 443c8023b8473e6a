"""What the user's reward functions make of a model, and of its change from its base."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TypedDict

from afcurl.grading.labels import fold
from afcurl.results.attempts import Attempt, ByProblem
from afcurl.results.stats import paired_change

_NEARLY_ALL = 0.9
_FEW_PROBLEMS = 4


class Change(TypedDict):
    base: float
    trained: float
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class RewardScores:
    """Stored as JSON under these names. `reward` is None where the built-in one is a part of it."""

    reward: float | None
    terms: Mapping[str, float]
    distinct_rate: float  # of the problems' first completions


def reward_scores(problems: ByProblem) -> RewardScores | None:
    if not (first := problems[0][0]).terms:
        return None
    attempts = [one for own in problems for one in own]
    return RewardScores(
        None if first.reward is None else fmean(one.reward or 0.0 for one in attempts),
        {name: fmean(one.terms[name] for one in attempts) for name in first.terms},
        len(_texts(problems)) / len(problems),
    )


def reward_change(trained: ByProblem, base: ByProblem) -> Change | None:
    return None if trained[0][0].reward is None else _change(trained, base, lambda one: one.reward or 0.0)


def term_changes(trained: ByProblem, base: ByProblem) -> dict[str, Change]:
    def of(name: str) -> Change:
        return _change(trained, base, lambda one: one.terms[name])

    return {name: of(name) for name in trained[0][0].terms if name in base[0][0].terms}


def only_completion(problems: ByProblem) -> str | None:
    """A reward that ignores the question is often best earned by one text."""
    ((text, count),) = _texts(problems).most_common(1)
    if len(problems) < _FEW_PROBLEMS or count < _NEARLY_ALL * len(problems):
        return None
    return next(own[0].completion for own in problems if fold(own[0].completion) == text)


def _texts(problems: ByProblem) -> Counter[str]:
    return Counter(fold(own[0].completion) for own in problems)


def _change(trained: ByProblem, base: ByProblem, value: Callable[[Attempt], float]) -> Change:
    after, before = ([fmean(map(value, own)) for own in side] for side in (trained, base))
    difference, low, high = paired_change(after, before)
    return Change(base=fmean(before), trained=fmean(after), difference=difference, low=low, high=high)
