"""The file that `predict` writes, and the journal from which it resumes."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError
from afcurl.core.files import PARTIAL, whole_lines, write_whole
from afcurl.problems.formats.json_records import to_json
from afcurl.problems.formats.readers import read_rows
from afcurl.problems.formats.rows import fold_name
from afcurl.results.writing import for_spreadsheet

ADDED, ACCEPTED = ("prediction", "confidence"), "accepted"

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_SEPARATORS, ".jsonl", ".json")


class Journal:
    """The answers so far, by a digest of the model and the question. It lies beside the output meanwhile."""

    def __init__(self, out: Path | None) -> None:
        self._path = out and out.with_name(f"{out.name}{PARTIAL}")
        self.answers: dict[str, Sequence[Any]] = {}
        for line in whole_lines(self._path) if self._path and self._path.exists() else ():
            with suppress(ValueError, TypeError):  # A kill may have left half a line.
                key, *self.answers[key] = json.loads(line)

    def add(self, key: str, answer: str | None, confidence: float | None) -> None:
        self.answers[key] = answer, confidence
        if self._path:
            with _writing(self._path), open(self._path, "a", encoding="utf-8", opener=_private) as file:
                file.write(json.dumps([key, answer, confidence]) + "\n")

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


def check_place(out: Path, columns: Collection[str]) -> None:
    """Earlier predictions are replaced, unless they have a column that these `columns` lack."""
    if out.suffix.lower() not in _SUFFIXES:
        raise AfcurlError(f"Predictions cannot be written as '{out.suffix}'. End --out in {', '.join(_SUFFIXES)}.")
    with _writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        if not out.exists() or not out.stat().st_size:
            return
    found: dict[str, str] = {}
    with suppress(AfcurlError):
        for row in read_rows(str(out), lambda names: ADDED if set(ADDED) <= set(names) else (), Columns()):
            found |= {fold_name(str(heading).lstrip("'")): heading for heading in row.header if heading}
            if row.fault and len(row.cells) > len(row.header):
                found["?"] = f"without a heading, at {row.origin}"
    if not set(ADDED) <= found.keys():
        raise AfcurlError(f"{out} exists and does not hold predictions. Choose another --out.")
    ours = [ACCEPTED] if list(found)[-2:] == ["confidence", ACCEPTED] else []
    if lost := [found[name] for name in found.keys() - {*ADDED, *ours, *map(fold_name, columns)}]:
        raise AfcurlError(f"{out} has a column {lost[0]!r:.80} that would be lost. Remove it, or choose another --out.")


def write_predictions(out: Path, records: Sequence[Mapping[str, Any]], added: Sequence[str]) -> None:
    if separator := _SEPARATORS.get(out.suffix.lower()):
        columns = [*dict.fromkeys(name for record in records for name in record if name not in added), *added]
        text = for_spreadsheet([{name: _cell(record.get(name)) for name in columns} for record in records], separator)
    elif out.suffix.lower() == ".json":
        text = "[" + ",\n".join(map(to_json, records)) + "]\n"
    else:
        text = "".join(to_json(record) + "\n" for record in records)
    with _writing(out):
        write_whole(out.resolve(), text)


def _cell(value: Any) -> Any:
    return to_json(value) if isinstance(value, list | dict) else value


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AfcurlError(f"{path} cannot be written: {error.strerror}.") from error
