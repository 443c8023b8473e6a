"""A set of labels for each row, which may be empty. It is scored by the F1 of each row's set."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from afcurl.core.attempts import Attempt, ByProblem
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem, Table
from afcurl.grading.forms import form_of
from afcurl.grading.grader import Grader
from afcurl.grading.labels import fold
from afcurl.problems.fields import as_list, as_text, without_gap
from afcurl.problems.layouts import Example
from afcurl.tasks.classical import classify
from afcurl.tasks.kind import Golds, Kind, Reading, Teaching
from afcurl.tasks.labels import MAX_LABELS, label_table, rates_of

Form = Literal["list", "multi-hot", ";", "|", ","]

_NONE = "none"
_FORMS: tuple[Form, ...] = ("multi-hot", "list", ";", "|", ",")


@dataclass(frozen=True)
class LabelSet(Kind):
    name = "label set"
    description = "sets of labels, in any order"
    score_name = "F1"
    detail_names = ("f1", "micro_f1", "macro_f1", "labels")

    labels: tuple[str, ...]
    form: Form  # how the training file wrote a set, and so how `predict` does

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        # The column `answers` lists several spellings, any of which is right.
        if golds.grading.kind != "auto" or golds.grading.choices or golds.column == "answers":
            return None
        if (form := _form_of(golds)) is None:
            return None
        if form == "multi-hot":
            width = max(len(as_list(example.cell) or ()) for example in golds.examples)
            if golds.names and len(golds.names) != width:
                raise AfcurlError(f"columns.names has {len(golds.names)} names for {width} labels.")
            return cls(tuple(golds.names or map(str, range(width))), form)
        return cls((), form)._with_labels_of(golds)

    def extended(self, golds: Golds, own: Kind | None) -> Self:
        wider = self._with_labels_of(golds)
        shared = {fold(item) for example in golds.examples for item in self._items(example.cell) or ()}
        if own is None and shared and shared.isdisjoint(map(fold, self.labels)):
            raise AfcurlError(f"The data shares no label with the run, which has {', '.join(self.labels):.300}.")
        return wider

    def read(self, example: Example) -> Problem:
        if (items := self._items(example.cell)) is None:
            raise BadRow("its set of labels is missing, or is not written as the others are")
        return replace(example.problem, answer=self._written(items), also=())

    def grader(self) -> Grader:
        return SetGrader(self)

    def prediction(self, answer: str) -> Any:
        given = self.members(answer)
        if self.form == "multi-hot":
            return [int(fold(label) in given) for label in self.labels]
        labels = [label for label in self.labels if fold(label) in given]
        return labels if self.form == "list" else self.form.join(labels)

    def in_words(self) -> str:
        return f"any of: {self._separator.join(self.labels)}, or {_NONE}"

    def teaching(self, rows: int) -> Teaching:
        examples = min(max(3 * rows, 1200), max(2 * rows, 12_000), 6400 + 300 * len(self.labels))
        system = "Give every label that applies, or none, in the format {marker}."
        return Teaching(examples, 1.5e-3, max(400, 40 * len(self.labels)), {"prompt.system": system})

    def prefers_solutions(self, share: float) -> bool:
        return share >= 0.5

    def members(self, answer: str) -> frozenset[str]:
        parts = re.split(";" if self._separator == "; " else "[,;]", fold(answer))
        return frozenset(map(fold, parts)) - {"", _NONE}

    def canonical(self, answer: str) -> object:
        return self.members(answer)

    def credit(self, attempt: Attempt, reading: Reading) -> float:
        forgiven = {"lenient": attempt.lenient_answer, "forced": attempt.forced_answer}.get(reading)
        answer = forgiven if attempt.extracted is None else attempt.extracted
        return 0.0 if answer is None else self.answer_credit(answer, attempt.answer)

    def answer_credit(self, answer: str, gold: str) -> float:
        given, wanted = self.members(answer), self.members(gold)
        return 2 * len(given & wanted) / (len(given) + len(wanted)) if given or wanted else 1.0

    def baselines(self, train: Sequence[Problem], asked: Sequence[Problem]) -> Mapping[str, Sequence[str]]:
        sets = [self.members(problem.answer) for problem in train]
        predicted = classify(train, [[int(fold(label) in own) for label in self.labels] for own in sets], asked)
        return {name: [self._written(self._set_bits(bits)) for bits in rows] for name, rows in predicted.items()}

    def details(self, problems: ByProblem) -> dict[str, Any]:
        k = len(problems[0])
        wanted, given, right = Counter[str](), Counter[str](), Counter[str]()
        for attempt in (one for attempts in problems for one in attempts):
            gold, answer = self.members(attempt.answer), self.members(attempt.extracted or "")
            wanted.update(gold)
            given.update(answer)
            right.update(gold & answer)
        keys = {label: fold(label) for label in self.labels}
        each = [2 * right[key] / (wanted[key] + given[key]) for key in keys.values() if wanted[key] + given[key]]
        return {
            "f1": self.main_score(problems).value,
            "micro_f1": 2 * right.total() / max(1, wanted.total() + given.total()),
            "macro_f1": sum(each) / max(1, len(each)),
            "labels": {label: rates_of(wanted[x] // k, right[x] / k, given[x] / k) for label, x in keys.items()},
        }

    def tables(self, details: Mapping[str, Any], subject: str) -> list[Table]:
        title = f"Labels, {subject}: F1 {details['f1']:.1%} by row, {details['micro_f1']:.1%} micro"
        return [label_table(f"{title}, {details['macro_f1']:.1%} macro", details["labels"])]

    @property
    def _separator(self) -> str:
        return "; " if any("," in label for label in self.labels) else ", "

    def _written(self, items: Iterable[str]) -> str:
        given = set(map(fold, items))
        return self._separator.join(label for label in self.labels if fold(label) in given) or _NONE

    def _set_bits(self, bits: Sequence[int]) -> list[str]:
        return [label for label, bit in zip(self.labels, bits, strict=True) if bit]

    def _items(self, cell: Any) -> list[str] | None:
        """Read a set as any file may write it, as a test file need not be of the training file's format."""
        if self.form == "multi-hot":
            bits = _bits(cell)
            return self._set_bits(bits) if bits and len(bits) == len(self.labels) else None
        if self.form != "list":
            return _split(cell, self.form)
        return None if cell is None else _split(cell, ";" if self._separator == "; " else ";|,")

    def _with_labels_of(self, golds: Golds) -> Self:
        counts = Counter(item for example in golds.examples for item in self._items(example.cell) or ())
        known = set(map(fold, self.labels))
        new = {fold(item): item for item, _ in reversed(counts.most_common()) if fold(item) not in known}
        return replace(self, labels=(*self.labels, *(new[key] for key in sorted(new))))


class SetGrader(Grader):
    def __init__(self, kind: LabelSet) -> None:
        self._kind = kind

    def same(self, answer: str, gold: str) -> bool:
        return self._kind.members(answer) == self._kind.members(gold)

    def fits(self, answer: str, problem: Problem) -> bool:
        return self._kind.members(answer) <= set(map(fold, self._kind.labels))

    def read_unmarked(self, text: str, problem: Problem) -> str | None:
        named = [x for x in self._kind.labels if re.search(rf"(?<!\w){re.escape(fold(x))}(?!\w)", fold(text))]
        return "; ".join(named) or None


def _form_of(golds: Golds) -> Form | None:
    cells = [example.cell for example in golds.examples[:: len(golds.examples) // 5000 + 1]]
    vectors = [bits for cell in cells if (bits := _bits(cell))]
    if 2 * len(vectors) > len(cells) and len(set(map(len, vectors))) == 1 and len(vectors[0]) > 1:
        return "multi-hot" if golds.is_declared else None
    are_lists = 2 * sum(as_list(cell) is not None for cell in cells) > len(cells)
    for form in ("list",) if are_lists else _FORMS[2:]:
        sets = [frozenset(map(fold, items)) for cell in cells if (items := _split(cell, form)) is not None]
        if _are_sets(sets, form, golds.is_declared):
            return form
    return None


def _are_sets(sets: Sequence[frozenset[str]], form: Form, is_declared: bool) -> bool:
    """Labels recur in several combinations. The parts of one label, and the spellings of one answer, do not."""
    rows, combinations = (Counter(item for own in group for item in own) for group in (sets, set(sets)))
    if not 2 <= len(rows) <= MAX_LABELS or all(len(own) == 1 for own in sets):
        return False
    if form == "list" and is_declared:
        return len(rows) < rows.total()
    if 2 * len(rows) > rows.total() or not (combined := {item for own in sets if len(own) > 1 for item in own}):
        return False
    if not is_declared and any(as_number(item) is not None or form_of(item) != "text" for item in combined):
        return False
    recurring = sum(combinations[item] > 1 for item in combined)
    return recurring > 0 if is_declared and form != "," else recurring >= 2 / 3 * len(combined)


def _split(cell: Any, separators: str) -> list[str] | None:
    try:
        if (items := as_list(cell)) is None:
            if (text := as_text(cell)) and not without_gap(text):
                return None
            is_whole = separators == "list" or as_number(text) is not None
            items = [text] if is_whole else re.split(f"[{re.escape(separators)}]", text)
        return [text for text in map(as_text, items) if fold(text) not in ("", _NONE)]
    except BadRow:
        return None


def _bits(cell: Any) -> list[int] | None:
    # NumPy writes an array without commas.
    items = as_list(re.sub(r"(?<=[\d.]) +(?=\d)", ",", cell) if isinstance(cell, str) else cell)
    numbers = [as_number(str(int(item) if isinstance(item, bool) else item)) for item in items or ()]
    return [int(number == 1) for number in numbers] if numbers and set(numbers) <= {0, 1} else None
