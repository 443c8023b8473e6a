"""The scores of a decision among labels, where plain accuracy can flatter a model that ignores the rare ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from afcurl.grading.labels import label_of
from afcurl.results.attempts import ByProblem, shares
from afcurl.results.stats import balanced_rate

NO_LABEL = "(no label)"


class OfLabel(TypedDict):
    count: int  # of problems with this gold
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class LabelScores:
    """Stored as JSON under these names, which docs/evaluation.md explains."""

    balanced_accuracy: float
    balanced_accuracy_low: float
    balanced_accuracy_high: float
    balanced_guess: float
    labels: Mapping[str, OfLabel]
    confusion: Mapping[str, Mapping[str, int]]  # by gold and then by answer, without zeros


def label_scores(problems: ByProblem, labels: Sequence[str]) -> LabelScores:
    golds, k = [attempts[0].answer for attempts in problems], len(problems[0])
    attempts, counts = [one for own in problems for one in own], Counter(golds)
    said = {text: label_of(text or "", labels) or NO_LABEL for text in {one.extracted for one in attempts}}
    answers = [one.answer if one.correct else said[one.extracted] for one in attempts]  # some have other spellings
    pairs, given = Counter(zip((one.answer for one in attempts), answers, strict=True)), Counter(answers)
    confusion: dict[str, dict[str, int]] = {label: {} for label in labels if counts[label]}
    for (gold, answer), count in sorted(pairs.items()):
        confusion[gold][answer] = count
    return LabelScores(
        *balanced_rate(shares(problems, "correct"), golds),
        1 / len(counts),
        {
            label: OfLabel(
                count=counts[label],
                recall=pairs[label, label] / (k * counts[label]) if counts[label] else None,
                precision=pairs[label, label] / given[label] if given[label] else None,
            )
            for label in labels
        },
        confusion,
    )
