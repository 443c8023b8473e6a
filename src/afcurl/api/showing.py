"""Progress and notices as people see them: bars in a terminal or a notebook, and lines anywhere else."""

import html
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from time import monotonic
from typing import Any

import rich.progress
from rich.console import Console

from afcurl.core.files import printable
from afcurl.progress import Progress
from afcurl.tasks.kind import MainScore

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_DRAWINGS = 15, 0.5


@contextmanager
def showing(is_command: bool = False) -> Iterator[Progress]:
    """On standard error. A program that has set up logging gets the notices there instead."""
    console, log = console_on(stderr=True), logging.getLogger("afcurl")
    with ExitStack() as stack:
        if is_command or not log.hasHandlers():
            log.addHandler(handler := _Notices(console))
            stack.callback(log.removeHandler, handler)
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO if is_command else log.level or logging.INFO)
        if Console().is_jupyter and not is_command:
            yield _Cell(console)
        else:
            yield stack.enter_context(closing(_Bars(console))) if console.is_terminal else _Lines(console)


def console_on(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 140
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width, force_jupyter=False)


def _figures(figures: Mapping[str, Any] | None) -> str:
    if not figures:
        return ""
    if figures.get("reward") is None:  # Nothing was sampled.
        return str(figures["stage"]) if figures["loss"] is None else f"{figures['stage']}, loss {figures['loss']:.3f}"
    if figures["accuracy"] is None:
        return f"reward {figures['reward']:.2f}  finished {figures['finished_rate']:.0%}"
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
        when = f"After {figures['stage']} step {figures['step']}" if figures["stage"] else "Before training"
        score = MainScore(**figures["score"])
        parts = [f"{score.name} {score.shown(score.value)}"]
        if figures["accuracy"] is not None:
            parts.insert(0, f"boxed {figures['boxed_rate']:.0%}")
            if score.name != "accuracy":
                parts.insert(1, f"accuracy {figures['accuracy']:.1%}")
        self._console.print(f"{when}, on {figures['problems']} dev problems: {'  '.join(parts)}", soft_wrap=True)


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
            redirect_stdout=sys.stdout is sys.stderr or sys.stdout.isatty(),  # a program's piped output stays there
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
        if done == total or self._is_due(figures):
            self._last_line = monotonic()
            left = timedelta(seconds=round((monotonic() - started) / (done - at_start) * (total - done)))
            parts = [f"{printable(label)}: {done}/{total}", _figures(figures), f"{left} left"]
            self._show("  ".join(filter(None, parts)), done, total)

    def _is_due(self, figures: Mapping[str, Any] | None) -> bool:
        return bool(figures and figures["stage"] != "teach") or monotonic() - self._last_line > _SECONDS_BETWEEN_LINES

    def _show(self, line: str, done: int, total: int) -> None:
        self._console.print(line, soft_wrap=True)


class _Cell(_Lines):
    """In a notebook: one bar, redrawn in place. Plain HTML, so it needs no widgets."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._handle: Any = None

    def _is_due(self, figures: Mapping[str, Any] | None) -> bool:
        return self._handle is None or monotonic() - self._last_line > _SECONDS_BETWEEN_DRAWINGS

    def _show(self, line: str, done: int, total: int) -> None:
        from IPython.display import display

        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
        if self._handle is None:
            self._handle = display({"text/plain": line, "text/html": bar}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": line, "text/html": bar}, raw=True)
