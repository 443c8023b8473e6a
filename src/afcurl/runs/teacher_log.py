"""Every reply of a run's teacher, right or wrong, saved as it ends."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from afcurl.core.errors import AfcurlError
from afcurl.core.files import whole_lines, write_whole


class Written(NamedTuple):
    question: str
    draw: int
    completion: str
    finished: bool


class TeacherLog:
    """`signature` stands for the teacher and its settings. Once a run has begun, every line is its teacher's."""

    def __init__(self, path: Path, signature: str, has_begun: bool) -> None:
        self._path, self._signature, self._has_begun = path, signature, has_begun

    def read(self) -> list[Written]:
        if self._path.exists() and not self._has_begun:  # a kill may have left half a line
            write_whole(self._path, b"".join(whole_lines(self._path)))
        return [one for _, one in self._own()]

    def add(self, one: Written) -> None:
        with self._path.open("a", encoding="utf-8") as log:
            log.write(json.dumps({"teacher": self._signature, **one._asdict()}) + "\n")

    def drop_others(self) -> None:
        """The lines of teachers that were tried before."""
        if self._path.exists():
            write_whole(self._path, b"".join(line for line, _ in self._own()))

    def _own(self) -> Iterator[tuple[bytes, Written]]:
        try:
            for line in whole_lines(self._path) if self._path.exists() else ():
                record = json.loads(line)
                if record.pop("teacher") == self._signature or self._has_begun:
                    yield line, Written(**record)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise AfcurlError(f"{self._path} is damaged: a line of it is no teacher's reply.") from error
