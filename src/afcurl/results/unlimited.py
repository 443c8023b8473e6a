"""A run within its budget, beside the untrained model with room to finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from afcurl.core.attempts import Attempt
from afcurl.core.stats import paired_difference
from afcurl.results.survey import forgiven


@dataclass(frozen=True)
class Unlimited:
    """Stored as JSON under these names, which docs/evaluation.md explains."""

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
