"""Writing to the terminal: results on standard output, progress and messages on standard error."""

import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, redirect_stdout, suppress
from datetime import timedelta
from time import monotonic
from typing import Any

import rich.progress
import typer
from rich.console import Console, RenderableType

from afcurl.core.errors import AfcurlError, plain_errors
from afcurl.core.files import printable
from afcurl.core.types import Problem
from afcurl.progress import Progress

_SECONDS_BETWEEN_LINES = 15


def use_utf8() -> None:
    """Windows gives pipes and files its own code page, which lacks most characters and misreads the rest."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            errors = "strict" if stream is sys.stdin else "backslashreplace"
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors=errors)


def say(*parts: RenderableType) -> None:
    console = _console(stderr=False)
    for part in parts:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
        else:
            console.print(part)


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    sys.stdout.writelines(json.dumps(record, default=str) + "\n" for record in records)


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
                question = Problem(str(record["prompt"]), "", system=str(record.get("system", "")))
            yield question
    except UnicodeDecodeError as error:
        raise AfcurlError("Standard input is not UTF-8 text. Save the questions as UTF-8.") from error


@contextmanager
def working() -> Iterator[Progress]:
    """Shows progress and notices, keeps stray prints off standard output, and exits with 2 on a user's mistake."""
    console = _console(stderr=True)
    handler, log = _Notices(console), logging.getLogger("afcurl")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    bars = _Bars(console) if console.is_terminal else None
    if bars is None:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        # The bars redirect the streams too, so they close first.
        with redirect_stdout(sys.stderr), plain_errors(), closing(bars) if bars else nullcontext():
            yield bars or _Lines(console)
    except AfcurlError as error:
        console.print(printable(f"Error: {error}"), soft_wrap=True)
        raise typer.Exit(2) from error
    finally:
        log.removeHandler(handler)


def _console(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 140
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def _figures(figures: Mapping[str, Any] | None) -> str:
    if not figures:
        return ""
    if figures["stage"] == "teach":
        return "teach" if figures["loss"] is None else f"teach, loss {figures['loss']:.3f}"
    return f"reward {figures['reward']:.2f}  boxed {figures['boxed_rate']:.0%}  accuracy {figures['accuracy']:.0%}"


class _Notices(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        self._console.print(printable(prefix + record.getMessage()), soft_wrap=True)


class _Shown(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console

    def validated(self, figures: Mapping[str, Any]) -> None:
        line = "After {stage} step {step}" if figures["stage"] else "Before training"
        line += ", on {problems} dev problems: boxed {boxed_rate:.0%}  accuracy {accuracy:.1%}"
        line += "  balanced {balanced_accuracy:.1%}" * ("balanced_accuracy" in figures)
        self._console.print(line.format_map(figures), soft_wrap=True)


class _Bars(_Shown):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=None),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.fields[figures]}"),
            rich.progress.TimeRemainingColumn(),
            console=console,
            refresh_per_second=2,
            speed_estimate_period=3600,  # a step can outlast the usual 30 s window
            transient=True,
        )
        self._tasks: dict[str, rich.progress.TaskID] = {}

    def begin(self, label: str, total: int, done: int = 0) -> None:
        self._bars.start()
        self._tasks[label] = self._bars.add_task(printable(label), total=total, completed=done, figures="")

    def advance(self, label: str, figures: Mapping[str, Any] | None = None) -> None:
        self._bars.update(self._tasks[label], advance=1, figures=_figures(figures))
        if len(self._tasks) > 1:
            for task in self._bars.tasks:
                task.visible = not task.finished

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()


class _Lines(_Shown):
    """Without a terminal: a line for each step of reward, and now and then for other work."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._begun: dict[str, tuple[float, int, int]] = {}
        self._done: dict[str, int] = {}
        self._last_line = monotonic()

    def begin(self, label: str, total: int, done: int = 0) -> None:
        self._begun[label], self._done[label] = (monotonic(), total, done), done

    def advance(self, label: str, figures: Mapping[str, Any] | None = None) -> None:
        started, total, at_start = self._begun[label]
        done = self._done[label] = self._done[label] + 1
        is_slow_step = figures and figures["stage"] != "teach"
        if is_slow_step or done == total or monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = monotonic()
            left = timedelta(seconds=round((monotonic() - started) / (done - at_start) * (total - done)))
            parts = [f"{printable(label)}: {done}/{total}", _figures(figures), f"{left} left"]
            self._console.print("  ".join(filter(None, parts)), soft_wrap=True)
