"""A decision among labels. Every label counts alike: in teaching, in the dev set and in the score."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from afcurl.core.attempts import ByProblem, golds_of
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.numbers import as_number
from afcurl.core.stats import balanced_rate, balancing
from afcurl.core.types import Problem, Table
from afcurl.grading.forms import form_of
from afcurl.grading.labels import label_of, tidy
from afcurl.problems.layouts import Example
from afcurl.tasks.classical import classify
from afcurl.tasks.kind import DECIDING, MOST_HELD_OUT, Golds, Kind, MainChange, MainScore, Teaching
from afcurl.tasks.label_tables import commonest_confusions, confusion_matrix, label_table, rates_of, rows_to_add

log = logging.getLogger(__name__)

MAX_LABELS = 1000
NO_LABEL = "(no label)"

_MANY_LABELS = 16
_FEW_NUMBERS = 10  # where nothing says that they are labels, as the answers to sums recur too
_FEW_CODES = 20  # in a target; more whole numbers are amounts, unless they number its classes
_NAMES_CLASSES = re.compile(r"label|class|categ|intent|type|code|(?:^|_)id$|^y$|^target$")
_TOO_FEW_ROWS = 8
_LABELS_SHOWN = 20
_BITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True)
class Labels(Kind):
    name = "labels"
    description = "labels"
    score_name = "balanced accuracy"
    writes_working = False
    detail_names = (
        *("balanced_accuracy", "balanced_accuracy_low", "balanced_accuracy_high", "balanced_guess"),
        *("labels", "confusion"),
    )

    labels: tuple[str, ...]
    counts: Mapping[str, int] = field(default_factory=dict)  # of rows
    may_be_sums: bool = False  # They are a few numbers that nothing names as labels.
    mixed_counts: Mapping[str, int] = field(default_factory=dict)  # of the rows trained on, with an earlier run's

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        labels = golds.grading.choices
        offered = {example.problem.choices for example in golds.examples if example.problem.answer}
        if not labels and len(offered) == 1:
            labels = offered.pop()
        if not labels and len(offered) <= 1 and golds.grading.kind in ("auto", "choice"):
            counts = _without_strays(golds.counts)
            if golds.grading.kind == "choice" or _recur(counts, golds.is_declared, golds.column):
                labels = _distinct_labels(counts)
        if not labels:
            return None
        may_be_sums = not golds.is_declared and all(as_number(label) is not None for label in labels)
        fitted = cls(labels, may_be_sums=may_be_sums)._counting(golds.counts)
        fitted._report(golds.counts)
        return fitted

    def extended(self, golds: Golds, own: Kind | None) -> Self | None:
        """A test file may lack some labels or have others, and a later training file may have only a new one."""
        unknown = Counter({gold: n for gold, n in _without_strays(golds.counts).items() if not self._label(gold)})
        if own is None and golds.counts and not any(map(self._label, golds.counts)) and not self.may_be_sums:
            raise AfcurlError(
                f"The data shares no label with the run. It has {_listed(golds.counts)}, and the run has "
                f"{_listed(self.labels)}. Spell them alike, or check columns.names."
            )
        if own is not None and not isinstance(own, Labels) and len(unknown) > 2:
            return None
        wider = replace(self, labels=golds.grading.choices or (*self.labels, *_distinct_labels(unknown)))
        return wider if own is None else wider._counting(golds.counts)

    def read(self, example: Example) -> Problem:
        problem = example.problem
        if problem.choices and problem.answer in problem.choices:  # The row has options of its own.
            return problem
        if (label := self._label(problem.answer)) is None:
            raise BadRow(f"{super().read(example).answer!r:.60} is not one of the labels")
        return replace(problem, answer=label, choices=self.labels)

    @property
    def choices(self) -> tuple[str, ...]:
        return self.labels

    def in_words(self) -> str:
        return f"one of: {', '.join(self.labels)}"

    def topic(self, answer: str) -> str | None:
        return None if self.may_be_sums else answer

    def canonical(self, answer: str) -> object:
        return label_of(answer, self.labels) or answer

    # Training.

    def teaching(self, rows: int) -> Teaching:
        labels, are_many = len(self.labels), len(self.labels) > _MANY_LABELS
        # A small file is read three times or more, and a large one once at most.
        examples = min(max(3 * rows, 1200, 60 * labels), max(rows, 12_000), 6400 + 300 * labels)
        settings = {
            "batch_size": 16 if are_many else 8,
            "optimizer.average": 0.98 if are_many else 0.9,
            "validation.problems": min(1000, max(200, 4 * labels)),
            "prompt.system": DECIDING,
            **({"lora.rank": 16, "lora.alpha": 32} if are_many else {}),
        }
        return Teaching(examples, 1e-3 if are_many else 1.5e-3, max(400, 40 * labels), settings)

    @property
    def suits_label_tokens(self) -> bool:
        """A base already knows what a sum's digits and an option's letter stand for."""
        return not self.may_be_sums and not all(len(label) == 1 and label.isalpha() for label in self.labels)

    def prefers_solutions(self, share: float) -> bool:
        """A few explained rows do not outweigh a file of labels."""
        return share > 0 if self.may_be_sums else share >= 0.5

    def hold_out(self, shuffled: Sequence[Problem], wanted: int, most: float = MOST_HELD_OUT) -> list[Problem]:
        """The labels take turns until half are chosen, so that a rare one's recall can be measured."""
        groups = _by_label(problem for problem in shuffled if problem.answer not in self._too_rare)
        even = wanted / (2 * max(1, len(groups)))

        def turn(place: int, size: int) -> tuple[bool, float]:
            return (False, place) if place < even else (True, (place + 1) / size)

        offered = [
            (turn(place, len(group)), problem)
            for group in groups.values()
            for place, problem in enumerate(group[: min(wanted, int(len(group) * most))])
        ]
        chosen = [problem for _, problem in sorted(offered, key=lambda pair: pair[0])[:wanted]]
        return chosen or super().hold_out(shuffled, wanted, most)

    def can_validate_on(self, later: Sequence[Problem], earlier: Sequence[Problem]) -> bool:
        in_later, in_earlier = ({problem.answer for problem in part} for part in (later, earlier))
        return in_later ^ in_earlier <= self._too_rare

    def unteachable(self, kept: Sequence[Problem], everything: Sequence[Problem]) -> str:
        return _listed(sorted(_by_label(everything).keys() - _by_label(kept).keys() - self._too_rare))

    def balanced_groups(self, problems: Sequence[Problem]) -> list[list[Problem]]:
        """A label with too few rows gets no turn of its own, or one misspelling would fill a share of every batch."""
        groups = _by_label(problems)
        commonest = max(groups, key=lambda label: len(groups[label]))
        for label in sorted(self._too_rare & groups.keys() - {commonest}):
            groups[commonest] += groups.pop(label)
        return [groups[label] for label in sorted(groups)]

    def trained_on(self, problems: Sequence[Problem]) -> Self:
        return replace(self, mixed_counts=dict(Counter(problem.answer for problem in problems)))

    def prior(self) -> Mapping[str, float]:
        counts = self.mixed_counts or self.counts
        return {label: max(counts.values()) if label in self._too_rare else count for label, count in counts.items()}

    # Scoring.

    def weights(self, golds: Sequence[str]) -> Sequence[float]:
        return balancing(golds)

    def main_score(self, problems: ByProblem) -> MainScore:
        golds = golds_of(problems)
        return MainScore(self.score_name, *balanced_rate(self.credits(problems), golds), 1 / len(set(golds)))

    def baselines(self, train: Sequence[Problem], asked: Sequence[Problem]) -> Mapping[str, Sequence[str]]:
        golds = [problem.answer for problem in train]
        return classify(train, golds, asked) if len(set(golds)) > 1 else {}

    def details(self, problems: ByProblem) -> dict[str, Any]:
        attempts, k, counts = [one for own in problems for one in own], len(problems[0]), Counter(golds_of(problems))
        labels = list(dict.fromkeys((*self.labels, *counts)))
        said = {text: label_of(text or "", labels) or NO_LABEL for text in {one.extracted for one in attempts}}
        # A right answer may be spelled as an option's text.
        answers = [one.answer if one.correct else said[one.extracted] for one in attempts]
        pairs, given = Counter(zip((one.answer for one in attempts), answers, strict=True)), Counter(answers)
        confusion: dict[str, dict[str, int]] = {label: {} for label in labels if counts[label]}
        for (gold, answer), count in sorted(pairs.items()):
            confusion[gold][answer] = count
        by_label = {label: rates_of(counts[label], pairs[label, label] / k, given[label] / k) for label in labels}
        main = self.main_score(problems)
        values = (main.value, main.low, main.high, main.guess, by_label, confusion)
        return dict(zip(self.detail_names, values, strict=True))

    def comparison_details(self, change: MainChange) -> dict[str, Any]:
        gain = dict(zip(("gain", "gain_low", "gain_high"), change.gain or (), strict=True))
        main = change.trained
        return {"balanced": {"accuracy": main.value, "guess": main.guess, "control": change.control, **gain}}

    def tables(self, details: Mapping[str, Any], subject: str) -> list[Table]:
        tables = [
            commonest_confusions(details["confusion"], subject),
            label_table(f"Labels, {subject}: {details['balanced_accuracy']:.1%} balanced", details["labels"]),
            confusion_matrix(details["confusion"], details["labels"], subject),
        ]
        return [table for table in tables if table.rows]

    def left_untested(self, details: Mapping[str, Any]) -> str:
        counts = [rates["count"] for rates in details["labels"].values()]
        met = sum(count > 0 for count in counts)
        return f"only {met:,} of the {len(counts):,} labels" if 2 * met <= len(counts) else ""

    def improvement(self, details: Mapping[str, Any]) -> str:
        return rows_to_add(details["labels"])

    def counted_as(self, prediction: Any) -> Sequence[str]:
        return [str(prediction)]

    # Spellings.

    def _label(self, gold: str) -> str | None:
        spelling = _spelling(gold)
        folded = spelling.casefold()
        return self._lookup.get(spelling) or self._lookup.get(folded) or self._lookup.get(_BITS.get(folded, folded))

    @cached_property
    def _lookup(self) -> dict[str, str]:
        """Find a label by its own spelling, else in any letter case, else as True for 1."""
        exact = {_spelling(label): label for label in self.labels}
        folded = {spelling.casefold(): label for spelling, label in exact.items()}
        bits = {_BITS[word]: label for word, label in folded.items() if word in _BITS}
        return bits | folded | exact

    @cached_property
    def _too_rare(self) -> set[str]:
        usual = sum(self.counts.values()) / max(1, len(self.counts))
        return {label for label, count in self.counts.items() if count < min(_TOO_FEW_ROWS, usual / 4)}

    def _counting(self, golds: Counter[str]) -> Self:
        counts = Counter(self.counts)
        for gold, count in golds.items():
            if label := self._label(gold):
                counts[label] += count
        return replace(self, counts=dict(counts))

    def _report(self, golds: Counter[str]) -> None:
        merged = [
            f"{gold!r:.40} as {label!r:.40}" for gold in golds if (label := self._label(gold)) not in (None, gold)
        ]
        if merged:
            log.warning("Spellings of one label are merged: %s.", _listed(merged))
        folded = Counter(label.casefold() for label in self.labels)
        if alike := [label for label in self.labels if folded[label.casefold()] > 1]:
            log.warning("%s are each common, so they stay apart. grader.choices can merge them.", _listed(alike))
        words = Counter(tuple(sorted(re.findall(r"\w+", label))) for label in self.labels)
        if any(count > 1 and len(set(own)) > 1 for own, count in words.items()):
            log.warning(
                "Some labels have the same words in another order. A set needs ; between its labels, in `labels`."
            )
        for label in sorted(self._too_rare)[:_LABELS_SHOWN]:
            near = get_close_matches(label, set(self.labels) - self._too_rare, n=1)
            hint = f" Is it a misspelling of {near[0]!r}?" if near else ""
            log.warning("The label %r has only %d of the rows, too few to learn.%s", label, self.counts[label], hint)


def _spelling(gold: str) -> str:
    """1 and 1.0 are one label, while 01 is a code."""
    return re.sub(r"(?<=\d)\.0+$", "", tidy(gold))


def _distinct_labels(counts: Counter[str]) -> tuple[str, ...]:
    """Spellings that differ in letter case are one label, unless each is common, as the genotypes AA and Aa are."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for gold, _ in counts.most_common():
        groups[_spelling(gold).casefold()][_spelling(gold)].append(gold)
    labels = []
    for folded, spellings in sorted(groups.items()):
        rows = Counter({golds[0]: sum(counts[gold] for gold in golds) for golds in spellings.values()})
        (commonest, most), *others = rows.most_common()
        labels.append(commonest)
        if folded not in (*_BITS, "ok"):
            labels += [gold for gold, count in others if count >= max(3, most / 5)]
    return tuple(labels)


def _recur(counts: Counter[str], is_declared: bool, column: str) -> bool:
    if len(counts) > 100 * MAX_LABELS:
        return False
    labels, rows, usual = len({_spelling(gold).casefold() for gold in counts}), counts.total(), _usual_form(counts)
    if len(counts) < 2 or labels > rows / 2 or len(_distinct_labels(counts)) < 2:
        return False
    if is_declared and _are_amounts(counts, column):
        return False
    if is_declared and labels > MAX_LABELS:
        raise AfcurlError(f"There are {labels:,} different labels, over the limit of {MAX_LABELS:,}. Merge rare ones.")
    if is_declared or usual == "word":
        return labels <= MAX_LABELS
    if usual == "number":
        return labels <= min(_FEW_NUMBERS, max(2, rows / 10))
    return labels <= min(MAX_LABELS, rows / 4) and not any(_form(gold) == "maths" for gold in counts)


def _are_amounts(counts: Counter[str], column: str) -> bool:
    if len(counts) <= _FEW_NUMBERS or sum(form_of(gold) == "number" for gold in counts) < 0.9 * len(counts):
        return False
    numbers = {number for gold in counts if (number := as_number(gold)) is not None}
    if not numbers or not all(number.is_integer() for number in numbers):
        return len(counts) > _FEW_CODES or bool(numbers)
    counts_up = min(numbers) in (0, 1) and len(numbers) >= 0.9 * max(numbers)
    return len(numbers) > _FEW_CODES and not (counts_up and _NAMES_CLASSES.search(column))


def _without_strays(counts: Counter[str]) -> Counter[str]:
    """Leave out each cell that stands alone and is unlike the others."""
    usual = _usual_form(counts) if len(counts) <= 100 * MAX_LABELS else None
    return Counter({gold: n for gold, n in counts.items() if n > 1 or not usual or _form(gold) == usual})


def _usual_form(counts: Counter[str]) -> str | None:
    forms: Counter[str] = Counter()
    for gold, count in counts.items():
        forms[_form(gold)] += count
    ((form, count),) = forms.most_common(1) or [("", 0)]
    return form if count > 1 and counts.total() - count <= max(1, counts.total() / 10) else None


def _form(gold: str) -> str:
    if as_number(gold) is not None:
        return "number"
    if re.search(r"[\\^{]|^[-\d\s.,()\[\]]*[/,(][-\d\s./,()\[\]]*$", gold):
        return "maths"
    # \w lacks the vowel signs of Indian and other scripts.
    letters = "".join(character for character in gold if not unicodedata.category(character).startswith("M"))
    return "word" if re.fullmatch(r"[^\W\d_][\w '’/&,.:?!\u200c\u200d-]*", letters) else "symbol"


def _by_label(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.answer].append(problem)
    return groups


def _listed(labels: Iterable[str]) -> str:
    names = list(labels)
    more = f" and {len(names) - _LABELS_SHOWN:,} more" if len(names) > _LABELS_SHOWN else ""
    return ", ".join(name[:90] for name in names[:_LABELS_SHOWN]) + more
