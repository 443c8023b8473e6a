"""A text file's lines, read as they are needed, also through gzip."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from afcurl.core.errors import AfcurlError
from afcurl.problems.formats import rows

PACKED = ".gz"
_BLOCK = 1 << 22


def check_unpacked_size(path: Path) -> None:
    with _opened(path) as file:
        while file.read(_BLOCK):
            rows.check_size(f"{path}, unpacked,", file.tell())


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """Without `encoding`, UTF-8, or the UTF-16 of a spreadsheet's "Unicode text"."""
    with _opened(path) as file:
        used = encoding or json.detect_encoding(file.read(4))
        file.seek(0)
        try:
            yield from io.TextIOWrapper(file, used)
        except UnicodeError as error:
            raise AfcurlError(
                f"{path}, line {_undecodable_line(path, used)} is not {encoding or 'UTF-8'} text. "
                "Save the file as UTF-8, or name its encoding. "
                "Excel's plain CSV in Western languages needs --set columns.encoding=cp1252."
            ) from error


def _undecodable_line(path: Path, encoding: str) -> int:
    with _opened(path) as file:
        try:
            file.read().decode(encoding)
        except UnicodeDecodeError as error:
            return error.object.count(b"\n", 0, error.start) + 1
    return 1


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    try:
        with (gzip.open if path.suffix.lower() == PACKED else open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise AfcurlError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
