"""What training writes, and when: logs, checkpoints, and a last save when it is stopped."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

from afcurl.core.config import Config
from afcurl.core.signals import Signals
from afcurl.results.validation import Validation
from afcurl.rollout.model import LoadedModel
from afcurl.runs.checkpoints import Checkpoint
from afcurl.runs.choosing import best_step
from afcurl.runs.folder import RunFolder
from afcurl.trainer.update import Updater

log = logging.getLogger(__name__)

Record = Mapping[str, Any]


class Saver:
    """Writes nothing, as in every process but a job's first."""

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """A signal waits for the end of the block, so it cannot come between a step's weights and its lines."""
        yield

    def add_step(self, metrics: Record, rollouts: Iterable[Record], state: Mapping[str, float]) -> None:
        pass

    def add_validation(self, validation: Validation) -> None:
        pass


@contextmanager
def saving(
    run: RunFolder | None, config: Config, model: LoadedModel, updater: Updater, start: Checkpoint
) -> Iterator[Saver]:
    """However the block is left, the last whole step is saved."""
    if run is None:
        yield Saver()
        return
    with Signals() as signals:
        saver = _FolderSaver(run, config, model, updater, start, signals)
        try:
            saver.save()
            yield saver
            with signals.held():
                saver.save()  # a run may end early
        except BaseException:
            if saver.logs_match_weights:
                with signals.held():  # torchrun sends SIGTERM as soon as another process fails
                    saver.save()
                    log.info("Stopped after step %d, which is saved. The same command resumes.", saver.step)
            raise


class _FolderSaver(Saver):
    def __init__(
        self, run: RunFolder, config: Config, model: LoadedModel, updater: Updater, start: Checkpoint, signals: Signals
    ) -> None:
        self._run, self._config, self._model, self._updater, self._signals = run, config, model, updater, signals
        self.step, self._state, self._saved_at = start.step, start.state, monotonic()
        self._updates_logged = updater.updates
        # So that what the reward added can be measured on any data.
        self._end_of_teaching = config.taught_steps if config.teach.shows_solutions else None

    @property
    def logs_match_weights(self) -> bool:
        return self._updates_logged == self._updater.updates

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        with self._signals.held():
            yield

    def add_step(self, metrics: Record, rollouts: Iterable[Record], state: Mapping[str, float]) -> None:
        self._run.logs.append("rollouts", rollouts)
        self._run.logs.append("metrics", [metrics])
        self.step, self._state, self._updates_logged = metrics["step"], state, self._updater.updates
        is_overdue = 0 < 60 * self._config.save_minutes <= monotonic() - self._saved_at
        if is_overdue or self.step == self._end_of_teaching or self._config.is_due(self.step, self._config.save_every):
            self.save()

    def add_validation(self, validation: Validation) -> None:
        self._run.logs.append("validation", [validation.record()])
        if best_step(self._run, [*self._run.checkpoints.steps(), self.step]) == self.step:
            self.save()

    def save(self) -> None:
        if self.step not in self._run.checkpoints.steps():
            self._run.keep_plan(self._model.plan)
            self._run.save(Checkpoint(self.step, self._state, self._updater.files()))
            self._saved_at = monotonic()
        needed = [best_step(self._run), self._end_of_teaching]
        self._run.prune(self._config.save_every, self._config.keep_checkpoints, also=needed)
