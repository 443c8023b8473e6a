"""How far a piece of work has come, and how long the rest will take."""

from collections.abc import Mapping
from datetime import timedelta
from time import monotonic
from typing import Any

from afcurl.core.files import printable

# Replies end in bursts, with the short ones first, so the first few say little about the pace.
_ENOUGH_REPLIES, _ENOUGH_STEPS = 64, 3
_SETTLING_SECONDS = 1.0  # in which a burst is over


class Tally:
    def __init__(self, label: str, total: int, done: int) -> None:
        self.label, self.total, self.done = printable(label), total, done
        self.figures: Mapping[str, Any] | None = None
        self._started = self._advanced = monotonic()
        self._done_before = done
        self._earlier_burst: tuple[float, int] = (self._started, done)
        self._burst_started = self._started

    @property
    def is_finished(self) -> bool:
        return self.done >= self.total

    def advance(self, figures: Mapping[str, Any] | None) -> None:
        now = monotonic()
        if now - self._burst_started > _SETTLING_SECONDS:
            self._earlier_burst, self._burst_started = (self._advanced, self.done), now
        if figures and self.figures and figures["stage"] != self.figures["stage"]:
            # A step of reward takes far longer than one of teaching.
            self._started, self._done_before = self._advanced, self.done
        self.done, self.figures, self._advanced = self.done + 1, figures, now

    def seconds_left(self) -> float | None:
        """Return None while too little is done to tell."""
        now = monotonic()
        is_settled = self.figures is not None or now - self._burst_started > _SETTLING_SECONDS
        until, done = (self._advanced, self.done) if is_settled else self._earlier_burst
        counted = done - self._done_before
        enough = _ENOUGH_STEPS if self.figures else min(_ENOUGH_REPLIES, (self.total - self._done_before) / 4)
        if counted < max(1, enough):
            return None
        return max(0.0, (until - self._started) / counted * (self.total - done) - (now - until))

    def time(self) -> str:
        if self.is_finished:
            return ""
        left = self.seconds_left()
        return f"{duration(monotonic() - self._started)} so far" if not left else f"about {_rounded(left)} left"

    def line(self) -> str:
        return "  ".join(filter(None, [f"{self.label}: {self.done}/{self.total}", self.scores(), self.time()]))

    def scores(self) -> str:
        figures = self.figures
        if not figures:
            return ""
        if figures.get("reward") is None:  # Nothing was sampled.
            stage, loss = str(figures["stage"]), figures["loss"]
            return stage if loss is None else f"{stage}, loss {loss:.3f}"
        if figures["accuracy"] is None:
            return f"reward {figures['reward']:.2f}  finished {figures['finished_rate']:.0%}"
        return f"reward {figures['reward']:.2f}  marked {figures['boxed_rate']:.0%}  accuracy {figures['accuracy']:.0%}"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _rounded(seconds: float) -> str:
    if seconds < 55:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
