"""A data set, and how rows become one."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

from afcurl.core.config.schema import Columns, Grading
from afcurl.core.errors import AfcurlError
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem, question_key
from afcurl.grading.kinds import kind_of_all
from afcurl.problems.fields import BadRow, system_in
from afcurl.problems.formats.rows import Row
from afcurl.problems.labels import Labels, find_labels
from afcurl.problems.layouts import Layout, find_layout, unknown_layout
from afcurl.problems.options import option_columns
from afcurl.problems.survey import Survey, survey
from afcurl.problems.table import question_for, time_order

log = logging.getLogger(__name__)

LABEL_COLUMNS = ("label", "class", "category")
_MOST_SHARED = 200_000  # equal cells are held once


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    prompt_from: str = "generated"
    answer_from: str = "generated"
    unused_columns: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # each with its place and its reason
    left_out: tuple[str, ...] = ()  # of a table: columns that were not put in the question, each with its reason
    time_order: int = 0  # of a table: 1 if its rows run forward in time, and -1 if back
    whole_rows: Sequence[int] = field(default=(), repr=False, compare=False)  # of a table: a hash for each problem

    @property
    def duplicates(self) -> int:
        import numpy

        keys = numpy.fromiter((hash(question_key(problem.asked)) for problem in self.problems), numpy.int64)
        return len(keys) - len(numpy.unique(keys))

    @property
    def labels(self) -> Counter[str]:
        return Counter(problem.answer for problem in self.problems if problem.choices)

    @property
    def kind(self) -> str:
        """Of its answers: labels, numbers, maths or text."""
        return "labels" if self.problems[0].choices else kind_of_all([problem.answer for problem in self.problems])

    def each_once(self) -> Self:
        """For measuring. Rows of a table that differ in any cell, such as the time, are different observations."""
        keys = self.whole_rows or [(question_key(problem.asked), problem.answer) for problem in self.problems]
        seen: set[object] = set()
        is_first = [key not in seen and not seen.add(key) for key in keys]  # type: ignore[func-returns-value]
        if all(is_first):
            return self
        first = self.problems[is_first.index(False)].origin
        log.warning("%d rows repeat an earlier one (first: %s), and count once.", is_first.count(False), first)
        return replace(self, problems=tuple(compress(self.problems, is_first)), whole_rows=())


def from_rows(
    name: str, rows: Iterable[Row], columns: Columns, grading: Grading, known_labels: Sequence[str]
) -> Dataset:
    table, notes = survey(rows), list[str]()
    if not table.length:
        raise AfcurlError(f"{name} holds no problems. It needs a header, and a row for each question with its answer.")
    if not table.names:
        raise AfcurlError(f"{table.sample[0].origin} cannot be used: {table.sample[0].fault or 'it has no fields'}.")
    if columns.target and not columns.prompt:
        template, notes, warnings = question_for(name, table, columns)
        columns = columns.model_copy(update={"prompt": template})
        for warning in warnings:
            log.warning("%s", warning)
    if (layout := find_layout(table.names, columns)) is None:
        raise unknown_layout(name, table.names, columns)
    if not columns.reads_all and _has_more_than_questions(table):
        log.warning("As columns.rules is 1, the options or system turns of %s are not shown to the model.", name)
    layout = layout.with_options(table.sample, columns.option_by)
    problems, skipped, whole_rows = list[Problem](), list[str](), array("q")
    for row, problem in _problems(table, layout, columns, skipped):
        problems.append(problem)
        if columns.target:
            whole_rows.append(hash(repr(row.cells)))
    declared = bool(columns.target or columns.names) or layout.answer in LABEL_COLUMNS
    if strays := settle_kind(problems, grading, known_labels, declared):
        skipped += strays.values()
        problems = [problem for index, problem in enumerate(problems) if index not in strays]
        whole_rows = array("q", (key for index, key in enumerate(whole_rows) if index not in strays))
    if not problems:
        raise AfcurlError(f"No row of {name} can be used. The first is {skipped[0]}.")
    unused = tuple(column for column in table.names if column and column not in layout.columns)
    order = time_order(table.sample) if columns.target else 0
    dataset = Dataset(
        name, tuple(problems), layout.template, layout.answer, unused, tuple(skipped), tuple(notes), order, whole_rows
    )
    if columns.target:
        _warn_about_table(dataset, columns.target, grading)
    return dataset


def settle_kind(problems: list[Problem], grading: Grading, known: Sequence[str], declared: bool) -> dict[int, str]:
    """Tells the problems, in place, what kind their answers are. Returns why some, by index, are not of that kind."""
    if any(problem.choices for problem in problems) and not grading.choices:
        return {}
    golds = [problem.answer for problem in problems]
    if labels := find_labels(golds, grading, known, declared):
        why = "is not in grader.choices" if grading.choices else "is not like the other labels"
        strays = {
            n: f"{p.origin}: {p.answer!r:.60} {why}" for n, p in enumerate(problems) if p.answer not in labels.of_gold
        }
        for index, problem in enumerate(problems):
            problems[index] = problem if index in strays else labelled(problem, labels)
        return strays
    if golds and kind_of_all(golds) == "text":
        for index, problem in enumerate(problems):
            problems[index] = replace(problem, is_text=True)
    return {}


def labelled(problem: Problem, labels: Labels) -> Problem:
    return replace(problem, answer=labels.of_gold[problem.answer], choices=labels.choices, is_text=False)


def _problems(table: Survey, layout: Layout, columns: Columns, skipped: list[str]) -> Iterator[tuple[Row, Problem]]:
    shared: dict[str, str] = {}
    for row in table.rows:
        try:
            # Records may differ in their fields, as in a file joined from two.
            own = layout if layout.answer in row.values else _layout_of(row, columns) or layout
            problem = own.problem(row)
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
            continue
        if table.length > len(table.sample) or columns.names:
            hold = shared.setdefault if len(shared) < _MOST_SHARED else shared.get
            answer = _named(problem.answer, columns.names) if columns.names else problem.answer
            problem = replace(problem, answer=hold(answer, answer), cells=tuple(hold(c, c) for c in problem.cells))
        yield row, problem


def _has_more_than_questions(table: Survey) -> bool:
    with suppress(BadRow):
        return bool(option_columns(table.names)) or any(map(system_in, table.sample[0].values.values()))
    return False


def _layout_of(row: Row, columns: Columns) -> Layout | None:
    layout = find_layout(list(row.values), columns)
    return layout and layout.with_options([row], columns.option_by)


def _named(gold: str, names: Sequence[str]) -> str:
    number = as_number(gold)
    return names[int(number)] if number is not None and number in range(len(names)) else gold


def _warn_about_table(dataset: Dataset, target: str, grading: Grading) -> None:
    if grading.kind == "auto" and not dataset.problems[0].choices:
        why = "of which there must be two or more that recur"
        log.warning("'%s' does not hold labels, %s. It is graded as %s.", target, why, dataset.kind)
    if gaps := [problem.origin for problem in dataset.problems if "" in problem.cells]:
        log.warning("%d rows lack a reading (first: %s). It is written as '?'.", len(gaps), gaps[0])
