"""The probability from which a label is given, so that enough of its rows are found."""

import logging
from collections.abc import Mapping, Sequence
from math import ceil, inf

from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.numbers import as_number
from afcurl.core.stats import wilson_interval
from afcurl.grading.labels import label_of

log = logging.getLogger(__name__)


def parse_recall(given: str, labels: Sequence[str], names: Sequence[str]) -> tuple[str, float]:
    """Return the label and its recall. `names` are the words for a file's labels 0, 1, 2 and so on."""
    if not labels:
        raise AfcurlError("--recall is for a run on labels, and this one is not.")
    name, _, number = (part.strip() for part in given.rpartition("="))
    if not name or (share := as_number(number)) is None or not 0 < share <= 1:
        raise AfcurlError(f"--recall takes a label and a share up to 1, such as '{labels[-1]}=0.9', and not '{given}'.")
    name = {str(place): word for place, word in enumerate(names)}.get(name, name)
    if (label := name if name in labels else label_of(name, labels)) is None:
        raise AfcurlError(
            f"--recall names '{name:.60}', which is not one of the run's labels.{did_you_mean(name, labels)}"
        )
    return label, share


def threshold_for_recall(
    label: str, share: float, rows: Sequence[Mapping[str, float]], golds: Sequence[str], weights: Sequence[float]
) -> float:
    """Return the highest threshold that finds `share` of the label's rows. `rows` hold each label's probability."""
    # A row where the label is already the likeliest needs no threshold.
    scores = [inf if row[label] == max(row.values()) else row[label] for row in rows]
    own = sorted((score for score, gold in zip(scores, golds, strict=True) if gold == label), reverse=True)
    if not own:
        raise AfcurlError(
            f"No dev row has the label '{label}', so its recall cannot be set. Train with a --dev that has."
        )
    threshold = own[ceil(round(share * len(own), 6)) - 1]
    given = [(gold, weight) for score, gold, weight in zip(scores, golds, weights, strict=True) if score >= threshold]
    precision = sum(weight for gold, weight in given if gold == label) / sum(weight for _, weight in given)
    found = sum(score >= threshold for score in own)
    low, high = wilson_interval(found / len(own), len(own))
    log.info(
        "'%s' is given %s. On dev that finds %d of its %d rows (%.0f%% to %.0f%%), at a precision of %.0f%%.",
        label,
        "only where it is the likeliest label" if threshold == inf else f"from a probability of {threshold:.3g}",
        *(found, len(own), 100 * low, 100 * high, 100 * precision),
    )
    return threshold
