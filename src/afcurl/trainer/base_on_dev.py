"""The untrained model's attempts at the dev problems, which are a run's first validation."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from afcurl.core.attempts import Attempt
from afcurl.core.config import Config
from afcurl.core.distributed import Group
from afcurl.core.types import Problem
from afcurl.progress import Progress
from afcurl.results.survey import surveyed_attempts
from afcurl.results.validation import base_attempts_nearby, base_digest
from afcurl.rollout.attempts import Assignment, attempts_in_order
from afcurl.rollout.local import LocalSampler
from afcurl.runs.folder import RunFolder
from afcurl.tasks.kind import Kind

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaseOnDev:
    config: Config
    kind: Kind
    dev: Sequence[Problem]
    run: RunFolder | None
    group: Group
    progress: Progress

    @cached_property
    def digest(self) -> str | None:
        """The user's code may change in ways that no digest shows, so what it has graded is never shared."""
        is_shared = self.run and not self.config.grades_with_users_code
        return base_digest(self.config, self.dev, self.kind) if is_shared else None

    def attempts(self, open_sampler: Callable[[], LocalSampler]) -> list[Attempt]:
        """Take them from the survey or from a run beside this one, or else make them."""
        if saved := self.group.from_leader(self._saved(self.run, self.digest) if self.run and self.digest else None):
            return [Attempt(**fields) for fields in saved]
        work = Assignment("Validating step 0", self.dev, self.config.seed)
        return attempts_in_order(open_sampler(), work, self.progress, self.group)

    def _saved(self, run: RunFolder, digest: str) -> list[dict[str, Any]] | None:
        is_surveyed = self.config.budget.tokens and run.survey.is_file()
        if is_surveyed and len(surveyed := surveyed_attempts(run, digest, {}).in_order()) == len(self.dev):
            return [asdict(attempt) for attempt in surveyed]
        if saved := base_attempts_nearby(run, digest, self.dev):
            log.info("Another run in this folder has measured the untrained model, and its replies are used again.")
        return saved
