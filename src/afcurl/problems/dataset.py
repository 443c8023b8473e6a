"""A data set, and how rows become one."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from afcurl.core.config.schema import Columns, Grading, Reward
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.numbers import as_number
from afcurl.core.packing import held, only
from afcurl.core.types import Problem, question_key
from afcurl.grading.kinds import kind_of_all
from afcurl.problems.fields import BadRow, system_in
from afcurl.problems.formats.json_records import for_a_function
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.layouts import Layout, find_layout, unknown_layout
from afcurl.problems.options import option_columns
from afcurl.problems.settling import settle_kind
from afcurl.problems.survey import Survey, survey
from afcurl.problems.table import question_for, time_order

log = logging.getLogger(__name__)

LABEL_COLUMNS = ("label", "class", "category")
BUILT_IN_REWARD = Reward()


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

    def __repr__(self) -> str:
        skipped = f", {len(self.skipped):,} rows skipped" * bool(self.skipped)
        return f"<Dataset {self.name!r}: {len(self.problems):,} problems, answers: {self.kind}{skipped}>"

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
        """Of its answers: labels, numbers, maths, text, json or none."""
        if not self.problems[0].answer:
            return "none"
        return "labels" if self.problems[0].choices else kind_of_all(self.problems)

    def each_once(self) -> Self:
        """For measuring. Rows of a table that differ in any cell, such as the time, are different observations."""
        import numpy

        keys = self.whole_rows or (hash((question_key(one.asked), one.answer, one.extras)) for one in self.problems)
        is_first = numpy.zeros(len(self.problems), bool)
        is_first[numpy.unique(numpy.fromiter(keys, numpy.int64), return_index=True)[1]] = True
        if is_first.all():
            return self
        first = self.problems[int(is_first.argmin())].origin
        log.warning("%d rows repeat an earlier one (first: %s), and count once.", (~is_first).sum(), first)
        return replace(self, problems=only(self.problems, is_first), whole_rows=())


def from_rows(
    name: str,
    rows: Iterable[Row],
    columns: Columns,
    grading: Grading,
    known_labels: Sequence[str],
    reward: Reward = BUILT_IN_REWARD,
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
    needs_gold = not reward.is_users or bool(columns.answer or columns.target)
    if (layout := find_layout(table.names, columns, needs_gold)) is None:
        raise unknown_layout(name, table.names, columns, needs_gold)
    if not columns.reads_all and _has_more_than_questions(table):
        log.warning("As columns.rules is 1, the options or system turns of %s are not shown to the model.", name)
    layout = layout.with_options(table.sample, columns.option_by)
    if not needs_gold and not _has_every_gold(table, layout):
        layout = replace(layout, answer="", solution="")
    skipped, whole_rows = list[str](), array("q")
    problems = held(_problems(table, layout, columns, bool(reward.function), skipped, whole_rows))
    declared = bool(columns.target or columns.names) or layout.answer in LABEL_COLUMNS
    settled, strays = settle_kind(problems, grading, known_labels, declared) if layout.answer else (problems, {})
    if needs_gold or not strays:  # an odd gold is no reason to keep a row from the user's own reward
        problems = settled
    if strays and needs_gold:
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


def _problems(
    table: Survey,
    layout: Layout,
    columns: Columns,
    keeps_rows: bool,
    skipped: list[str],
    whole_rows: MutableSequence[int],
) -> Iterator[Problem]:
    for row in table.rows:
        try:
            # Records may differ in their fields, as in a file joined from two.
            own = layout if not layout.answer or layout.answer in row.values else _layout_of(row, columns) or layout
            problem = own.problem(row) if own.answer else replace(own.question(row), choices=())
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
            continue
        if keeps_rows:
            problem = replace(problem, row=for_a_function(row))
        if columns.target:
            whole_rows.append(hash(repr(row.cells)))
        yield replace(problem, answer=_named(problem.answer, columns.names)) if columns.names else problem


def _has_every_gold(table: Survey, layout: Layout) -> bool:
    if not layout.answer or layout.answer_is_reply:
        return False
    for row in table.rows:
        try:
            layout.problem(row)
        except BadRow as reason:
            with suppress(BadRow):  # unless the row is of no use anyway
                layout.question(row)
                log.warning("Accuracy is not measured, as %s has no gold: %s.", row.origin, reason)
                return False
    return True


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
