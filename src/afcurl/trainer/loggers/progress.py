"""The caller's `Progress`, as a logger."""

from collections.abc import Mapping
from typing import Any

from afcurl.progress import Progress
from afcurl.results.validation import Validation
from afcurl.trainer.loggers.logger import Logger

TRAINING = "Training"


class ProgressLogger(Logger):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def step(self, metrics: Mapping[str, Any]) -> None:
        self._progress.advance(TRAINING, metrics)

    def validation(self, validation: Validation) -> None:
        self._progress.validated(validation.figures())
