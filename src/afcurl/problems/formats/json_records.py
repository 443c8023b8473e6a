"""JSON and JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.problems.formats import rows
from afcurl.problems.formats.rows import Reread, Row
from afcurl.problems.formats.text import text_lines


class Numeral(str):
    """A JSON number, as it was written."""


class WrittenFloat(float):
    """A number that prints as its file had it, with digits that a float would lose."""

    def __init__(self, text: str) -> None:
        self._text = str(text)

    def __repr__(self) -> str:
        return self._text


def to_json(value: Any, ensure_ascii: bool = False) -> str:
    """Write JSON in which a file's numbers stand as they did."""
    write = partial(to_json, ensure_ascii=ensure_ascii)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{write(str(key))}: {write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(write, value)) + "]"
    if isinstance(value, WrittenFloat):
        return repr(value)
    if isinstance(value, float) and not isfinite(value):
        return "null"
    return json.dumps(value, ensure_ascii=ensure_ascii, default=str)


def plain(cell: Any) -> Any:
    """With numbers as numbers."""
    if isinstance(cell, rows.Unusable):
        return cell.shown
    if isinstance(cell, Mapping):
        return {key: plain(value) for key, value in cell.items()}
    if isinstance(cell, list):
        return [*map(plain, cell)]
    return (
        json.loads(cell, parse_float=WrittenFloat, parse_constant=WrittenFloat) if isinstance(cell, Numeral) else cell
    )


def as_written(row: Row) -> dict[str, Any]:
    """Every cell under its own heading. A heading that stands twice gets a number."""
    record: dict[str, Any] = {}
    for place in range(max(len(row.header), len(row.cells) if row.fault else 0)):
        heading = str(row.header[place] or "") if place < len(row.header) else ""
        cell = row.cells[place] if place < len(row.cells) else None
        record[f"{heading}.{place + 1}" if heading in record else heading] = plain(cell)
    return record


def for_a_function(row: Row) -> str:
    """As JSON. Nobody sees the spaces around a heading, so no function asks for them."""
    return json.dumps({heading.strip(): cell for heading, cell in as_written(row).items()}, default=str)


def _parse(text: str) -> Any:
    return json.loads(text, parse_int=Numeral, parse_float=Numeral, parse_constant=Numeral, strict=False)


def read_json(path: Path, encoding: str) -> Iterable[Row]:
    """One document or one per line, whatever the suffix."""
    by_line = Reread(lambda: json_lines(f"{path}, line", text_lines(path, encoding)))
    start = [line.lstrip("\ufeff \t") for line in islice(filter(str.strip, text_lines(path, encoding)), 2)]
    if len(start) == 2 and start[0].startswith(("{", "[")) and not next(iter(by_line)).fault:
        return by_line
    text = "".join(text_lines(path, encoding))
    try:
        document = _parse(text)
    except RecursionError as error:
        raise AfcurlError(f"{path} is nested too deeply to be a table of problems.") from error
    except json.JSONDecodeError as error:
        lines = list(by_line)
        is_one_document = text.lstrip().startswith("[") or all(row.fault for row in lines)
        if lines and is_one_document:
            raise AfcurlError(f"{path}, line {error.lineno} is not valid JSON: {error.msg}.") from error
        return lines
    if isinstance(document, dict) and not all(isinstance(value, list) for value in document.values()):
        tables = _tables_in(document)
        document = tables[0] if len(tables) == 1 else [document]
    elif isinstance(document, dict):
        if len(tables := _tables_in(document)) > 1:
            raise AfcurlError(f"{path} holds several lists ({', '.join(document)}). Save each as its own file.")
        document = tables[0] if tables else [document]
    items = document if isinstance(document, list) and not _is_one_chat(document) else [document]
    return [rows.record(f"{path}, item {number}", item) for number, item in enumerate(items, 1)]


def _is_one_chat(document: list[Any]) -> bool:
    return bool(document) and all(isinstance(turn, dict) and turn.keys() == {"role", "content"} for turn in document)


def _tables_in(document: dict[str, Any]) -> list[list[Any]]:
    """The lists of records that an object wraps. A list of chat messages or of options is a field, not a table."""
    lists = [value for value in document.values() if isinstance(value, list) and value]
    lists = [value for value in lists if isinstance(value[0], dict) and not {"role", "from"} & value[0].keys()]
    fields = ("choices", "options", "tools", "tool_calls", "answer")
    return [value for value in lists if not any(value is document.get(name) for name in fields)]


def json_lines(place: str, lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line := line.strip().lstrip("\ufeff").removesuffix(","):
            origin = f"{place} {number}"
            try:
                yield rows.record(origin, _parse(line))
            except (json.JSONDecodeError, RecursionError) as error:
                yield Row(origin, {}, f"it is not valid JSON ({getattr(error, 'msg', 'nested too deeply')})")
