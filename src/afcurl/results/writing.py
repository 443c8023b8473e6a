"""Results as JSON, CSV and Markdown. A user's or a model's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from afcurl.core.attempts import Attempt
from afcurl.core.files import printable, write_whole
from afcurl.core.types import Table
from afcurl.results.result import Result
from afcurl.results.store import Store

_FORMULA = re.compile(r"(?![+-][\d.,]+(?:[eE][+-]?\d+)?%?\Z)(?:\s*[=+\-@＝＋－＠]|[\t\r\n])")
_OF_GOLD = ("answer", "extracted", "correct", "lenient", "forced", "lenient_answer", "forced_answer")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]")


def write_results(
    folder: Path, results: Sequence[Mapping[str, Any]], tables: Iterable[Table], paragraphs: Iterable[str]
) -> None:
    write_whole(folder / "results.json", json.dumps(results, indent=1) + "\n")
    flat = [{key: value for key, value in r.items() if not isinstance(value, dict | list)} for r in results]
    write_whole(folder / "results.csv", as_csv(flat))
    words = [plain(paragraph) + "\n" for paragraph in paragraphs if paragraph]
    write_whole(folder / "results.md", "\n".join([*map(as_markdown, tables), *words]))


def write_completions(folder: Path, results: Sequence[Result], stores: Mapping[str, Store]) -> None:
    records = [
        {"model": result.model, "data": result.data, "problem": number // result.scores.k + 1}
        | {key: value for key, value in asdict(one).items() if _is_cell(one, key, value)}
        | {f"term {name}": value for name, value in one.terms.items()}
        for result in results
        for number, one in enumerate(stores[result.completions].in_order())
    ]
    write_whole(folder / "completions.csv", for_spreadsheet(records))


def _is_cell(attempt: Attempt, key: str, value: object) -> bool:
    is_unknown = value is None if key == "reward" else key in _OF_GOLD and not attempt.answer
    return not is_unknown and not isinstance(value, list | tuple | dict)


def for_spreadsheet(records: Sequence[Mapping[str, Any]], separator: str = ",") -> str:
    return "\ufeff" + as_csv(records, separator)  # the mark tells Excel that it is UTF-8


def as_csv(records: Sequence[Mapping[str, Any]], separator: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    header = list(dict.fromkeys(key for record in records for key in record))
    rows: list[Sequence[Any]] = [header, *([record.get(key) for key in header] for record in records)]
    for row in rows:
        writer.writerow([f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row])
    return text.getvalue()


def as_markdown(table: Table) -> str:
    rows = [map(plain, table.header), ["---"] * len(table.header), *(map(plain, row) for row in table.rows)]
    return f"## {plain(table.title)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
