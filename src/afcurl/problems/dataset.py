"""A data set, and how rows become one."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from afcurl.core.config.schema import Columns, Grading
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.numbers import as_number
from afcurl.core.packing import held, only
from afcurl.core.types import Problem, question_key
from afcurl.grading.kinds import kind_of_all
from afcurl.problems.fields import BadRow, system_in
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.labels import Labels, find_labels
from afcurl.problems.layouts import Layout, find_layout, unknown_layout
from afcurl.problems.options import option_columns
from afcurl.problems.survey import Survey, survey
from afcurl.problems.table import question_for, time_order

log = logging.getLogger(__name__)

LABEL_COLUMNS = ("label", "class", "category")


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: Sequence[Problem]  # a tuple, unless they are many
    prompt_from: str = "generated"
    answer_from: str = "generated"
    unused_columns: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # each with its place and its reason
    left_out: tuple[str, ...] = ()  # of a table: columns that were not put in the question, each with its reason
    time_order: int = 0  # of a table: 1 if its rows run forward in time, and -1 if back
    whole_rows: Sequence[int] = field(default=(), repr=False, compare=False)  # of a table: a hash for each problem
    solution_from: str = ""  # the column that worked solutions are looked for in

    @property
    def solutions(self) -> int:
        """How many of its problems have a worked one."""
        return sum(bool(problem.solution) for problem in self.problems)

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
        return "labels" if self.problems[0].choices else kind_of_all(self.problems)

    def each_once(self) -> Self:
        """For measuring. Rows of a table that differ in any cell, such as the time, are different observations."""
        import numpy

        keys = self.whole_rows or (hash((question_key(one.asked), one.answer)) for one in self.problems)
        is_first = numpy.zeros(len(self.problems), bool)
        is_first[numpy.unique(numpy.fromiter(keys, numpy.int64), return_index=True)[1]] = True
        if is_first.all():
            return self
        first = self.problems[int(is_first.argmin())].origin
        log.warning("%d rows repeat an earlier one (first: %s), and count once.", (~is_first).sum(), first)
        return replace(self, problems=only(self.problems, is_first), whole_rows=())


def from_rows(
    name: str, rows: Iterable[Row], columns: Columns, grading: Grading, known_labels: Sequence[str]
) -> Dataset:
    table, notes = survey(rows), list[str]()
    if not table.length:
        raise AfcurlError(f"{name} holds no problems. It needs a header, and a row for each question with its answer.")
    if not table.names:
        raise AfcurlError(f"{table.sample[0].origin} cannot be used: {table.sample[0].fault or 'it has no fields'}.")
    if columns.target and not columns.prompt:
        hidden = [columns.solution] * (fold_name(columns.solution) in filter(None, table.names))
        asked = columns.model_copy(update={"drop": (*columns.drop, *hidden)})
        template, notes, warnings = question_for(name, table, asked)
        columns = columns.model_copy(update={"prompt": template})
        for warning in warnings:
            log.warning("%s", warning)
    if (layout := find_layout(table.names, columns)) is None:
        raise unknown_layout(name, table.names, columns)
    if not columns.reads_all and _has_more_than_questions(table):
        log.warning("As columns.rules is 1, the options or system turns of %s are not shown to the model.", name)
    layout = layout.with_options(table.sample, columns.option_by)
    skipped, whole_rows = list[str](), array("q")
    problems = held(_problems(table, layout, columns, skipped, whole_rows))
    declared = bool(columns.target or columns.names) or layout.answer in LABEL_COLUMNS
    problems, strays = settle_kind(problems, grading, known_labels, declared)
    if strays:
        skipped += strays.values()
        whole_rows = array("q", (key for index, key in enumerate(whole_rows) if index not in strays))
    if not problems:
        raise AfcurlError(f"No row of {name} can be used. The first is {skipped[0]}.")
    if layout.solution and not any(problem.solution for problem in problems):
        layout = replace(layout, solution="")
    unused = tuple(column for column in table.names if column and column not in layout.columns)
    order = time_order(table.sample) if columns.target else 0
    dataset = Dataset(
        name, problems, layout.template, layout.answer, unused, tuple(skipped), tuple(notes), order, whole_rows
    )
    dataset = replace(dataset, solution_from=layout.solution or layout.answer)
    if columns.target:
        _warn_about_table(dataset, columns.target, grading)
    return dataset


def check_solutions(datasets: Sequence[Dataset], columns: Columns) -> None:
    """Of training data alone, as a dev or test file needs none."""
    if columns.solution and not any(dataset.solution_from == fold_name(columns.solution) for dataset in datasets):
        others = [name for dataset in datasets for name in dataset.unused_columns]
        raise AfcurlError(
            f"{datasets[0].name} has no worked solutions in a column '{columns.solution}'."
            f"{did_you_mean(columns.solution, others)} Check columns.solution."
        )


def settle_kind(
    problems: Sequence[Problem], grading: Grading, known: Sequence[str], declared: bool
) -> tuple[Sequence[Problem], dict[int, str]]:
    """The problems, told what kind their answers are, and why the others, by index, are not of that kind."""
    if not grading.choices and any(problem.choices for problem in problems):
        return problems, {}
    strays: dict[int, str] = {}
    why = "is not in grader.choices" if grading.choices else "is not like the other labels"

    def those_of(labels: Labels) -> Iterator[Problem]:
        for index, problem in enumerate(problems):
            if problem.answer in labels.of_gold:
                yield labelled(problem, labels)
            else:
                strays[index] = f"{problem.origin}: {problem.answer!r:.60} {why}"

    if labels := find_labels((problem.answer for problem in problems), grading, known, declared):
        return held(those_of(labels)), strays
    if problems and kind_of_all(problems) == "text":
        return held(replace(problem, is_text=True) for problem in problems), {}
    return problems, {}


def labelled(problem: Problem, labels: Labels) -> Problem:
    return replace(problem, answer=labels.of_gold[problem.answer], choices=labels.choices, is_text=False)


def _problems(
    table: Survey, layout: Layout, columns: Columns, skipped: list[str], whole_rows: MutableSequence[int]
) -> Iterator[Problem]:
    for row in table.rows:
        try:
            # Records may differ in their fields, as in a file joined from two.
            own = layout if layout.answer in row.values else _layout_of(row, columns) or layout
            problem = own.problem(row)
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
            continue
        if columns.target:
            whole_rows.append(hash(repr(row.cells)))
        yield replace(problem, answer=_named(problem.answer, columns.names)) if columns.names else problem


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
    if gaps := only(dataset.problems, ("" in problem.cells for problem in dataset.problems)):
        log.warning("%d rows lack a reading (first: %s). It is written as '?'.", len(gaps), gaps[0].origin)
