"""A run's logs: JSON Lines, each of which begins with its step."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from afcurl.core.errors import AfcurlError
from afcurl.core.files import whole_lines, write_whole

_NAMES = ("metrics", "rollouts", "validation")
_STEP = re.compile(rb'\{"step": ?(\d+)')


class Logs:
    def __init__(self, folder: Path) -> None:
        self._paths = {name: folder / f"{name}.jsonl" for name in _NAMES}

    def append(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        with self._paths[name].open("a", encoding="utf-8") as log:
            log.writelines(json.dumps(record, allow_nan=False) + "\n" for record in records)

    def records(self, name: str) -> Iterator[dict[str, Any]]:
        if (path := self._paths[name]).exists():
            try:
                yield from map(json.loads, whole_lines(path))
            except ValueError as error:
                raise AfcurlError(f"{path} is damaged: a line of it is not JSON.") from error

    def replace(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        write_whole(self._paths[name], "".join(json.dumps(record, allow_nan=False) + "\n" for record in records))

    def sync(self) -> None:
        """Before a checkpoint, which must not outlive the lines that lead to it."""
        for path in self._paths.values():
            with path.open("ab") as log:
                os.fsync(log.fileno())

    def cut_after(self, step: int) -> None:
        """Later steps will be taken again. What a kill or a power cut left of a line goes too."""
        for path in filter(Path.exists, self._paths.values()):
            read = kept = 0
            for line in whole_lines(path):
                read += len(line)
                if match := _STEP.match(line):
                    if int(match[1]) > step:
                        break
                    kept = read
            if kept < path.stat().st_size:
                os.truncate(path, kept)
