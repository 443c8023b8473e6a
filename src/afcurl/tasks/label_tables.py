"""Each label's recall and precision, and which labels are taken for which."""

from collections.abc import Mapping
from typing import Any

from afcurl.core.types import Table

Rates = Mapping[str, Mapping[str, Any]]  # by label
Confusion = Mapping[str, Mapping[str, int]]  # by gold, and then by answer

_WHOLE_CONFUSION, _CONFUSIONS_SHOWN, _LABELS_ADVISED = 8, 10, 3


def rates_of(count: int, right: float, given: float) -> dict[str, Any]:
    return {"count": count, "recall": right / count if count else None, "precision": right / given if given else None}


def label_table(title: str, labels: Rates) -> Table:
    rows = [
        [label, f"{labels[label]['count']:,}", percent(labels[label]["recall"]), percent(labels[label]["precision"])]
        for label in _weakest_first(labels)
    ]
    return Table(title, ["Label", "Problems", "Recall", "Precision"], rows)


def commonest_confusions(confusion: Confusion, subject: str) -> Table:
    mistakes = [(times, gold, said) for gold, row in confusion.items() for said, times in row.items() if said != gold]
    mistakes.sort(key=lambda mistake: -mistake[0])
    rows = [[f"{times:,}", gold, said] for times, gold, said in mistakes[:_CONFUSIONS_SHOWN]]
    return Table(f"The commonest confusions, {subject}", ["Times", "Gold", "Said"], rows)


def confusion_matrix(confusion: Confusion, labels: Rates, subject: str) -> Table:
    """It has no rows where the labels are too many to read."""
    answers = list(dict.fromkeys((*labels, *(said for row in confusion.values() for said in row))))
    rows = [[gold, *(f"{row.get(answer, 0):,}" for answer in answers)] for gold, row in confusion.items()]
    header = ["Gold", *(f"Said {answer}" for answer in answers)]
    return Table(f"Confusion matrix, {subject}", header, rows if len(labels) <= _WHOLE_CONFUSION else [])


def rows_to_add(labels: Rates) -> str:
    missed = [label for label in _weakest_first(labels) if labels[label]["recall"] not in (None, 1)]
    if not missed:
        return "add rows like those that it gets wrong"
    advised = missed[: min(_LABELS_ADVISED, max(1, len(labels) // 2))]
    return f"add rows of the labels that it misses most: {', '.join(advised)}"


def _weakest_first(labels: Rates) -> list[str]:
    return sorted(labels, key=lambda label: (labels[label]["recall"] is None, labels[label]["recall"]))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
