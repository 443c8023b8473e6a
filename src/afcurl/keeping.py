"""What training writes, and when: logs, checkpoints, and a last save when it is stopped."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from afcurl.board import board
from afcurl.runs import RunFolder
from afcurl.runs.checkpoints import Checkpoint
from afcurl.signals import Signals
from afcurl.solver import Solver
from afcurl.update import Updater

log = logging.getLogger(__name__)

Record = Mapping[str, Any]


class Keeper:
    """Writes nothing, as in every process but a job's first."""

    @contextmanager
    def stepping(self, baseline: float, metrics: Record, rollouts: Iterable[Record]) -> Iterator[None]:
        """The block changes the weights. No signal comes between that and the step's lines in the logs."""
        yield

    def add_validation(self, record: Record) -> None:
        pass


@contextmanager
def keeping(run: RunFolder | None, solver: Solver, updater: Updater, start: Checkpoint) -> Iterator[Keeper]:
    """However the block is left, the last whole step is saved."""
    if run is None:
        yield Keeper()
        return
    folder = run.path / "tensorboard" if solver.config.log.tensorboard else None
    with board(folder, start.step and start.step + 1) as show, Signals() as signals:
        keeper = _FolderKeeper(run, solver, updater, start, signals, show)
        try:
            keeper.save()
            yield keeper
        except BaseException:
            if keeper.is_between_steps:
                with signals.held():  # torchrun sends SIGTERM as soon as another process fails
                    keeper.save()
                    log.info("Stopped after step %d, which is saved. The same command resumes.", keeper.step)
            raise


class _FolderKeeper(Keeper):
    def __init__(
        self,
        run: RunFolder,
        solver: Solver,
        updater: Updater,
        start: Checkpoint,
        signals: Signals,
        show: Callable[[str, Record], None],
    ) -> None:
        self._run, self._solver, self._updater, self._signals, self._show = run, solver, updater, signals, show
        self.step, self._baseline, self._saved_at = start.step, start.baseline, monotonic()
        self.is_between_steps = True  # weights, logs and `step` agree

    @contextmanager
    def stepping(self, baseline: float, metrics: Record, rollouts: Iterable[Record]) -> Iterator[None]:
        config = self._solver.config
        with self._signals.held():
            self.is_between_steps = False
            yield
            self._run.logs.append("rollouts", rollouts)
            self._run.logs.append("metrics", [metrics])
            self.step, self._baseline, self.is_between_steps = metrics["step"], baseline, True
            self._show("train", metrics)
            if config.is_due(self.step, config.save_every) or 0 < 60 * config.save_minutes <= self._unsaved_seconds():
                self.save()

    def add_validation(self, record: Record) -> None:
        with self._signals.held():
            self._run.logs.append("validation", [record])
            self._show("validation", record)
            if self._run.best_step() == self.step:
                self.save()

    def save(self) -> None:
        if self.step not in self._run.checkpoints.steps():
            self._run.keep_plan(self._solver.plan)
            self._run.save(Checkpoint(self.step, self._baseline, self._updater.files()))
            self._saved_at = monotonic()
        self._run.prune(self._solver.config)

    def _unsaved_seconds(self) -> float:
        return monotonic() - self._saved_at
