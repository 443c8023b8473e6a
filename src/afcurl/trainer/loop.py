"""The training loop."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

from afcurl.core.attempts import Attempt
from afcurl.core.config import Config
from afcurl.core.distributed import Group
from afcurl.core.types import Problem, derive_seed
from afcurl.grading.rewards import Rewards
from afcurl.progress import Progress
from afcurl.results.scores import summarise
from afcurl.results.stopping import has_stalled
from afcurl.results.validation import Validation
from afcurl.rollout.attempts import Assignment, attempts_in_order
from afcurl.rollout.local import LocalSampler
from afcurl.tasks.kind import Kind, MainScore
from afcurl.trainer.loggers.logger import Logger
from afcurl.trainer.saving import Saver
from afcurl.trainer.stages.stage import Stage
from afcurl.trainer.update import Updater, gradient_within_memory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    config: Config
    sampler: LocalSampler  # with the decoding that is shipped
    stages: Sequence[Stage]
    updater: Updater
    dev: Sequence[Problem]
    kind: Kind
    scores: dict[int, MainScore]  # of the validations so far, by step
    saver: Saver
    logger: Logger
    group: Group
    progress: Progress
    rewards: Rewards

    def take_steps(self, after: int, state: Mapping[str, float]) -> None:
        for step in range(after + 1, self.config.steps + 1):
            if has_stalled(self.scores, self.config.validation):
                log.info(
                    "Validation has stopped improving, so the run ends at step %d. A larger --steps goes on.", step - 1
                )
                return
            if self.group.from_leader(self.logger.asks_to_stop):
                self._stop_at(step - 1)
                return
            started = perf_counter()
            stage = next(stage for stage in self.stages if step in stage.steps)
            collected = stage.collect(step, stage.problems_at(step), state)
            state = {**state, **collected.state}

            seed = derive_seed(self.config.seed, step, "dropout") + self.group.rank
            gradient = gradient_within_memory(self.sampler.model, self.updater, collected.batch, seed)
            self.group.add_up(gradient)
            update = self.updater.clip(gradient)
            if not update.applied:
                log.warning("Step %d: the gradient is not finite, so it was skipped. Try runtime.dtype=float32.", step)

            with self.saver.uninterrupted():
                self.updater.apply(update, collected.rate)
                metrics = {"step": step, "stage": stage.name, **collected.metrics, **update.metrics()}
                metrics["seconds"] = perf_counter() - started
                self.saver.add_step(metrics, collected.rollouts, state)
            self.logger.step(metrics)  # A callback may hang, so a signal must get through.
            if self.dev and self.config.validates_at(step):
                self.validate(step)

    def validate(self, step: int) -> None:
        work = Assignment(f"Validating step {step}", self.dev, self.config.seed)
        with self.updater.as_shipped():
            attempts = attempts_in_order(self.sampler, work, self.progress, self.group)
        self.add_validation(step, attempts)

    def add_validation(self, step: int, attempts: Sequence[Attempt], digest: str | None = None) -> None:
        if self.rewards:  # One process scores them, so that all agree even if a function draws at random.
            pairs = zip(attempts, self.dev, strict=True) if self.group.leads else ()
            scored = self.group.from_leader([asdict(self.rewards.scored(*pair)) for pair in pairs])
            attempts = [Attempt(**fields) for fields in scored]
        scores = summarise(attempts, 1, self.sampler.sampling.max_new_tokens, self.kind)
        stage = next((stage.name for stage in self.stages if step in stage.steps), None)
        validation = Validation(step, scores, attempts, stage, digest)
        self.scores[step] = scores.score
        with self.saver.uninterrupted():
            self.saver.add_validation(validation)
        self.logger.validation(validation)

    def _stop_at(self, step: int) -> None:
        """Validated, or an earlier step would be shipped however much better this one is."""
        if self.dev and step not in self.scores and not 0 < self.config.teach.dev_after < step:
            self.validate(step)
        log.info("A callback stopped the run after step %d. The same call resumes it.", step)
