"""A run within its budget, beside the untrained model with room to finish."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from afcurl.core.attempts import Attempt
from afcurl.core.stats import paired_difference
from afcurl.results.survey import forgiven

_AS_ACCURATE = 0.05  # the largest loss that the interval may leave open
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Unlimited:
    """Stored as JSON under these names, which docs/reference.md explains."""

    problems: int
    max_new_tokens: int
    accuracy: float  # with its format forgiven
    finished_rate: float
    mean_tokens: float
    run_accuracy: float
    run_mean_tokens: float
    lead: float
    lead_low: float
    lead_high: float


def beside_unlimited(trained: Sequence[Attempt], untrained: Sequence[Attempt], max_new_tokens: int) -> Unlimited:
    """The untrained model may have been given only the first of the problems."""
    trained = trained[: len(untrained)]
    after, before = [attempt.correct for attempt in trained], forgiven(untrained)
    lead = paired_difference(after, before)
    return Unlimited(
        problems=len(untrained),
        max_new_tokens=max_new_tokens,
        accuracy=fmean(before),
        finished_rate=fmean(attempt.finished for attempt in untrained),
        mean_tokens=fmean(attempt.tokens for attempt in untrained),
        run_accuracy=fmean(after),
        run_mean_tokens=fmean(attempt.tokens for attempt in trained),
        lead=lead.value,
        lead_low=lead.low,
        lead_high=lead.high,
    )


def in_words(unlimited: Unlimited, may_boast: bool) -> Iterator[str]:
    """Say how the two compare, unless the problems are too few to tell, and then give the figures."""
    if (how := _standing(unlimited)) and (may_boast or unlimited.lead_high < 0):
        limit = "no limit" if unlimited.finished_rate >= _NEARLY_ALL else f"{unlimited.max_new_tokens:,} tokens"
        share = unlimited.run_mean_tokens / unlimited.mean_tokens
        yield f"It is {how} the untrained model with {limit}, in {share:.0%} of the tokens."
    yield (
        f"With room for {unlimited.max_new_tokens:,} tokens and its format forgiven, the untrained model scores "
        f"{unlimited.accuracy:.1%} in {unlimited.mean_tokens:.0f} tokens, on {unlimited.problems:,} of the problems. "
        f"The run scores {unlimited.run_accuracy:.1%} on those in {unlimited.run_mean_tokens:.0f}."
    )


def _standing(unlimited: Unlimited) -> str:
    if unlimited.lead_low > 0:
        return "more accurate than"
    if unlimited.lead_high < 0:
        return "less accurate than"
    return "as accurate as" if unlimited.lead_low > -_AS_ACCURATE else ""
