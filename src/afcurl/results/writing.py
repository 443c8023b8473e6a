"""Results as JSON, CSV and Markdown. A user's or a model's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from afcurl.files import printable, write_whole
from afcurl.results.tables import ACCURACIES, Result, Table

_FORMULA = re.compile(r"(?![+-][\d.]+\Z)(?:\s*[=+\-@＝＋－＠]|[\t\r\n])")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]")


def write_results(folder: Path, results: Sequence[Result], tables: Iterable[Table]) -> None:
    write_whole(folder / "results.json", json.dumps(results, indent=1) + "\n")
    flat = [{key: value for key, value in r.items() if not isinstance(value, dict | list)} for r in results]
    write_whole(folder / "results.csv", as_csv(flat))
    write_whole(folder / "results.md", "\n".join([*map(as_markdown, tables), ACCURACIES + "\n"]))


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for r in records for key in r)), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for record in records:
        writer.writerow({k: f"'{v}" if isinstance(v, str) and _FORMULA.match(v) else v for k, v in record.items()})
    return text.getvalue()


def as_markdown(table: Table) -> str:
    rows = [map(plain, table.header), ["---"] * len(table.header), *(map(plain, row) for row in table.rows)]
    return f"## {plain(table.title)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
