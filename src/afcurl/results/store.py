"""Saved completions: what lets an evaluation resume, and a report show them."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from afcurl.core.attempts import Attempt
from afcurl.core.errors import AfcurlError
from afcurl.core.files import whole_lines, write_whole

_MARKER = "afcurl.json"
_FORMAT_VERSION = 1


def check_folder(folder: Path) -> None:
    """Results replace earlier results, but never a user's own files."""
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not (folder / _MARKER).is_file())):
        raise AfcurlError(f"{folder} exists and holds something other than afcurl's results. Choose another --out.")


def claim_folder(folder: Path) -> None:
    check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text(json.dumps({"format": _FORMAT_VERSION}) + "\n", encoding="utf-8")


class Store:
    """One model's attempts at one data set, by number. `name` changes with all that they depend on."""

    def __init__(self, folder: Path, name: str, elsewhere: Iterable[Path] = ()) -> None:
        self.name, self._path = name, folder / "completions" / name
        self.attempts: dict[int, Attempt] = {}
        self._saved: Path | None = None
        self._is_open = False
        if self._path.is_file():
            self.attempts, self._saved = _read(self._path), self._path
            return
        # Another folder's copy may be damaged, or short because its evaluation was stopped.
        for path in (other / "completions" / name for other in elsewhere):
            with suppress(OSError, AfcurlError):
                if path.is_file() and len(attempts := _read(path)) > len(self.attempts):
                    self.attempts, self._saved = attempts, path

    def add(self, number: int, attempt: Attempt) -> None:
        if not self._is_open:  # without a line that an interruption left half written
            self.save()
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(number, attempt))
        self.attempts[number] = attempt

    def save(self) -> None:
        self._path.parent.mkdir(exist_ok=True)
        write_whole(self._path, "".join(_line(*entry) for entry in self.attempts.items()))
        self._saved, self._is_open = self._path, True

    def in_order(self) -> list[Attempt]:
        return [self.attempts[number] for number in sorted(self.attempts)]

    def copy_to(self, folder: Path) -> None:
        target = folder / "completions" / self.name
        if self._saved and self._saved.resolve() != target.resolve():
            target.parent.mkdir(exist_ok=True)
            write_whole(target, self._saved.read_bytes())


def _read(path: Path) -> dict[int, Attempt]:
    attempts = {}
    try:
        for line in whole_lines(path):
            record = json.loads(line)
            number = record.pop("number")
            attempts[number] = Attempt(**record)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise AfcurlError(f"{path} is damaged. Remove it, and evaluate again.") from error
    return attempts


def _line(number: int, attempt: Attempt) -> str:
    return json.dumps({"number": number, **asdict(attempt)}) + "\n"
