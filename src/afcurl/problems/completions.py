"""A file of completions with their golds, which are understood as those of any data set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from afcurl.core.config.schema import Columns, Grading
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.problems.dataset import LABEL_COLUMNS
from afcurl.problems.fields import BadRow, as_text
from afcurl.problems.formats.json_records import for_a_function
from afcurl.problems.formats.readers import read_named
from afcurl.problems.formats.rows import Row, fold_name
from afcurl.problems.layouts import Layout
from afcurl.problems.options import option_columns
from afcurl.problems.settling import settle_kind


class Made(NamedTuple):
    origin: str
    problem: Problem | None
    text: str  # the completion, or why the row has no problem


def read_completions(path: str, columns: Columns, grading: Grading, for_rewards: bool) -> list[Made]:
    """`for_rewards`, a problem keeps its row, and needs no gold."""
    golds = [fold_name(columns.answer)] if columns.answer else ["gold", "answer", "answers"]

    def wanted(names: Sequence[str]) -> list[str]:
        gold = [name for name in golds if name in names][:1]
        return ["completion", *gold] if (gold or for_rewards) and "completion" in names else []

    rows = list(read_named(path, wanted, columns))
    names = list(dict.fromkeys(name for row in rows for name in row.values))
    if not any(wanted(list(row.values)) for row in rows):
        found = ", ".join(names) or "no rows"
        raise AfcurlError(f"{path} needs the columns completion, and {' or '.join(golds[:2])}. It has {found:.300}.")
    unasked = Layout("", "", False, options=option_columns(names), option_by="letter")
    layouts = [replace(unasked, answer=name).with_options(rows, columns.option_by) for name in golds if name in names]
    made = [_made(row, layouts, for_rewards) for row in rows]
    problems = [one.problem for one in made if one.problem]
    if all(one.answer for one in problems) and layouts and (not any(p.choices for p in problems) or grading.choices):
        _settle(problems, grading, layouts[0].answer in LABEL_COLUMNS)
    settled = iter(problems)
    return [one._replace(problem=next(settled)) if one.problem else one for one in made]


def _settle(problems: list[Problem], grading: Grading, declared: bool) -> None:
    """Several completions of one question do not make its gold a label that recurs."""
    distinct = list({(one.prompt or str(place), one.answer): one for place, one in enumerate(problems)}.values())
    settled, strays = settle_kind(distinct, grading, (), declared)
    of_gold = dict(zip((one.answer for n, one in enumerate(distinct) if n not in strays), settled, strict=True))
    for place, problem in enumerate(problems):
        like = of_gold.get(problem.answer, problem)
        problems[place] = replace(problem, answer=like.answer, choices=like.choices, is_text=like.is_text)


def _made(row: Row, layouts: Sequence[Layout], for_rewards: bool) -> Made:
    try:
        layout = next((one for one in layouts if row.fault or one.golds(row)[0]), None)
        problem = layout.problem(row) if layout else Problem("", origin=row.origin) if for_rewards else None
        if problem is None or "completion" not in row.values:
            raise BadRow("it has no gold answer" if problem is None else "it has no completion")
        value = row.values["completion"]
        text = value if isinstance(value, str) else as_text(value)
    except BadRow as reason:
        return Made(row.origin, None, str(reason))
    question = next((q for name in ("prompt", "question", "problem") if isinstance(q := row.values.get(name), str)), "")
    whole = for_a_function(row) if for_rewards else ""
    return Made(row.origin, replace(problem, prompt=question, row=whole), text)
