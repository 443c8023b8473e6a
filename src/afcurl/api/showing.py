"""Progress and notices as people see them: bars in a terminal or a notebook, and lines anywhere else."""

import html
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from threading import Event, Thread
from time import monotonic
from typing import Any

import rich.progress
from rich.console import Console

from afcurl.api.tally import Tally, duration
from afcurl.core.files import printable
from afcurl.core.waits import innermost
from afcurl.progress import Progress
from afcurl.tasks.kind import MainScore

_LONGEST_SILENCE, _SECONDS_BETWEEN_DRAWINGS = 15.0, 0.5


@contextmanager
def showing(is_command: bool = False) -> Iterator[Progress]:
    """Show both on standard error. A program that has set up logging gets the notices there instead."""
    console, log = console_on(stderr=True), logging.getLogger("afcurl")
    if Console().is_jupyter and not is_command:
        display: _Lines = _Cell(console)
    else:
        display = _Bars(console) if console.is_terminal else _Lines(console)
    with ExitStack() as stack:
        if is_command or not log.hasHandlers():
            log.addHandler(handler := _Notices(display))
            stack.callback(log.removeHandler, handler)
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO if is_command else log.level or logging.INFO)
        stack.enter_context(display.ticking())
        yield display


def console_on(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 140
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width, force_jupyter=False)


class _Lines(Progress):
    """Without a terminal, it prints a line for each step of reward, and one whenever it has long been silent."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._tallies: dict[str, Tally] = {}
        self._latest: Tally | None = None
        self._last_line = monotonic()

    @contextmanager
    def ticking(self) -> Iterator[None]:
        """A thread does this, as one step of the work may take minutes."""
        is_over = Event()

        def tick_until_over() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_DRAWINGS):
                self._tick()

        thread = Thread(target=tick_until_over, name="afcurl progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
            self._close()

    def say(self, line: str) -> None:
        self._last_line = monotonic()
        self._console.print(line, soft_wrap=True)

    def begin(self, label: str, total: int, done: int = 0) -> None:
        self._latest = self._tallies[label] = Tally(label, total, done)

    def advance(self, label: str, figures: Mapping[str, Any] | None = None) -> None:
        tally = self._latest = self._tallies[label]
        tally.advance(figures)
        self._advanced(tally)

    def validated(self, figures: Mapping[str, Any]) -> None:
        when = f"After {figures['stage']} step {figures['step']}" if figures["stage"] else "Before training"
        score = MainScore(**figures["score"])
        parts = [f"{score.name} {score.shown(score.value)}"]
        if figures["accuracy"] is not None:
            parts.insert(0, f"marked {figures['boxed_rate']:.0%}")
            if score.name != "accuracy":
                parts.insert(1, f"accuracy {figures['accuracy']:.1%}")
        self.say(f"{when}, on {figures['problems']} dev problems: {'  '.join(parts)}")

    def _advanced(self, tally: Tally) -> None:
        if tally.is_finished or (tally.figures and tally.figures["stage"] != "teach"):
            self.say(tally.line())

    def _tick(self) -> None:
        if monotonic() - self._last_line > _LONGEST_SILENCE and (line := self._state()):
            self.say(line)

    def _state(self) -> str | None:
        """Describe the work at hand. There is none while a command waits for its user."""
        wait = innermost()
        if (wait is None or wait.is_whole_command) and (tally := self._unfinished()):
            return tally.line()
        return f"{printable(wait.label)}: {duration(monotonic() - wait.started)} so far" if wait else None

    def _unfinished(self) -> Tally | None:
        tallies = [*list(self._tallies.values()), self._latest]
        return next((tally for tally in reversed(tallies) if tally and not tally.is_finished), None)

    def _close(self) -> None:
        pass


class _Notices(logging.Handler):
    def __init__(self, display: _Lines) -> None:
        super().__init__()
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        self._display.say(printable(prefix + record.getMessage()))


class _Bars(_Lines):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._bars = rich.progress.Progress(
            rich.progress.SpinnerColumn("line", finished_text=" "),
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=None),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.fields[scores]}"),
            rich.progress.TextColumn("{task.fields[time]}"),
            console=console,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=sys.stdout is sys.stderr or sys.stdout.isatty(),  # A program's piped output stays there.
        )
        self._tasks: dict[Tally, rich.progress.TaskID] = {}

    def begin(self, label: str, total: int, done: int = 0) -> None:
        super().begin(label, total, done)
        tally = self._tallies[label]
        self._bars.start()
        self._tasks[tally] = self._bars.add_task(tally.label, total=total, completed=done, scores="", time="")

    def _advanced(self, tally: Tally) -> None:
        is_visible = len(self._tasks) == 1 or not tally.is_finished
        shown: dict[str, Any] = {"scores": tally.scores(), "time": tally.time()}
        self._bars.update(self._tasks[tally], completed=tally.done, visible=is_visible, **shown)

    def _tick(self) -> None:
        for tally in list(self._tasks):
            self._advanced(tally)
        wait = innermost()
        if not self._unfinished() or (wait and not wait.is_whole_command):
            super()._tick()
        else:
            self._last_line = monotonic()  # A bar shows the work.

    def _close(self) -> None:
        if self._tasks:
            self._bars.stop()


class _Cell(_Lines):
    """In a notebook, one bar is redrawn in place. It is plain HTML, so it needs no widgets."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._handle: Any = None

    def begin(self, label: str, total: int, done: int = 0) -> None:
        super().begin(label, total, done)
        self._draw(self._tallies[label], self._tallies[label].line())

    def _advanced(self, tally: Tally) -> None:
        if tally.is_finished:
            self._draw(tally, tally.line())

    def _tick(self) -> None:
        if self._handle is None:
            super()._tick()
        elif (tally := self._unfinished() or self._latest) and (line := self._state()):
            self._draw(tally, line)

    def _close(self) -> None:
        if self._latest:
            self._draw(self._latest, self._latest.line())

    def _draw(self, tally: Tally, line: str) -> None:
        from IPython.display import display

        bar = f'<progress value="{tally.done}" max="{tally.total}"></progress> {html.escape(line)}'
        if self._handle is None:
            self._handle = display({"text/plain": line, "text/html": bar}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": line, "text/html": bar}, raw=True)
