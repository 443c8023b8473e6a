"""What each of the user's reward functions makes of a model, and of its change from its base."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import TypedDict

from afcurl.core.attempts import ByProblem
from afcurl.core.stats import paired_change
from afcurl.grading.labels import fold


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
    attempts = [attempt for attempts in problems for attempt in attempts]
    return RewardScores(
        None if first.reward is None else fmean(attempt.reward or 0.0 for attempt in attempts),
        {name: fmean(attempt.terms[name] for attempt in attempts) for name in first.terms},
        len({fold(attempts[0].completion) for attempts in problems}) / len(problems),
    )


def term_changes(trained: ByProblem, base: ByProblem) -> dict[str, Change]:
    return {name: _change(trained, base, name) for name in trained[0][0].terms if name in base[0][0].terms}


def _change(trained: ByProblem, base: ByProblem, term: str) -> Change:
    after, before = ([fmean(one.terms[term] for one in attempts) for attempts in side] for side in (trained, base))
    difference, low, high = paired_change(after, before)
    return Change(base=fmean(before), trained=fmean(after), difference=difference, low=low, high=high)
