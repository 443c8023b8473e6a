"""A set of labels for each row, which may be empty. It is scored by the F1 of each row's set."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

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
from afcurl.tasks.label_tables import label_table, rates_of, rows_to_add
from afcurl.tasks.labels import MAX_LABELS

log = logging.getLogger(__name__)

_NONE = "none"
_SEPARATORS = (";#", ";", "|", "\n", "、", "，", ",")
# Python, R and databases print a collection in brackets.
_COLLECTION = re.compile(r"(?:c|set|character)?[(\[{](.*)[)\]}]", re.DOTALL)


@dataclass(frozen=True)
class LabelSet(Kind):
    name = "label set"
    description = "sets of labels, in any order"
    score_name = "F1"
    writes_working = False
    detail_names = ("f1", "micro_f1", "macro_f1", "labels")

    labels: tuple[str, ...]
    form: str  # how the training file wrote a set, and so how `predict` does: "list", "multi-hot" or a separator

    @classmethod
    def fit(cls, golds: Golds) -> Self | None:
        # The column `answers` lists several spellings, any of which is right.
        if golds.grading.kind != "auto" or golds.grading.choices or golds.column == "answers":
            return None
        if (form := _form_of(golds)) is None:
            return None
        if form == "multi-hot":
            width = max(len(_bits(example.cell) or ()) for example in golds.examples)
            if golds.names and len(golds.names) != width:
                raise AfcurlError(f"columns.names has {len(golds.names)} names for {width} labels.")
            return cls(tuple(golds.names or map(str, range(width))), form)
        if blank := sum(example.cell in ("", None) for example in golds.examples if form != "list"):
            log.warning(
                "%d rows have an empty cell, which means that no label applies. NA marks a row unlabelled.", blank
            )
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
        for attempt in chain.from_iterable(problems):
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

    def improvement(self, details: Mapping[str, Any]) -> str:
        return rows_to_add(details["labels"])

    def counted_as(self, prediction: Any) -> Sequence[str]:
        return self._items(prediction) or [_NONE]

    @property
    def _separator(self) -> str:
        return "; " if any("," in label for label in self.labels) else ", "

    def _written(self, items: Iterable[str]) -> str:
        given = set(map(fold, items))
        # A file may mix commas with its own separator.
        given |= {fold(part) for item in given - set(map(fold, self.labels)) for part in item.split(",")}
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
        return None if cell is None else _split(cell, *((";",) if self._separator == "; " else (";", "|", ",")))

    def _with_labels_of(self, golds: Golds) -> Self:
        counts = Counter(item for example in golds.examples for item in self._items(example.cell) or ())
        known = set(map(fold, self.labels))
        new = {fold(item): item for item, _ in reversed(counts.most_common()) if fold(item) not in known}
        single = known | new.keys()
        new = {key: item for key, item in new.items() if "," not in key or not single >= {*map(fold, key.split(","))}}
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


def _form_of(golds: Golds) -> str | None:
    cells = [example.cell for example in golds.examples[:: len(golds.examples) // 5000 + 1]]
    vectors = [bits for cell in cells if (bits := _bits(cell))]
    if 2 * len(vectors) > len(cells) and len(set(map(len, vectors))) == 1 and len(vectors[0]) > 1:
        return "multi-hot" if golds.is_declared else None
    are_lists = 2 * sum(_listed(cell) is not None for cell in cells) > len(cells)
    for form in ("list",) if are_lists else _SEPARATORS:
        rows = [[*map(fold, items)] for cell in cells if (items := _split(cell, form)) is not None]
        if 20 * sum(len(set(row)) < len(row) for row in rows) > len(rows):  # A set holds nothing twice.
            if are_lists and golds.is_declared:
                raise AfcurlError(
                    f"'{golds.column}' holds sequences, and not sets of labels. Write each as a JSON object."
                )
        elif _are_sets(rows, form, golds.is_declared):
            return form
    return None


def _are_sets(rows: Sequence[Sequence[str]], form: str, is_declared: bool) -> bool:
    """Labels recur in several combinations. The parts of one label, and the spellings of one answer, do not."""
    sets = [*map(frozenset, rows)]
    uses, combinations = (Counter(chain.from_iterable(group)) for group in (sets, set(sets)))
    if not 2 <= len(uses) <= MAX_LABELS or all(len(own) == 1 for own in sets):
        return False
    if form == "list" and is_declared:
        return len(uses) < uses.total()
    combined = {item for own in sets if len(own) > 1 for item in own}
    are_words = all(as_number(item) is None and (len(item) == 1 or form_of(item) == "text") for item in combined)
    if 2 * len(uses) > uses.total() or not combined or not (is_declared or are_words):
        return False
    # In "Portland, OR" and "Yes, probably", no part stands alone or changes its place.
    places = {(item, place) for row in rows if len(row) > 1 for place, item in enumerate(row)}
    moves = is_declared and are_words and len(places) > len(combined)
    if not moves and not any(len(own) == 1 and own <= combined for own in sets):
        return False
    recurring = sum(combinations[item] > 1 for item in combined)
    return recurring > 0 if is_declared and form != "," else recurring >= 2 / 3 * len(combined)


def _listed(cell: Any) -> list[Any] | None:
    if (items := as_list(cell)) is None and isinstance(cell, str) and (inside := _COLLECTION.fullmatch(cell.strip())):
        return [] if cell == "character(0)" else [item.strip(" '\"") for item in inside[1].split(",")]
    return items


def _split(cell: Any, *separators: str) -> list[str] | None:
    try:
        if (items := _listed(cell)) is None:
            if (text := as_text(cell)) and not without_gap(text):
                return None
            is_whole = separators == ("list",) or as_number(text) is not None
            items = [text] if is_whole else re.split("|".join(map(re.escape, separators)), text)
        return [text for text in map(as_text, items) if fold(text) not in ("", _NONE)]
    except BadRow:
        return None


def _bits(cell: Any) -> list[int] | None:
    if isinstance(cell, str):  # NumPy writes an array without commas.
        text = cell.strip()
        cell = (
            re.findall(r"[^\s,;\[\]()]+", text)
            if text.startswith(("[", "(")) or len(re.split("[,; ]", text)) > 2
            else None
        )
    words = [str(item).lower() for item in cell] if isinstance(cell, list) else []
    bits = [{"true": 1.0, "false": 0.0}.get(word, as_number(word)) for word in words]
    return [int(bit == 1) for bit in bits] if bits and set(bits) <= {0, 1} else None
