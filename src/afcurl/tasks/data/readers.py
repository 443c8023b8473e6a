"""A file of any supported kind, as rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from afcurl.config.schema import Columns
from afcurl.errors import AfcurlError, first_line
from afcurl.files import read_text
from afcurl.tasks.data import rows
from afcurl.tasks.data.delimited import read_delimited
from afcurl.tasks.data.rows import Row, Wanted
from afcurl.tasks.data.workbook import read_workbook

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet")


def read_file(path: Path, wanted: Wanted, columns: Columns) -> list[Row]:
    rows.check_size(path, path.stat().st_size)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab" | ".txt":
            return read_delimited(path, wanted, columns.decimal)
        case ".xlsx" | ".xlsm":
            return read_workbook(path, wanted, columns.sheet)
        case ".json" | ".jsonl" | ".ndjson":
            return _read_json(path)
        case ".parquet":
            return _read_parquet(path)
    raise AfcurlError(f"{path} is not a kind of file that can be read. Save it as one of {', '.join(SUFFIXES)}.")


def _parse(text: str) -> Any:
    # Numbers stay as they were written.
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def _read_json(path: Path) -> list[Row]:
    """One document or one per line, whatever the suffix."""
    text = read_text(path)
    try:
        document = _parse(text)
    except RecursionError as error:
        raise AfcurlError(f"{path} is nested too deeply to be a table of problems.") from error
    except json.JSONDecodeError as error:
        lines = list(_json_lines(path, text))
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
    items = document if isinstance(document, list) else [document]
    return [rows.record(f"{path}, item {number}", item) for number, item in enumerate(items, 1)]


def _tables_in(document: dict[str, Any]) -> list[list[Any]]:
    """The lists of records that an object wraps. A list of chat messages is a field, not a table."""
    lists = [value for value in document.values() if isinstance(value, list) and value]
    return [value for value in lists if isinstance(value[0], dict) and not {"role", "from"} & value[0].keys()]


def _json_lines(path: Path, text: str) -> Iterator[Row]:
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line := line.strip().lstrip("\ufeff").removesuffix(","):
            origin = f"{path}, line {number}"
            try:
                yield rows.record(origin, _parse(line))
            except (json.JSONDecodeError, RecursionError) as error:
                yield Row(origin, {}, f"it is not valid JSON ({getattr(error, 'msg', 'nested too deeply')})")


def _read_parquet(path: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    table: list[Row] = []
    size = 0
    try:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches(1024):
            size += batch.nbytes
            rows.check_size(f"{path}, unpacked,", size)
            table += [rows.record(f"{path}, row {n}", item) for n, item in enumerate(batch.to_pylist(), len(table) + 1)]
    except (OSError, pyarrow.ArrowException) as error:
        raise AfcurlError(f"{path} cannot be read as Parquet: {first_line(error)}") from error
    return table
