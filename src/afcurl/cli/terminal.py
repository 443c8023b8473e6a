"""Writing to the terminal: results on standard output, progress and messages on standard error."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from typing import Any

import typer
from rich.console import RenderableType

from afcurl.api.showing import console_on, showing
from afcurl.core.errors import AfcurlError, plain_errors
from afcurl.core.files import printable
from afcurl.core.types import Problem
from afcurl.problems.formats.json_records import to_json
from afcurl.progress import Progress


def use_utf8() -> None:
    """Windows gives pipes and files its own code page, which lacks most characters and misreads the rest."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            errors = "strict" if stream is sys.stdin else "backslashreplace"
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors=errors)


def say(*parts: RenderableType) -> None:
    console = console_on(stderr=False)
    for part in parts:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
        else:
            console.print(part)


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    sys.stdout.writelines(to_json(record, ensure_ascii=True) + "\n" for record in records)


def writer() -> Callable[[str], None]:
    """Writes at once, to what is standard output now: `working` will redirect it."""
    stream = sys.stdout

    def write(text: str) -> None:
        stream.write(printable(text).encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()

    return write


def input_questions() -> Iterator[Problem]:
    """One for each line that is not blank, as soon as it is entered."""
    if sys.stdin.isatty():
        print("Enter a question on each line. Ctrl-D ends.", file=sys.stderr)
    try:
        for line in filter(None, (line.lstrip("\ufeff").strip() for line in sys.stdin)):
            # A line of `afcurl data --json` can hold a question of several lines.
            question = Problem(line, "")
            with suppress(ValueError, TypeError, KeyError, RecursionError):
                record = json.loads(line)
                question = Problem(str(record["prompt"]), system=str(record.get("system", "")))
                question = replace(question, tools=json.dumps(record["tools"]) if record.get("tools") else "")
            yield question
    except UnicodeDecodeError as error:
        raise AfcurlError("Standard input is not UTF-8 text. Save the questions as UTF-8.") from error


@contextmanager
def working() -> Iterator[Progress]:
    """Shows progress and notices, keeps stray prints off standard output, and exits with 2 on a user's mistake."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        # The bars redirect the streams too, so they close first.
        with redirect_stdout(sys.stderr), plain_errors(), showing(is_command=True) as progress:
            yield progress
    except AfcurlError as error:
        console_on(stderr=True).print(printable(f"Error: {error}"), soft_wrap=True)
        raise typer.Exit(2) from error
