"""Parquet, and the Arrow tables behind it and behind the hub's data sets."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, first_line, lacking_extra
from afcurl.problems.formats import rows
from afcurl.problems.formats.rows import Reread, Row, Unusable

BATCH_ROWS = 1024


def read_parquet(path: Path, columns: Columns) -> Iterable[Row]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise lacking_extra(f"Reading {path}", "parquet") from error

    def read() -> Iterator[Row]:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                yield from arrow_rows(str(path), file.schema_arrow, file.iter_batches(BATCH_ROWS), columns)
        except (OSError, ValueError, pyarrow.ArrowException) as error:
            raise AfcurlError(f"{path} cannot be read as Parquet: {first_line(error)}") from error

    return Reread(read)


def arrow_rows(source: str, schema: Any, batches: Iterable[Any], columns: Columns) -> Iterator[Row]:
    names = _label_names(schema) if not columns.names else {}
    size = number = 0
    for batch in batches:
        rows.check_size(f"{source}, unpacked,", size := size + batch.nbytes)
        nested = [field.name for field in batch.schema if field.type.num_fields]
        for item in batch.to_pylist():
            item |= {column: without_padding(item[column]) for column in nested}
            named = {column: _named(item[column], own) for column, own in names.items() if column in item}
            yield rows.record(f"{source}, row {(number := number + 1)}", item | named)


def without_padding(value: Any) -> Any:
    """Arrow gives every object in a column the keys of all, such as another function's arguments, with nulls."""
    if isinstance(value, dict):
        return {key: without_padding(own) for key, own in value.items() if own is not None}
    return [*map(without_padding, value)] if isinstance(value, list) else value


def _label_names(schema: Any) -> dict[str, list[str]]:
    """The `datasets` library stores a label as a number, and the names beside the table."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labelled = {name: one for name, one in features.items() if isinstance(one, dict)}
        return {name: list(one["names"]) for name, one in labelled.items() if one.get("_type") == "ClassLabel"}
    return {}


def _named(label: Any, names: list[str]) -> Any:
    if not isinstance(label, int):
        return label
    return names[label] if label in range(len(names)) else Unusable("it is unlabelled", str(label))
