"""A file of completions with their golds, which are understood as those of any data set."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from afcurl.core.config.schema import ReadingSettings
from afcurl.core.errors import AfcurlError, BadRow
from afcurl.core.types import Problem
from afcurl.problems.fields import as_text
from afcurl.problems.formats.json_records import for_a_function
from afcurl.problems.formats.readers import Source
from afcurl.problems.formats.rows import BLANK, Row, fold_name
from afcurl.problems.layouts import Example, Layout
from afcurl.problems.options import option_columns
from afcurl.problems.reader import Reader, open_rows
from afcurl.tasks.dataset import golds_in
from afcurl.tasks.kind import Kind
from afcurl.tasks.task import fit_kind


class Completed(NamedTuple):
    origin: str
    example: Example | None
    text: str  # the completion, or why the row has no example


def read_completions(source: Source, settings: ReadingSettings, kind: Kind | None) -> tuple[list[Completed], Kind]:
    """Read the rows by a run's `kind`, or by their own. Under a reward function, a row needs no gold."""
    columns, for_rewards = settings.columns, bool(settings.reward.function)
    gold_columns = [fold_name(columns.answer)] if columns.answer else ["gold", "answer", "answers"]

    def wanted(names: Sequence[str]) -> list[str]:
        gold = [name for name in gold_columns if name in names][:1]
        return ["completion", *gold] if (gold or for_rewards) and "completion" in names else []

    rows = [row for row in open_rows(source, wanted, columns, Reader())[0] if row.fault != BLANK]
    names = list(dict.fromkeys(name for row in rows for name in row.values))
    if not any(wanted(list(row.values)) for row in rows):
        needed, found = " or ".join(gold_columns[:2]), ", ".join(names) or "no rows"
        raise AfcurlError(f"{source} needs the columns completion, and {needed}. It has {found:.300}.")
    unasked = Layout("", "", False, options=option_columns(names), option_by="letter")
    layouts = [replace(unasked, answer=n).with_options(rows, columns.option_by) for n in gold_columns if n in names]
    completed = [_completed(row, layouts, for_rewards) for row in rows]
    # Several completions of one question do not make its gold a label that recurs.
    examples = [one.example for one in completed if one.example]
    distinct = {(one.problem.prompt or place, one.problem.answer): one for place, one in enumerate(examples)}
    golds = golds_in(list(distinct.values()), layouts[0].answer if layouts else "", settings)
    kind = kind or fit_kind(golds)
    return [_read(kind, one, for_rewards) for one in completed], kind


def _read(kind: Kind, row: Completed, for_rewards: bool) -> Completed:
    if not (example := row.example):
        return row
    with suppress(BadRow):  # A gold that is unlike the others is still graded.
        example = example._replace(problem=kind.read(example))
    if example.problem.answer or for_rewards:
        return row._replace(example=example)
    return Completed(row.origin, None, "it has no gold answer")


def _completed(row: Row, layouts: Sequence[Layout], for_rewards: bool) -> Completed:
    try:
        layout = next((one for one in layouts if row.fault or one.golds(row)[0]), layouts[0] if layouts else None)
        problem, cell = layout.example(row) if layout else (Problem("", origin=row.origin), None)
        if "completion" not in row.values:
            raise BadRow("it has no completion")
        value = row.values["completion"]
        text = value if isinstance(value, str) else as_text(value)
    except BadRow as reason:
        return Completed(row.origin, None, str(reason))
    question = next((q for name in ("prompt", "question", "problem") if isinstance(q := row.values.get(name), str)), "")
    problem = replace(problem, prompt=question, row=for_a_function(row) if for_rewards else "")
    return Completed(row.origin, Example(problem, cell), text)
