"""From the name of a data set to its rows."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from afcurl.core.config.schema import Columns
from afcurl.core.errors import AfcurlError, did_you_mean
from afcurl.core.types import Problem
from afcurl.problems.benchmarks import BENCHMARKS, read_hub
from afcurl.problems.builtin.tasks import SPLITS, TASKS, generate
from afcurl.problems.formats.readers import SUFFIXES, Source, read_rows
from afcurl.problems.formats.rows import Row, Wanted


def is_public(source: Source) -> bool:
    """Return whether it names a benchmark or a built-in task, to which the user's columns do not apply."""
    if not isinstance(source, str) or Path(source).is_file():
        return False
    return source.lower().partition(":")[0] in (*BENCHMARKS, *TASKS)


def built_in(source: Source, usual_split: str) -> tuple[Problem, ...] | None:
    task, _, split = str(source).lower().partition(":")
    if not is_public(source) or task not in TASKS:
        return None
    if split not in ("", *SPLITS):
        raise AfcurlError(f"{task} has no split '{split}'. Its splits are {', '.join(SPLITS)}.")
    return generate(task, split or usual_split)


def rows_of(source: Source, wanted: Wanted, columns: Columns) -> Iterable[Row]:
    """Read rows from memory, a file, a benchmark, NAME[:SPLIT] under AFCURL_DATA, or OWNER/NAME[:CONFIG][:SPLIT]."""
    if not isinstance(source, str) or Path(source).is_file():
        return read_rows(source, wanted, columns)
    name, *options = source.lower().split(":") if is_public(source) else source.split(":")
    split = options[-1] if options else "test"
    if path := _local_copy(name, split):
        return read_rows(str(path), wanted, columns)
    if benchmark := BENCHMARKS.get(name):
        if split not in benchmark.splits:
            raise AfcurlError(f"{name} has no split '{split}'. It has {' and '.join(benchmark.splits)}.")
        return read_hub(benchmark.hub_id, benchmark.config, benchmark.splits[split], columns)
    if Path(source).is_dir():
        raise AfcurlError(f"{source} is a folder. Name a file in it.")
    if source.lower().endswith(SUFFIXES):
        raise AfcurlError(f"There is no file {source}.")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and len(options) <= 2:
        return read_hub(name, options[0] if len(options) == 2 else None, split, columns)
    if " " in source and not Path(source).suffix.lstrip(".").isalnum():
        raise AfcurlError(
            f"There is no file {source!r:.80}. In Python, a question is a dict such as {{'prompt': '...'}}."
        )
    known = [*TASKS, *BENCHMARKS]
    raise AfcurlError(
        f"'{source}' is not a file, a hub id or a known name ({', '.join(known)}).{did_you_mean(name, known)}"
    )


def _local_copy(name: str, split: str) -> Path | None:
    if root := os.environ.get("AFCURL_DATA"):
        paths = (Path(root, name, split + suffix) for suffix in SUFFIXES)
        return next((path for path in paths if path.is_file()), None)
    return None
