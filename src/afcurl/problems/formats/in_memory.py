"""Rows from Python. They are read as JSON Lines, and so exactly as the run's copy of them will be."""

import datetime
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from math import isfinite
from os import PathLike
from typing import Any
from uuid import UUID

from afcurl.core.errors import AfcurlError
from afcurl.core.types import Problem
from afcurl.problems.formats.json_records import json_lines
from afcurl.problems.formats.parquet import without_padding
from afcurl.problems.formats.rows import Reread, Row, check_size, fold_name

ALLOWED = "allowed_answers"  # the column that holds a row's labels
KINDS = "a list of dicts or Problems, a pandas DataFrame or a datasets.Dataset"

_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, Decimal, UUID, PathLike)


class InMemory:
    """Rows that were given in Python, and the lines of JSON that they become."""

    def __init__(self, name: str, data: Any) -> None:
        self._name = name
        self.records: list[Mapping[str, Any]] = []
        self.lines: list[str] = []
        size = 0
        for number, record in enumerate(_records(name, data), 1):
            if not isinstance(record, Mapping | Problem):
                raise AfcurlError(
                    f"Row {number} of {name} is a {type(record).__name__}. A row is a dict, such as "
                    "{'question': '2 + 2?', 'answer': '4'}."
                )
            self.records.append(_fields(record) if isinstance(record, Problem) else record)
            self.lines.append(_line(f"Row {number} of {name}", self.records[-1]))
            check_size(name, size := size + len(self.lines[-1]))

    def __str__(self) -> str:
        return f"<{self._name}>"

    def rows(self) -> Iterable[Row]:
        return Reread(lambda: json_lines(f"{self}, row", self.lines))

    def forget(self, columns: Collection[str]) -> None:
        """Empty these columns, so that the run's copy does not hold them."""
        hidden = set(map(fold_name, columns))
        records = ({name: None if fold_name(name) in hidden else x for name, x in row.items()} for row in self.records)
        self.lines = [_line(str(self), record) for record in records]


def _records(name: str, data: Any) -> Iterable[Any]:
    """By what they can do, as neither pandas nor datasets need be installed."""
    if isinstance(data, Mapping):
        raise AfcurlError(
            f"{name} is a dict with the keys {', '.join(map(str, data)):.200}, and must be {KINDS}. "
            "Pick one split, as in data['train'], or give pandas.DataFrame(data)."
        )
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        if len(twice := data.columns[data.columns.duplicated()]):
            raise AfcurlError(f"{name} has two columns named '{twice[0]}'. Rename one.")
        named = [level for level in data.index.names if level is not None and level not in data.columns]
        return _frame_rows(data.reset_index(named) if named else data)
    if hasattr(data, "features") and hasattr(data, "with_format"):
        return _dataset_rows(data)
    if not isinstance(rows := getattr(data, "problems", data), Iterable) or isinstance(rows, bytes):
        raise AfcurlError(f"{name} is a {type(data).__name__}, and must be a path, or {KINDS}.")
    return rows


def _frame_rows(frame: Any) -> list[Any]:
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    labels = {column: kind.names for column, kind in (dataset.features or {}).items() if hasattr(kind, "int2str")}
    for row in dataset.with_format(None):
        named = {c: names[row[c]] if row[c] in range(len(names)) else None for c, names in labels.items()}
        yield {column: without_padding(value) for column, value in row.items()} | named


def _fields(problem: Problem) -> dict[str, Any]:
    golds = {"answers": [problem.answer, *problem.also]} if problem.also else {"answer": problem.answer}
    more = {ALLOWED: problem.choices, "system": problem.system, "solution": problem.solution, "tools": problem.tools}
    return {"prompt": problem.prompt} | {name: value for name, value in (golds | more).items() if value not in ("", ())}


def _line(place: str, record: Mapping[Any, Any]) -> str:
    cells = {}
    for column, value in record.items():
        try:
            cell = _as_json(value)
            cells[str(column)] = None if isinstance(cell, float) and not isfinite(cell) else cell
        except (TypeError, RecursionError) as error:
            raise AfcurlError(
                f"{place} has {error!s:.80} in its column '{column}', which cannot be stored with the run. "
                "Make it text, or leave the column out."
            ) from None
    return json.dumps(cells, ensure_ascii=False) + "\n"


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(own) for key, own in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [*map(_as_json, sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, _AS_TEXT):
        return str(value)
    if hasattr(value, "tolist"):  # numpy's and torch's
        return _as_json(value.tolist())
    raise TypeError(f"a {type(value).__name__}")
