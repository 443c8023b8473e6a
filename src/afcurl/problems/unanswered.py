"""A file whose rows have no answers, read as questions, and written back with them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.problems.fields import BadRow
from afcurl.problems.formats.json_records import Numeral
from afcurl.problems.formats.readers import read_file
from afcurl.problems.formats.rows import Row, Unusable, warn_of_skipped
from afcurl.problems.layouts import Layout, find_layout, unknown_layout


def read_questions(path: Path, columns: Columns, labels: tuple[str, ...]) -> tuple[list[Row], dict[int, Problem]]:
    """Every row, and by its index the question of each that has one."""
    if not path.is_file():
        raise AfcurlError(f"There is no file {path}.")

    def layout_of(names: Sequence[str]) -> Layout | None:
        if (layout := find_layout(names, columns, needs_answer=False)) is None:
            return None
        # A run whose labels are not letters was not trained on lettered options.
        is_lettered = all(len(label) == 1 and label.isupper() for label in labels)
        return replace(layout, answer="", allows_gaps=True, option_by=layout.option_by if is_lettered else None)

    table = list(read_file(path, lambda names: found.columns if (found := layout_of(names)) else (), columns))
    if not table:
        raise AfcurlError(f"{path} holds no rows. It needs a header, and a row for each question.")
    names = list(dict.fromkeys(name for row in table for name in row.values))
    if (layout := layout_of(names)) is None:
        raise unknown_layout(str(path), names, columns.model_copy(update={"answer": "", "target": ""}), False)
    questions, skipped = {}, []
    for index, row in enumerate(table):
        try:
            question = layout.question(row)
            questions[index] = replace(question, choices=question.choices or labels)
        except BadRow as reason:
            skipped.append(f"{row.origin}: {reason}")
    warn_of_skipped("No prediction for", skipped)
    return table, questions


def as_written(row: Row) -> dict[str, Any]:
    """Every cell under its own heading. A heading that stands twice gets a number."""
    record: dict[str, Any] = {}
    for place in range(max(len(row.header), len(row.cells) if row.fault else 0)):
        heading = str(row.header[place] or "") if place < len(row.header) else ""
        cell = row.cells[place] if place < len(row.cells) else None
        record[f"{heading}.{place + 1}" if heading in record else heading] = _plain(cell)
    return record


def _plain(cell: Any) -> Any:
    if isinstance(cell, Unusable):
        return cell.shown
    if isinstance(cell, Mapping):
        return {key: _plain(value) for key, value in cell.items()}
    if isinstance(cell, list):
        return [*map(_plain, cell)]
    return json.loads(cell) if isinstance(cell, Numeral) else cell
