"""What a person sees while waiting."""

import io
import queue

import pytest
from rich.console import Console

from afcurl.api import showing, tally
from afcurl.api.tally import Tally
from afcurl.core.waits import waiting


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

    for module in ("afcurl.api.tally", "afcurl.api.showing", "afcurl.core.waits"):
        monkeypatch.setattr(f"{module}.monotonic", lambda: Clock.now)
    return Clock


def test_replies_that_end_in_bursts_get_a_steady_estimate(clock):
    """32 end at once every 10 s, so the work ends at 200 s."""
    work, ends = Tally("Measuring", 640, 0), []
    for burst in range(1, 20):
        for reply in range(32):
            clock.now = 10 * burst + reply / 1000
            work.advance(None)
            ends.append(work.seconds_left() and clock.now + work.seconds_left())
        clock.now += 5
        ends.append(work.seconds_left() and clock.now + work.seconds_left())
    known = [end for end in ends if end]
    assert ends[0] is None and len(known) > 500 and all(195 < end < 205 for end in known)


def test_a_slower_stage_is_estimated_by_its_own_steps(clock):
    work = Tally("Training", 200, 0)
    for stage, seconds, steps in (("teach", 1, 100), ("reward", 30, 4)):
        for _ in range(steps):
            clock.now += seconds
            work.advance({"stage": stage, "loss": None})
    assert work.line() == "Training: 104/200  reward  about 48 min left"


def test_resumed_work_is_estimated_by_what_was_done_since(clock):
    work = Tally("Training", 100, 90)
    assert work.time() == f"{tally.duration(0)} so far"
    for _ in range(5):
        clock.now += 4
        work.advance({"stage": "teach", "loss": 1.0})
    assert work.time() == "about 20 s left"


def lines_while(display, clock, seconds):
    file = display._console.file
    start = file.tell()
    for _ in range(seconds):
        clock.now += 1
        display._tick()
    return file.getvalue()[start:].splitlines()


def test_a_log_is_never_silent_for_long_and_names_the_work(clock):
    display = showing._Lines(Console(file=io.StringIO()))
    with waiting("Working on train", is_whole_command=True):
        assert lines_while(display, clock, 16) == ["Working on train: 0:00:16 so far"]
        with waiting("Loading the model"):
            assert lines_while(display, clock, 32) == [f"Loading the model: 0:00:{n} so far" for n in (16, 32)]
        display.begin("Training", 9)
        display.begin("Validating", 1)
        assert lines_while(display, clock, 16) == ["Validating: 0/1  0:00:16 so far"]
        display.advance("Validating")
        assert lines_while(display, clock, 16) == ["Training: 0/9  0:00:32 so far"]


def test_waiting_for_the_user_is_silent(clock):
    assert not lines_while(showing._Lines(Console(file=io.StringIO())), clock, 100)


def test_a_terminal_names_a_wait_that_no_bar_shows(clock):
    display = showing._Bars(Console(file=io.StringIO(), force_terminal=True, highlight=False))
    with waiting("Working on train", is_whole_command=True), display.ticking():
        display.begin("Training", 9)
        assert "Working on" not in "".join(lines_while(display, clock, 40))
        with waiting("Fitting the classical models"):
            assert "Fitting the classical models: 0:00:16 so far" in "".join(lines_while(display, clock, 16))


def test_the_display_speaks_while_the_work_holds_its_thread(monkeypatch):
    said = queue.Queue()
    monkeypatch.setattr(showing, "_LONGEST_SILENCE", 0.0)
    monkeypatch.setattr(showing._Lines, "say", lambda self, line: said.put(line))
    with showing.showing(is_command=True), waiting("Loading the model"):
        assert said.get(timeout=60).startswith("Loading the model: ")
