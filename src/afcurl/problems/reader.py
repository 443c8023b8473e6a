"""The reader: how a file's rows become problems. It is fitted to the training file, and reads every later one."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil
from typing import NamedTuple

from afcurl.core.config.schema import Columns, ReadingSettings
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.numbers import as_number
from afcurl.core.types import Problem, question_key
from afcurl.grading.calls import calls_of
from afcurl.problems.conversations import History
from afcurl.problems.exchanges import Exchanges, history_of, next_exchange
from afcurl.problems.formats.decimals import decimal_mark, with_points
from afcurl.problems.formats.json_records import for_a_function
from afcurl.problems.formats.readers import Source
from afcurl.problems.formats.rows import BLANK, Reread, Row, Wanted, fold_name, warn_of_skipped
from afcurl.problems.layouts import Cells, Example, Layout, fields_of, find_layout, named_fields, unknown_layout
from afcurl.problems.sources import rows_of
from afcurl.problems.survey import Survey, survey
from afcurl.problems.table import cells_with, question_for, time_order

log = logging.getLogger(__name__)

MOST_TRAINED = 100_000  # rows of a file, which is far more than a run meets
_FEW_GOLDS, _KEPT_OF_EACH = 1000, 200
_LOOKED_AT = 200


@dataclass(frozen=True)
class Reader:
    """What was worked out from the training file. An empty reader works it all out from the file in hand."""

    template: str = ""  # writes the question from a row
    answer: str = ""  # the gold's column
    option_by: str = ""  # how golds name lettered options, if the rows have any
    unused: tuple[str, ...] = ()  # columns that the model is not shown
    decimal: str = ""
    cells: Mapping[str, Cells] = field(default_factory=dict)  # of a table, by column
    required: tuple[str, ...] = ()  # the template's columns that no row left empty
    tools: str = ""  # that every row offers, and that a later row without any is given
    system: str = ""  # likewise
    holds_readings: bool = False  # Equal questions are then separate observations, and not duplicates.
    history: History = ""  # how much of a conversation with calls is in its question

    def completed(self, problem: Problem) -> Problem:
        if (problem.tools or not self.tools) and (problem.system or not self.system):
            return problem
        return replace(problem, tools=problem.tools or self.tools, system=problem.system or self.system)


class Parsed(NamedTuple):
    """One file, before the kind of task has read its golds."""

    reader: Reader  # as fitted to this file
    examples: list[Example]
    rows: int
    skipped: list[str]  # each with its place and its reason
    gold_counts: Counter[str]
    solution_column: str = ""
    left_out: Sequence[str] = ()  # columns of a table, each with its reason
    leaks: Sequence[str] = ()
    time_order: int = 0


def parse(source: Source, settings: ReadingSettings, reader: Reader, thin: bool = False) -> Parsed:
    """Read the rows of `source` by `reader`. With `thin`, keep only a sample of a huge file."""
    name, columns = str(source), settings.columns
    needs_gold = not settings.reward.is_users or bool(columns.answer or columns.target)
    rows, decimal = open_rows(source, _wanted(columns, reader, needs_gold), columns, reader)
    table = survey(Reread(lambda: (row for row in rows if row.fault != BLANK)))
    if not table.length:
        raise AfcurlError(f"{name} holds no problems. It needs a header, and a row for each question with its answer.")
    if not table.names:
        raise AfcurlError(f"{table.sample[0].origin} cannot be used: {table.sample[0].fault or 'it has no fields'}.")
    left_out: Sequence[str] = ()
    leaks: Sequence[str] = ()
    if _needs_template(columns, reader):
        template, cells, left_out, leaks = question_for(name, table, columns)
        reader = replace(reader, template=template, cells=cells)
    layout = _layout(name, table.names, columns, reader, needs_gold).with_options(
        table.sample, columns.option_by, reader.option_by
    )
    if not needs_gold and not _has_every_gold(table, layout):
        layout = replace(layout, answer="", solution="")
    skipped: list[str] = []
    counts: Counter[str] = Counter()
    history = history_of(table.sample, layout, reader.history, is_training=thin)
    stride = ceil(table.length / MOST_TRAINED) if thin else 1
    rows_read = Exchanges(table.rows, layout, history)
    examples = list(_thinned(_examples(rows_read, layout, reader, settings, skipped), stride, counts))
    problems = [example.problem for example in examples]
    if not any(problem.solution for problem in problems):
        layout = replace(layout, solution="")
    if lacking := _lacking(reader, layout, table.names):
        log.warning("%s has no column '%s', which every question had in training.", name, lacking)
    usable = [row.values for row in table.sample if not row.fault]
    fitted = replace(
        reader,
        template=layout.template,
        answer=layout.answer,
        option_by=layout.option_by or "",
        unused=tuple(column for column in table.names if column and column not in layout.columns),
        decimal=decimal,
        cells=cells_with(reader.cells, table),
        required=tuple(
            field for field in layout.fields if all(values.get(field) not in ("", None) for values in usable)
        ),
        tools=_shared(problem.tools for problem in problems),
        system=_shared(problem.system for problem in problems),
        holds_readings=_are_readings(problems, layout),
        history=history or ("last" if any(calls_of(problem.answer) for problem in problems[:_LOOKED_AT]) else ""),
    )
    order = time_order(table.sample) if columns.target else 0
    solution_column = layout.solution or layout.answer
    return Parsed(
        fitted, examples, table.length + rows_read.more, skipped, counts, solution_column, left_out, leaks, order
    )


def parse_questions(source: Source, columns: Columns, reader: Reader) -> tuple[list[Row], dict[int, Problem]]:
    """Return every row, blank or not, and by its index the question of each that has one."""
    rows = list(open_rows(source, _wanted(columns, reader, needs_gold=False), columns, reader)[0])
    if not (names := list(dict.fromkeys(name for row in rows for name in row.values))):
        raise AfcurlError(f"{source} holds no rows. It needs a header, and a row for each question.")
    layout = _layout(str(source), names, columns, reader, needs_gold=False)
    layout = replace(layout, answer="", option_by=reader.option_by or None)
    questions, skipped = {}, []
    for index, row in enumerate(rows):
        try:
            question = layout.question(next_exchange(row, layout, reader.history))
            layout.check_readings(question)
            if lacking := _lacking(reader, layout, [name for name, x in row.values.items() if x not in ("", None)]):
                raise BadRow(f"it has no '{lacking}', which every question had in training")
            if reader.option_by and not question.choices:
                raise BadRow("it has no options, which every question had in training")
            questions[index] = reader.completed(question)
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
    warn_of_skipped("No prediction for", skipped)
    return rows, questions


def _shared(values: Iterable[str]) -> str:
    return distinct.pop() if len(distinct := set(values)) == 1 else ""


def _lacking(reader: Reader, layout: Layout, names: Sequence[str]) -> str:
    """Name a part of training's question that is missing here. A file with other columns altogether lacks none."""
    is_part = set(layout.fields) <= set(fields_of(reader.template))
    return next((name for name in reader.required if is_part and name not in names), "")


def _needs_template(columns: Columns, reader: Reader) -> bool:
    return bool(columns.target) and not columns.prompt and not reader.template


def _wanted(columns: Columns, reader: Reader, needs_gold: bool) -> Wanted:
    def wanted(names: Sequence[str]) -> Sequence[str]:
        if _needs_template(columns, reader):  # Any column may enter the question.
            named = [name for name in names if name]
            return named if fold_name(columns.target) in named and len(named) > 1 else ()
        layout = find_layout(names, columns, needs_gold, reader.template, reader.answer)
        return layout.columns if layout else ()

    return wanted


def open_rows(source: Source, wanted: Wanted, columns: Columns, reader: Reader) -> tuple[Iterable[Row], str]:
    """Return the rows, with points in their numbers and the nested fields that are named, and the decimal mark."""
    rows = rows_of(source, wanted, columns)
    if isinstance(rows, Reread) and rows.separator:
        used = next((wanted(list(row.values)) for row in rows if row.values), ())
        mark = columns.decimal or decimal_mark(rows, used, rows.separator, reader.decimal)
        return Reread(lambda: (with_points(row, used) for row in rows)) if mark == "," else rows, mark
    if paths := [name for name in named_fields(columns) if "." in name]:
        return Reread(lambda: (_with_nested(row, paths) for row in rows)), ""
    return rows, ""


def _with_nested(row: Row, paths: Sequence[str]) -> Row:
    found = {}
    for path in paths:
        value: object = row.values
        for key in path.split("."):
            value = {fold_name(name): x for name, x in value.items()}.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            found[path] = value
    return row._replace(values={**found, **row.values})


def _layout(name: str, names: Sequence[str], columns: Columns, reader: Reader, needs_gold: bool) -> Layout:
    if (layout := find_layout(names, columns, needs_gold, reader.template, reader.answer)) is None:
        raise unknown_layout(name, names, columns, needs_gold, reader.template)
    if set(layout.options) <= set(reader.unused) and layout.options:  # Training did not take them for options.
        layout = replace(layout, options=(), option_by=None)
    return replace(layout, cells=reader.cells if layout.template == reader.template else {})


def _examples(
    rows: Iterable[Row], layout: Layout, reader: Reader, settings: ReadingSettings, skipped: list[str]
) -> Iterator[Example]:
    columns = settings.columns
    for row in rows:
        try:
            if layout.answer:
                problem, gold = _layout_of(row, layout, columns).example(row)
            else:
                problem, gold = replace(layout.question(row), choices=()), None
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
            continue
        if settings.reward.function:
            problem = replace(problem, row=for_a_function(row))
        if problem.cells:
            problem = replace(problem, row_hash=hash(frozenset((key, str(x)) for key, x in row.values.items())))
        if columns.names and (number := as_number(problem.answer)) in range(len(columns.names)):
            problem = replace(problem, answer=columns.names[int(number or 0)])
        yield Example(reader.completed(problem), gold)


def _layout_of(row: Row, usual: Layout, columns: Columns) -> Layout:
    """Records may differ in their fields, as in a file joined from two."""
    if usual.answer in row.values or not (layout := find_layout(list(row.values), columns)):
        return usual
    return layout.with_options([row], columns.option_by)


def _thinned(examples: Iterable[Example], stride: int, counts: Counter[str]) -> Iterator[Example]:
    """Keep every `stride`th example, and the first of each gold while golds are few, so that no rare label is lost."""
    for number, example in enumerate(examples):
        gold = example.problem.answer
        is_rare = len(counts) <= _FEW_GOLDS and counts[gold] < _KEPT_OF_EACH
        is_kept = is_rare or number % stride == 0
        if gold in counts or (is_kept and len(counts) <= MOST_TRAINED):
            counts[gold] += 1
        if is_kept:
            yield example


def _are_readings(problems: Sequence[Problem], layout: Layout) -> bool:
    """A table holds readings, unless it has one column whose texts seldom recur."""
    if not layout.is_named:
        return False
    is_one_text = len(fields_of(layout.template)) == 1 or not layout.allows_gaps
    return not is_one_text or 2 * len({question_key(problem.asked) for problem in problems}) <= len(problems)


def _has_every_gold(table: Survey, layout: Layout) -> bool:
    if not layout.answer or layout.answer_is_reply:
        return False
    for row in table.rows:
        try:
            reason = "" if layout.example(row).problem.answer else f"its '{layout.answer}' is empty"
        except BadRow as error:
            reason = str(error)
        with suppress(BadRow):  # A row without a question is of no use anyway.
            if reason and layout.question(row):
                log.warning("Accuracy is not measured, as %s has no gold: %s.", row.origin, reason)
                return False
    return True
