"""A file whose rows have no answers, read as questions."""

from collections.abc import Sequence
from dataclasses import replace

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.problems.fields import BadRow
from afcurl.problems.formats.readers import read_named
from afcurl.problems.formats.rows import Row, warn_of_skipped
from afcurl.problems.layouts import Layout, find_layout, unknown_layout


def read_questions(
    name: str, columns: Columns, labels: tuple[str, ...], tools: str
) -> tuple[list[Row], dict[int, Problem]]:
    """Every row, and by its index the question of each that has one. `labels` and `tools` are the run's."""

    def layout_of(names: Sequence[str]) -> Layout | None:
        if (layout := find_layout(names, columns, needs_answer=False)) is None:
            return None
        # A run whose labels are not letters was not trained on lettered options.
        is_lettered = all(len(label) == 1 and label.isupper() for label in labels)
        return replace(layout, answer="", allows_gaps=True, option_by=layout.option_by if is_lettered else None)

    table = list(read_named(name, lambda names: found.columns if (found := layout_of(names)) else (), columns))
    if not table:
        raise AfcurlError(f"{name} holds no rows. It needs a header, and a row for each question.")
    names = list(dict.fromkeys(column for row in table for column in row.values))
    if (layout := layout_of(names)) is None:
        raise unknown_layout(name, names, columns.model_copy(update={"answer": "", "target": ""}), False)
    questions, skipped = {}, []
    for index, row in enumerate(table):
        try:
            question = layout.question(row)
            questions[index] = replace(question, choices=question.choices or labels, tools=question.tools or tools)
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
    warn_of_skipped("No prediction for", skipped)
    return table, questions
