"""Reading and writing text."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike, fspath
from pathlib import Path
from time import sleep
from uuid import uuid4

from afcurl.core.errors import AfcurlError

Names = str | PathLike[str] | Sequence[str | PathLike[str]]

PARTIAL = ".partial"

_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def as_names(names: Names) -> list[str]:
    return [fspath(names)] if isinstance(names, str | PathLike) else [fspath(name) for name in names]


def without_folder(name: str) -> str:
    """Shorten an absolute path to its last part, because a path can name a person or a customer."""
    return Path(name).name if Path(name).is_absolute() else name


def printable(text: str) -> str:
    """Text from a file or a model must not steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace the file in one move, or not at all, and keep its mode. Several writers do not disturb each other."""
    partial = path.with_name(f"{path.name[:40]}.{uuid4().hex[:8]}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            with suppress(OSError):  # The file may be new, or its disk may have no modes.
                shutil.copymode(path, partial)
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def move(source: Path, target: Path) -> None:
    """Windows refuses while a reader, or a virus scanner, has either open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        sleep(pause)
    source.replace(target)


def is_forbidden(error: OSError) -> bool:
    return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)


def sync(folder: Path) -> None:
    """So that the names in it outlast a power cut. Windows and some network disks have no such call."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def whole_lines(path: Path) -> Iterator[bytes]:
    """Of a log, whose last line may be half written."""
    with path.open("rb") as log:
        yield from (line for line in log if line.endswith(b"\n"))


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 of a spreadsheet's "Unicode text"."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise AfcurlError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AfcurlError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from error
