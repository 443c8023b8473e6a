"""Every reply of a run's teacher, right or wrong, saved as it ends."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from afcurl.core.errors import AfcurlError
from afcurl.core.files import whole_lines, write_whole


class Written(NamedTuple):
    question: str
    draw: int
    completion: str
    finished: bool


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AfcurlError(
            f"{path} cannot be written: {error.strerror}. Is the disk full? "
            "The replies so far are saved, and the same command resumes."
        ) from error


class TeacherLog:
    """`signature` stands for the teacher and its settings. The replies of teachers that were tried before stay."""

    def __init__(self, path: Path, signature: str, has_begun: bool) -> None:
        self._path, self._signature, self._has_begun = path, signature, has_begun

    def read(self) -> list[Written]:
        if self._path.exists() and not self._has_begun:  # A kill or a full disk may have left half a line.
            os.truncate(self._path, sum(map(len, whole_lines(self._path))))
        records = list(self._records())
        # A teacher's signature changes when its folder moves, so a run that has begun goes by the last line.
        own = records[-1][0] if records and self._has_begun else self._signature
        return [reply for teacher, reply in records if teacher == own]

    def add(self, one: Written) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as log:
            log.write(_line(self._signature, one))

    def put_own_last(self) -> None:
        records = list(self._records())
        if records and records[-1][0] != self._signature:
            records.sort(key=lambda record: record[0] == self._signature)
            with writing(self._path):
                write_whole(self._path, "".join(_line(teacher, reply) for teacher, reply in records))

    def _records(self) -> Iterator[tuple[str, Written]]:
        try:
            for line in whole_lines(self._path) if self._path.exists() else ():
                record = json.loads(line)
                yield record.pop("teacher"), Written(**record)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise AfcurlError(f"{self._path} is damaged: a line of it is no teacher's reply.") from error


def _line(teacher: str, reply: Written) -> str:
    return json.dumps({"teacher": teacher, **reply._asdict()}) + "\n"
