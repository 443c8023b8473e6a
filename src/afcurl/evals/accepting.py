"""The confidence from which a prediction is accepted."""

import logging
from collections.abc import Sequence
from itertools import groupby
from math import inf

from afcurl.core.errors import AfcurlError
from afcurl.core.stats import wilson_interval

log = logging.getLogger(__name__)


def check_share(share: float) -> None:
    if not 0 < share <= 1:
        raise AfcurlError(f"--accept takes a share above 0 and up to 1, such as 0.95, and not {share:g}.")


def threshold_for(share: float, answers: Sequence[tuple[float, bool]]) -> float:
    """Return the lowest confidence at which `share` of the accepted answers are right.

    Each answer is its confidence, and whether it is right.
    """
    threshold, kept, accepted, right = inf, (0, 0), 0, 0
    for confidence, equals in groupby(sorted(answers, reverse=True), key=lambda answer: answer[0]):
        verdicts = [is_right for _, is_right in equals]
        accepted, right = accepted + len(verdicts), right + sum(verdicts)
        if right / accepted >= share:
            threshold, kept = confidence, (right, accepted)
    if threshold == inf:
        log.warning("At no confidence are %g%% of the dev answers right, so nothing is accepted.", 100 * share)
        return threshold
    right, accepted = kept
    low, high = wilson_interval(right / accepted, accepted)
    log.info(
        "Accepting from a confidence of %.3g. That accepts %d of %d dev answers, and %d are right (%.0f%% to %.0f%%).",
        *(threshold, accepted, len(answers), right, 100 * low, 100 * high),
    )
    if accepted == len(answers):
        log.warning("Dev meets --accept %g without declining anything, so even doubtful answers pass. Raise it.", share)
    return threshold
