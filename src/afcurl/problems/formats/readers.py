"""A file of any supported kind, as rows."""

from collections.abc import Callable, Iterable
from pathlib import Path

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.problems.formats import rows
from afcurl.problems.formats.delimited import read_delimited
from afcurl.problems.formats.in_memory import InMemory
from afcurl.problems.formats.json_records import read_json
from afcurl.problems.formats.parquet import read_parquet
from afcurl.problems.formats.rows import Row, Wanted
from afcurl.problems.formats.text import PACKED, check_unpacked_size
from afcurl.problems.formats.workbook import read_workbook

Source = str | InMemory  # a name, or rows from Python
Format = Callable[[Path, Wanted, Columns], Iterable[Row]]

READERS: dict[tuple[str, ...], Format] = {
    (".csv", ".tsv", ".tab", ".txt"): read_delimited,
    (".xlsx", ".xlsm"): read_workbook,
    (".json", ".jsonl", ".ndjson"): lambda path, _, columns: read_json(path, columns.encoding),
    (".parquet",): lambda path, _, columns: read_parquet(path, columns),
}
_PLAIN = tuple(suffix for suffixes in READERS for suffix in suffixes)
SUFFIXES = (*_PLAIN, *(suffix + PACKED for suffix in _PLAIN if not suffix.startswith((".xls", ".parquet"))))


def read_rows(source: Source, wanted: Wanted, columns: Columns) -> Iterable[Row]:
    """Return the rows of a file or from memory. They can be passed over more than once."""
    if isinstance(source, InMemory):
        return source.rows()
    if not (path := Path(source)).is_file():
        raise AfcurlError(f"There is no file {source}.")
    rows.check_size(path, path.stat().st_size)
    if not (name := path.name.lower()).endswith(SUFFIXES):
        raise AfcurlError(f"{path} is not a kind of file that can be read. Save it as one of {', '.join(_PLAIN)}.")
    if name.endswith(PACKED):
        check_unpacked_size(path)
    read = next(read for suffixes, read in READERS.items() if name.removesuffix(PACKED).endswith(suffixes))
    return read(path, wanted, columns)
